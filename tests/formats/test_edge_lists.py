import csv
import gzip
import io

import networkx
import numpy as np
import pytest
import scipy.sparse

import niello
from niello.formats.graph import read_graph
from niello.formats.options import Options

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
    graph = read(gzip.compress(file.getvalue().encode(encoding)), encoding="cp1252")  # A mark comes first.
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
        ("1 2,red\n2 3,blue\n", "which separator"),
        ("0 1 2 3 4\n1 2 3 4 0\n", "whether each line is one edge"),
        ("1: 2 3\n2: 3 1\n", "whether each line is one edge"),
        ("(1, 2)\n(2, 3)\n", "brackets"),
        ("a -> b\n" * 600 + "c <- b\n", "line 601: the direction '<-'"),
        ("from,to,type\na,b,Directed\nb,c,Undirected.\n", "line 3: the direction"),
        ("id,u,v\n1,10,20\n2,20,30\nTotal,30,50\n", "line 4.*totals"),
        ("1.0E+01 20\n2.0E+01 10\n", "line 1: the vertex '1.0E.01'.*--names"),
        ("Buyer,Seller\n", "may be a header"),
        ("ANN,BO\nbo,cy\ncy,ann\n", "may be a header"),
        ("p sp 3 3\na 1 2 5\n", "promises 3 edges"),
        ("p sp 3 1\na 1 4 5\n", "line 2: the header numbers the vertices from 1 to 3"),
        ("p sp 3 1\na 1 2\n", "line 2: expected an edge"),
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


@pytest.mark.parametrize(
    ("name", "content"), [("g.tgf", "1 7\n2 8\n#\n1 2\n"), ("ring.ADJLIST.gz", gzip.compress(b"0 1 2\n1 2 0\n2 0 1\n"))]
)
def test_a_format_that_would_pass_for_an_edge_list_is_refused(read, name, content):
    with pytest.raises(niello.FormatError, match="is named as"):
        read(content, name)


def test_options_settle_what_a_file_leaves_open(read):
    assert edges_of(read("a;b;1.500\n", decimal=",")) == {("a", "b"): 1500}
    assert edges_of(read("a;b;1.500\n", decimal=".")) == {("a", "b"): 1.5}
    assert edges_of(read("x,y,p,q\na,b,1,2\n", columns=["y", "1", "Q"])) == {("b", "a"): 2}
    assert edges_of(read("a,b~c\n", separator="~")) == {("a,b", "c"): 1}
    assert edges_of(read("from,to\n", header=False)) == {("from", "to"): 1}
    assert edges_of(read("hero,comic\nThor,T1\n", header=True)) == {("Thor", "T1"): 1}
    assert len(read("1 2\n2 3\n3 x\n", names=True).names) == 4


