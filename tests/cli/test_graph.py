import csv
import subprocess
import sys

import networkx
import pytest

from niello import cli

CAST = 'Source,Target,Weight\nAnn,"Lee, Bo",2\n"Lee, Bo",007,0.5\n007,Ann,1\n=1+1,-4,3\n'


@pytest.fixture
def niello_graph(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds cast.csv, and returns its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cast.csv").write_text(CAST)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["niello", "graph", *words])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["bfs"], {"Ann": "0", "Lee, Bo": "1", "007": "2"}),
        (["bfs", "--undirected", "--source", "007"], {"Ann": "1", "Lee, Bo": "1", "007": "0"}),
        (["sssp", "--source", "Lee, Bo"], {"Ann": "1.5", "Lee, Bo": "0.0", "007": "0.5"}),
        (["components"], {"-4": "-4", "'=1+1": "-4", "007": "007", "Ann": "007", "Lee, Bo": "007"}),
        (["bfs", "--source", "=1+1", "--verbatim"], {"=1+1": "0", "-4": "1"}),
        (["strong-components"], {"-4": "-4", "'=1+1": "'=1+1", "007": "007", "Ann": "007", "Lee, Bo": "007"}),
        (["louvain"], {"-4": "-4", "'=1+1": "-4", "007": "007", "Ann": "007", "Lee, Bo": "007"}),
        (["cores"], {"-4": "1", "'=1+1": "1", "007": "2", "Ann": "2", "Lee, Bo": "2"}),
        (["betweenness"], {"-4": "0.0", "'=1+1": "0.0", "007": "1.0", "Ann": "1.0", "Lee, Bo": "1.0"}),
    ],
)
def test_the_output_names_vertices_as_the_file_does(niello_graph, tmp_path, words, expected):
    status, _, errors = niello_graph(*words, "cast.csv", "--output", "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert (status, errors, header, dict(rows)) == (0, "", ["vertex", "value"], expected)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["sssp", "--parents"], 'vertex,value,parent\n"007",2.5,"Lee, Bo"\n"Ann",0.0,"Ann"\n"Lee, Bo",2.0,"Ann"\n'),
        (["truss"], 'source,target,value\n"007","Ann",1\n"007","Lee, Bo",1\n"Ann","Lee, Bo",1\n'),
        (["truss", "--k", "4"], "source,target,value\n"),
    ],
    ids=["parents", "truss", "no truss"],
)
def test_outputs_of_three_columns(niello_graph, tmp_path, words, expected):
    assert niello_graph(*words, "cast.csv", "--output", "out.csv")[0] == 0
    assert (tmp_path / "out.csv").read_text() == expected


@pytest.mark.parametrize(
    ("words", "function"),
    [
        (["pagerank", "--weighted", "--personalize", "3"], lambda G: networkx.pagerank(G, 0.85, {3: 1}, 999, 1e-12)),
        (["eigenvector"], networkx.eigenvector_centrality_numpy),
        (["katz", "--alpha", "0.05"], lambda G: networkx.katz_centrality_numpy(G, 0.05)),
        (["hits", "--weighted"], lambda G: networkx.hits(G)[1]),
        (["closeness", "--weighted"], lambda G: networkx.closeness_centrality(G, distance="weight")),
    ],
    ids=["pagerank", "eigenvector", "katz", "hits", "closeness"],
)
def test_centralities(niello_graph, tmp_path, words, function):
    networkx.write_weighted_edgelist(G := networkx.karate_club_graph(), tmp_path / "g")
    assert niello_graph(*words, "g", "--undirected", "--output", "out.csv")[0] == 0
    _, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert {int(row[0]): float(row[-1]) for row in rows} == pytest.approx(function(G), abs=1e-7)


def test_the_count_of_triangles_is_the_last_word(niello_graph):
    assert niello_graph("triangles", "cast.csv")[1].split()[-1] == "1"


@pytest.mark.parametrize(
    ("words", "content", "cause"),
    [
        (["bfs", "absent.txt"], "", "no file absent.txt"),
        (["bfs", "."], "", "folder"),
        (["bfs", "cast.csv", "--source", "lee"], "", "no vertex 'lee'; did you mean 'Lee, Bo'?"),
        (["bfs", "g", "--source", "2"], "1 3\n", "no vertex '2'"),
        (["sssp", "g"], "1 2 1\n2 1 -2\n", "negative cycle"),
        (["pagerank", "g"], "1 2\n2\n", "line 2"),
        (["pagerank", "g", "--source", "1"], "1 2\n", "takes no --source"),
        (["cores", "g", "--weighted"], "1 2\n", "takes no --weighted"),
        (["pagerank", "g", "--output", "g"], "1 2\n", "overwrite"),
        (["pagerank", "g", "--columns", "from,to"], "1 2\n", "no column 'from'"),
        (["pagerank", "g"], "%%MatrixMarket matrix coordinate pattern general\n2 3 0\n", "square"),
        (["bfs", "g"], "%%MatrixMarket matrix coordinate pattern general\n0 0 0\n", "has none"),
        (["bfs", "g"], "%%MatrixMarket matrix coordinate pattern general\n9999999999 9999999999 0\n", "limit"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_the_output_alone(niello_graph, tmp_path, words, content, cause):
    (tmp_path / "g").write_text(content)
    (tmp_path / "out.csv").write_text("earlier")
    status, _, errors = niello_graph("--output", "out.csv", *words)
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors
    assert ((tmp_path / "g").read_text(), (tmp_path / "out.csv").read_text()) == (content, "earlier")


@pytest.mark.parametrize(
    ("given", "output"), [("g.v", "g.e"), ("g.e", "g.v"), ("g.e", "g.properties"), ("g.v", "link")]
)
def test_no_file_of_the_graph_is_overwritten(niello_graph, tmp_path, given, output):
    contents = {"g.v": "1\n2\n", "g.e": "1 2\n", "g.properties": "graph.g.directed = true\n"}
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    (tmp_path / "link").symlink_to("g.e")
    status, _, errors = niello_graph("bfs", given, "--output", output)
    assert status == 2 and "overwrite" in errors
    assert {name: (tmp_path / name).read_text() for name in contents} == contents


def test_an_encoding_can_be_named(niello_graph, tmp_path):
    (tmp_path / "g").write_bytes("Ann,Zoë\n".encode("cp1252"))
    assert "--encoding" in niello_graph("bfs", "g")[2]
    assert "Zoë" in niello_graph("bfs", "g", "--encoding", "cp1252")[1]


def test_the_package_and_its_command_import_no_graph_library():
    program = "import sys, niello.cli; print(*{'scipy', 'pyarrow', 'networkx', 'graphblas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
