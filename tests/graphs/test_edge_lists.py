import csv
import gzip
import io

import networkx
import numpy as np
import pytest
import scipy.sparse

import niello
from niello.formats.graph import read_graph
from niello.formats.layout import Options

NUMBERED = {("1", "2"): 0.5, ("2", "30"): 1500, ("30", "1"): -2}
NAMED = {("Ann Lee", "Zoë"): 0.5, ("Zoë", "Smith, J"): 1500, ("Smith, J", "Ann Lee"): -2}


@pytest.fixture
def read(tmp_path):
    def read(content, name="edges.txt", weighted=True, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(tmp_path / name, Options(**options), weighted)

    return read


def edges_of(graph, undirected=False):
    matrix = graph.adjacency(undirected).tocoo()
    return {(str(graph.names[i]), str(graph.names[j])): x for i, j, x in zip(matrix.row, matrix.col, matrix.data)}


@pytest.mark.parametrize(
    "content",
    [
        "1 2 0.5\n2 30 1500\n30 1 -2",
        "# a comment\r\n% another\r\n\r\n1\t2\t.5\r\n2\t30\t1.5e3\r\n\r\n# end\r\n30\t1\t-2\r\n",
        "  1   2\t0.5  # light\n  2  30\t1500\n 30   1\t-2 \n",
        "My graph\nFrom Node To Node Cost\n1 2 0.5\n2 30 1500\n30 1 -2\n",
        "Roads, as of 2020\n\nsource,target,weight\n1, 2, 0.5\n2, 30, 1500\n,,\n30, 1, -2\n",
        "Roads;;\nvon;nach;Länge\n1;2;0,5\n2;30;1.500\n30;1;\u22122\n",
        "sep=|\n1|2|0.5|\n2|30|1 500|\n30|1|-2|\n",
        "1 2 0,5\n2 30 1500\n30 1 -2\n",
        ",Weight,Type,Target,Source\n0,0.5,Directed,2,1\n1,1500,Directed,30,2\n2,-2,Directed,1,30\n",
        ",a,b,c\n0,1,2.0,0.5\n1,2,30.0,1500\n2,30,1.0,-2\n",
        "from_id,to_id,year,distance_km\n1,2,1999,0.5\nfrom_id,to_id,year,distance_km\n2,30,2000,1500\n30,1,2001,-2\n",
        '"1","2","0.5"\n"2","30","1,500"\n"30","1","-2"\n',
        "1 -> 2 0.5\n2 -> 30 1500\n30 -> 1 -2\n",
        "```\n1 2 0.5 17\n2 30 1500 18\n30 1 -2 19\n```\n",
        "1 2 9\n1 2 0.5\n2 30 1500\n30 1 -2\n1 2 4\n",
    ],
)
def test_layouts_of_numbered_vertices(read, content):
    graph = read(content)
    assert edges_of(graph) == NUMBERED
    assert list(map(str, graph.names)) == ["1", "2", "30"]


@pytest.mark.parametrize("header", [[], [["Source", "Target", "Weight"]], [["Cast"], ["hero", "friend", "scenes"]]])
@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_layouts_of_named_vertices(read, header, separator, encoding):
    csv.writer(file := io.StringIO(), delimiter=separator).writerows(header + [[*e, x] for e, x in NAMED.items()])
    graph = read(gzip.compress(file.getvalue().encode(encoding)))
    assert edges_of(graph) == NAMED
    assert graph.names[graph.first] == "Ann Lee"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("007,7\n7,NA\nNA,1e3\n", [("007", "7"), ("7", "NA"), ("NA", "1e3")]),
        ("9007199254740993 9007199254740992\n", [("9007199254740993", "9007199254740992")]),
        ("18446744073709551615 -1\n", [("18446744073709551615", "-1")]),
        ("# tags\n#python,#java\n#java,C#\n", [("#python", "#java"), ("#java", "C#")]),
        ("user1,user2\nann,bob\n", [("ann", "bob")]),
        ("user1,user2\nuser3,user4\n", [("user1", "user2"), ("user3", "user4")]),
        ("a b\nb c\n", [("a", "b"), ("b", "c")]),
        ("http://a/1 http://b/2\n", [("http://a/1", "http://b/2")]),
        ("Zoe\u0308,a\u00a0b\na b,Zoë\n", [("Zoë", "a b"), ("a b", "Zoë")]),
        ('from,to\n"two\nlines", "x, y"\n5" disk,z\n', [("two\nlines", "x, y"), ('5" disk', "z")]),
        ("source,target\nsource,sink\n", [("source", "sink")]),
        ("source,a\na,target\n", [("source", "a"), ("a", "target")]),
    ],
)
def test_names_are_text(read, content, expected):
    assert set(edges_of(read(content))) == set(expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 2\n2 3\n4\n5 6\n", "line 3: expected 2 fields"),
        ("1 2\n\n# note\n2 3 4\n5 6\n", "line 4: expected 2 fields"),
        ("5 2\n1 2 0.5\n2 3 0.5\n", "line 1: expected 3 fields"),
        ("1 2\n2 3\n3 x\n", "line 3: the vertex 'x'.*--names"),
        ("1 x\n2 3\n3 4\n", "line 1: the vertex 'x'"),
        ("1 2 0.5\n2 3 heavy\n", "line 2: the weight 'heavy' is not a number"),
        ("a,b,1\nb,c,\n", "line 2: the edge has no weight"),
        ("a,b,1\nb,c,nan\n", "line 2: the edge has no weight"),
        ("from,to\na,b\n,c\n", "line 3: the edge has no source"),
        ("from,to\na,b\nSmith, J,c\n", "line 3: expected 2 fields"),
        ('from,to\na,b\n"c,d\ne,f\n', "line 3: a quotation mark"),
        ('a,b,"1,500"\nb,c,20\n', "line 1: the comma in '1,500'.*--decimal"),
        ("a;b;20\nb;c;1.500\n", "line 2: the point in '1.500'.*--decimal"),
        ("source,target,distance_km\na,b,3 km\n", "line 2: the weight '3 km'"),
        ("target,weight\na,1\n", "cannot tell the source"),
        ("0 1 0 1 0\n" * 5, "adjacency matrix"),
        ("# nothing\n", "no edges"),
        ("source,target\n", "no edges"),
        ('{"nodes": [1, 2]}', "JSON"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a text file"),
        (gzip.compress(b"1 2\n" * 100, mtime=0)[:-9], "cut short"),
        ("from to\n7\n", "line 2: expected 2 fields"),
        (b"PK\x03\x04 and no more", "not a sound .npz"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(niello.FormatError, match=message):
        read(content)


def test_options_settle_what_a_file_leaves_open(read):
    assert edges_of(read("a;b;1.500\n", decimal=",")) == {("a", "b"): 1500}
    assert edges_of(read("a;b;1.500\n", decimal=".")) == {("a", "b"): 1.5}
    assert edges_of(read("x,y,p,q\na,b,1,2\n", columns=["y", "1", "Q"])) == {("b", "a"): 2}
    assert edges_of(read("a,b~c\n", separator="~")) == {("a,b", "c"): 1}
    assert edges_of(read("from,to\n", header=False)) == {("from", "to"): 1}
    assert edges_of(read("hero,comic\nThor,T1\n", header=True)) == {("Thor", "T1"): 1}
    assert "--header" in read("hero,comic\nThor,T1\n", weighted=False).notes[0]
    assert len(read("1 2\n2 3\n3 x\n", names=True).names) == 4


def test_unused_weights_may_be_missing(read):
    assert len(edges_of(read('from,to,weight\na,b,\nb,c,N/A\nc,d,"1,500"\n', weighted=False))) == 3


def test_undirected_edges_keep_the_lighter_weight_and_zeros_are_edges(read):
    expected = {("1", "2"): 0, ("2", "1"): 0, ("2", "2"): 3}
    assert edges_of(read("1 2 5\n2 1 0\n2 2 3\n"), undirected=True) == expected


def test_what_networkx_writes(read):
    graph = networkx.DiGraph([(*edge, {"colour": "red", "weight": x}) for edge, x in NUMBERED.items()])
    assert edges_of(read("\n".join(networkx.generate_edgelist(graph)))) == NUMBERED
    assert set(edges_of(read("\n".join(networkx.generate_edgelist(networkx.DiGraph(list(NUMBERED))))))) == set(NUMBERED)


def test_a_line_full_of_braces_takes_no_quadratic_time(read):
    with pytest.raises(niello.FormatError):
        read("1 2 {}\n" * 9 + "1 2" + " {" * 300_000 + "\n2 3 {}\n")


def test_a_long_file_with_odd_lines_far_apart(read):
    lines = [f"{k},{k + 1},2" for k in range(120_000)]
    lines[50_000] += "\n# note"
    lines[110_000] = '"0110000",110001,2'
    graph = read("\n".join(lines))
    assert (len(graph.names), graph.edges.nnz, graph.edges.sum()) == (120_002, 120_000, 240_000)
    with pytest.raises(niello.FormatError, match="line 120002"):
        read("\n".join([*lines, "7"]))


@pytest.mark.parametrize("spelling", ["{}", "user {}", "Zoë{}"])
@pytest.mark.parametrize("weighted", [True, False])
def test_a_file_of_many_blocks_and_batches(read, rng, spelling, weighted):
    pairs, weights = rng.integers(0, 700, (140_000, 2)).tolist(), rng.integers(1, 9, 140_000).tolist()
    rows = [(spelling.format(a), spelling.format(b), weight) for (a, b), weight in zip(pairs, weights)]
    expected = {(a, b): weight if weighted else 1 for a, b, weight in sorted(rows, key=lambda row: -row[2])}
    assert edges_of(read("".join(f"{a},{b},{weight}\n" for a, b, weight in rows), weighted=weighted)) == expected


def test_the_first_fault_of_a_long_file_is_the_one_reported(read):
    with pytest.raises(niello.FormatError, match="line 200001:"):
        read(("1 2 3\n" * 200_000 + "1 2 x\n") * 3)


def test_graphalytics_vertices_need_no_edges(read, tmp_path):
    (tmp_path / "g.v").write_text("5\n1\n9\n")
    assert read("1 5 0.5\n", "g.e").names.tolist() == [1, 5, 9]
    assert edges_of(read_graph(tmp_path / "g.v")) == {("1", "5"): 0.5}
    assert read("", "g.e").adjacency().shape == (3, 3)
    with pytest.raises(niello.FormatError, match="line 2: the vertex '7' is not listed"):
        read("1 5\n9 7\n", "g.e")


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr"])
def test_scipy_archives(tmp_path, form):
    scipy.sparse.save_npz(tmp_path / "g.npz", scipy.sparse.coo_array(([4, 0], ([0, 1], [2, 0])), (3, 3)).asformat(form))
    assert edges_of(read_graph(tmp_path / "g.npz")) == {("0", "2"): 4, ("1", "0"): 0}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"indices": [7]}, "not a sound"),
        ({"indptr": [0, 9, 1]}, "not a sound"),
        ({"data": np.array([None])}, "not a sound"),
        ({"data": [1j]}, "complex"),
        ({"shape": [2, 3]}, "must be square"),
        ({"shape": [2**40, 2**40]}, "limit"),
    ],
)
def test_a_bad_archive_is_refused(tmp_path, changes, message):
    arrays = {"format": b"csr", "shape": [2, 2], "data": [1], "indices": [1], "indptr": [0, 1, 1]}
    np.savez(tmp_path / "g.npz", **arrays | changes)
    with pytest.raises(niello.NielloError, match=message):
        read_graph(tmp_path / "g.npz")


def test_an_archive_from_another_machine_with_more_in_it(tmp_path):
    np.savez_compressed(tmp_path / "g.npz", edges=np.array([[0, 2]], ">u2"), notes=np.array({"by": "hand"}))
    assert edges_of(read_graph(tmp_path / "g.npz")) == {("0", "2"): 1}


def test_an_array_of_edges(shared):
    assert read_graph(shared / "graphs" / "cora" / "cora.npz").adjacency().nnz == 10_556