def pairs(*edges):
    return {tuple(edge.split(">")) for edge in edges}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("source,target\n#ai,ann\nann,bo\n", pairs("#ai>ann", "ann>bo")),
        ("# tags, by user\nsource,target\n#ai,ann\n# a note\n%ml,bo\n", pairs("#ai>ann", "%ml>bo")),
        ("#ai ann\nann bo\n", pairs("#ai>ann", "ann>bo")),
        ("from\tto\tweight\n#ai\t7\t2\n5\t7\t1\n", pairs("#ai>7", "5>7")),
        ("source,target\n" + "a,b\n" * 900 + "//cdn/x,b\n", pairs("a>b", "//cdn/x>b")),
        ("#nodes 3\n1 2\n#2 9\n2 3\n", pairs("1>2", "2>3")),
        ("#exported\na,b,1\n#see,the,notes\nb,c,2\n", pairs("a>b", "b>c")),
        ("# target,source\na,b\nc,d\n", pairs("b>a", "d>c")),
        ("#,source,target\n1,10,20\n2,20,30\n", pairs("10>20", "20>30")),
        ("Buyer,Seller\nAnn,Bo\nBo,Cy\n", pairs("Ann>Bo", "Bo>Cy")),
        ("Mentor,Pupil\nann,bo\nbo,cy\n", pairs("ann>bo", "bo>cy")),
        ("Buyer,Seller\n" + "a,b\n" * 900 + "b,Buyer\n", pairs("Buyer>Seller", "a>b", "b>Buyer")),
        ("ann,bo,N/A\ncy,di,5\ndi,ann,2\n", pairs("ann>bo", "cy>di", "di>ann")),
        ("n1,n7\nn3,n4\n", pairs("n1>n7", "n3>n4")),
        ("a b\nc d\n", pairs("a>b", "c>d")),
        ("a,start\nstart,end\nend,b\n", pairs("a>start", "start>end", "end>b")),
        (",0,1\n0,10,20\n1,20,30\n2,10,20\n", pairs("10>20", "20>30")),
        ("1.0 2.0\n2.0 -3.0\n", pairs("1>2", "2>-3")),
        ("| source | target |\n|---|:---:|\n| a | b |\n", pairs("a>b")),
        *(
            (f"{header}\n1,10,20\n2,20,30\n", pairs("10>20", "20>30"))
            for header in ("id,user_a,user_b", "Nr,von,nach", "tx,buyer,seller", "year,a,c", "game_id,team1,team2")
        ),
        ("deal,payer,payee\n901,10,20\n957,20,30\n", pairs("10>20", "20>30")),
        ("# a map\np sp 3 1\na 1 2 5\n", pairs("1>2")),
        ("id,node1,node2\n1,1,2\n2,2,3\n", pairs("1>2", "2>3")),
        ("to_user,from_user\n1,2\n", pairs("2>1")),
        ("user_id,item_id,stars\n1,10,5\n2,20,4\n", pairs("1>10", "2>20")),
        ("id,name,parent\n1,ann,bo\n2,bo,cy\n", pairs("bo>ann", "cy>bo")),
        ("Source Name,Source Id,Target Id,Target Name\na,1,2,b\n", pairs("a>b")),
        ("Source,Target,Type\na,b,Undirected\nb,c,Directed\n", pairs("a>b", "b>a", "b>c")),
        ("Source,Target,Type\n" + "a,b,\n" * 900 + '# x\nb,c,"UNDIRECTED"\n', pairs("a>b", "b>c", "c>b")),
        ("from,to,directed\na,b,0\nb,c,1\n", pairs("a>b", "b>a", "b>c")),
        ("a -- b\nb -> c\n", pairs("a>b", "b>a", "b>c")),
        ("c a map\np edge 3 1\ne 1 2\n", pairs("1>2", "2>1")),
        ("p tw 3 1\n1 2\n", pairs("1>2", "2>1")),
        ("0 1\n1 0\n", pairs("0>1", "1>0")),
        (",a,b,c\na,0,1,0\nb,,,2\nc,0,0,0\n", pairs("a>b", "b>c")),
        ("1 2 3\n1 0 1 0\n2 0 0 1\n3 0 0 0\n", pairs("1>2", "2>3")),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_every_edge_is_read_and_nothing_else(read, content, expected):
    assert set(edges_of(read(content, weighted=False))) == expected


@pytest.mark.parametrize(
    ("content", "option", "value", "expected"),
    [
        ("source,target\n#ann,bo\nann,cy\n", "comments", "#", pairs("ann>cy")),
        ("#ai cy\nann bo\n", "comments", "none", pairs("#ai>cy", "ann>bo")),
        ("#ai,ann\n", "comments", "none", pairs("#ai>ann")),
        ("Mentor,Pupil\nAnn,Bo\nBo,Cy\n", "header", True, pairs("Ann>Bo", "Bo>Cy")),
        ("ann,bo\ncy,di\ndi,cy\n", "header", False, pairs("ann>bo", "cy>di", "di>cy")),
        ("start end\nstart a\na end\n", "header", False, pairs("start>end", "start>a", "a>end")),
        ("0,1\nann,bo\n", "header", True, pairs("ann>bo")),
        ("3 2\n1 2\n3 2\n", "header", True, pairs("1>2", "3>2")),
        ("id,p,q\n1,10,20\n2,30,40\n", "columns", ["p", "q"], pairs("10>20", "30>40")),
        ("ref,p,q\n7,10,20\n9,20,30\n", "columns", ["p", "q"], pairs("10>20", "20>30")),
        ("0 2 0\n2 0 0\n0 0 5\n", "matrix", True, pairs("0>1", "1>0", "2>2")),
        ("1,ann,bo\n2,bo,cy\n", "columns", ["2", "3"], pairs("ann>bo", "bo>cy")),
        ("ann likes bo\nbo knows cy\n", "columns", ["1", "3"], pairs("ann>bo", "bo>cy")),
        ("a 1 2 5\na 2 3 7\n", "columns", ["2", "3", "4"], pairs("1>2", "2>3")),
        ("a <- b\na <- c\n", "columns", ["3", "1"], pairs("b>a", "c>a")),
        ("u,v,start,end\n1,2,5,9\n", "columns", ["u", "v"], pairs("1>2")),
        ("from,to,cost,length\n1,2,5,9\n", "columns", ["1", "2", "cost"], pairs("1>2")),
        ("0 1 0\n0 0 1\n1 0 0\n", "matrix", True, pairs("0>1", "1>2", "2>0")),
        ("0 1 0\n0 0 1\n1 0 0\n", "columns", ["1", "2"], pairs("0>1", "0>0", "1>0")),
        ("0,1\n0,0\n", "matrix", True, pairs("0>1")),
        ("a,b,c\n0,5,0\n0,0,2.5\n0,0,0\n", "matrix", True, pairs("a>b", "b>c")),
        ("a 0 1 0\nb 0 0 1\nc 0 0 0\n", "matrix", True, pairs("a>b", "b>c")),
        ("a,Zo\xeb\n".encode("latin-1"), "encoding", "latin-1", pairs("a>Zo\xeb")),
        ("a,b\n".encode("utf-16-le"), "encoding", "utf-16-le", pairs("a>b")),
    ],
)
def test_an_ambiguous_file_gets_a_message_with_the_option_that_settles_it(read, content, option, value, expected):
    with pytest.raises(niello.FormatError, match=f"--{option}"):
        read(content)
    assert set(edges_of(read(content, **{option: value}))) == expected


@pytest.mark.parametrize("other", ["CY", "cy.", "\uff43\uff59"])
def test_names_that_look_alike_stay_apart_and_are_pointed_out(read, other):
    graph = read(f"from,to\nann,cy\n{other},ann\n", weighted=False)
    assert len(graph.names) == 3 and repr(other) in graph.notes[0]


@pytest.mark.parametrize("header", ["id,user_a,user_b", "Nr,von,nach", "deal,payer,payee"])
def test_the_number_of_a_row_is_no_weight(read, header):
    assert edges_of(read(f"{header}\n1,10,20\n2,20,30\n")) == {("10", "20"): 1, ("20", "30"): 1}


def test_one_stray_byte_does_not_change_the_encoding(read):
    with pytest.raises(niello.FormatError, match=r"line 2.*--encoding"):
        read(b"a,b\nb,Zo\xeb\n" + "b,Ren\xe9e\n".encode())
    with pytest.raises(niello.NielloError, match="no text encoding 'klingon'"):
        read("a,b\n", encoding="klingon")


@pytest.mark.parametrize("remark", ["", "c a remark\n"])
def test_dimacs(read, remark):
    graph = read(f"c a map\np sp 4 2\na 1 2 5\n{remark}a 2 3 7\n")
    assert (graph.names.tolist(), edges_of(graph)) == ([1, 2, 3, 4], {("1", "2"): 5, ("2", "3"): 7})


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
    (tmp_path / "g.properties").write_text("graph.g.directed = false\n")
    assert edges_of(read("1 5 2\n", "g.e")) == {("1", "5"): 2, ("5", "1"): 2}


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


def test_an_array_of_edges_with_weights(tmp_path):
    np.savez(tmp_path / "g.npz", edge_index=[[0, 2], [1, 0]], edge_weight=np.float16([0.5, 3]))
    assert edges_of(read_graph(tmp_path / "g.npz")) == {("0", "1"): 0.5, ("2", "0"): 3}


def test_an_array_of_edges(shared):
    assert read_graph(shared / "graphs" / "cora" / "cora.npz").adjacency().nnz == 10_556
