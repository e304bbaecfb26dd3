"""Tables, Parquet, GraphML and GML, as pandas and NetworkX write them."""

import gzip
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import niello
from niello import algorithms
from niello.graphblas import io

EDGES = {("Zoë", "007"): 1e-05, ("007", "a & b"): 2.0, ("a & b", "Zoë"): 3.5}
FRAME = pd.DataFrame([(*ends, weight) for ends, weight in EDGES.items()], columns=["source", "target", "weight"])
NUMBERED = pd.DataFrame({"src": [5, 1, 2, 5], "dst": [1, 2, 5, 1], "cost": [9, 2, 3, 4]})
GRAPHML = """<?xml version="1.0" encoding="{}"?>
<graphml><key id="w" attr.name="weight"><default>7</default></key>
<graph edgedefault="directed"><node id="é"/><node id="alone"/>
  <node id="group"><graph edgedefault="undirected"><node id="b"/><node id="c"/>
    <edge id="e" source="b" target="c"><data key="w"> 2 </data></edge></graph></node>
  <edge id="e" source="é" target="b"/><edge source="é" target="c" directed="0"/>
</graph></graphml>"""


def edges_of(source, **options):
    matrix, names = io.read_graph(source, **options)
    rows, columns, values = matrix.to_coo()
    return dict(zip(zip(names[rows].tolist(), names[columns].tolist()), values.tolist()))


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame[["weight", "target", "source"]].iloc[[2, 0, 1]],
        lambda frame: frame.astype({"source": "category", "target": object, "weight": str}),
        lambda frame: frame.assign(tags=[[1], [], [2]], digest=b"\xff", when=pd.Timestamp("2020-01-01")),
        lambda frame: frame.set_axis(["giver", "taker", "n"], axis=1).set_index(["giver", "taker"]),
    ],
)
def test_a_data_frame_its_arrow_table_and_its_parquet_file(change, tmp_path):
    (frame := change(FRAME)).to_parquet(tmp_path / "g.parquet", row_group_size=2)
    assert edges_of(frame) == edges_of(pa.table(frame)) == edges_of(tmp_path / "g.parquet") == EDGES


def test_columns_and_directions():
    frame = NUMBERED.assign(Type=["Directed", "Undirected", "Directed", "Directed"], length=1.0)
    assert edges_of(frame, columns=["dst", "src", "cost"]) == {(1, 5): 4, (2, 1): 2, (1, 2): 2, (5, 2): 3}
    assert edges_of(pd.DataFrame([[0.0, 1]]), undirected=True) == {(0, 1): 1, (1, 0): 1}
    assert edges_of(pa.table({"a": [-1], "b": np.uint64([2**63])})) == {("-1", str(2**63)): 1}


def test_an_algorithm_takes_a_table_of_numbers_and_keeps_them():
    graph = nx.from_pandas_edgelist(NUMBERED, "src", "dst", "cost", nx.MultiDiGraph)
    for table in (NUMBERED, pa.table(NUMBERED)):
        assert algorithms.sssp(table, 5).to_dict() == nx.shortest_path_length(graph, 5, weight="cost")
    with pytest.raises(niello.NielloError, match=r"io\.read_graph\(table\)"):
        algorithms.bfs(FRAME, 0)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(target=["a", None, "b"]), "edge 2: it has no vertex in the column 'target'"),
        (NUMBERED.assign(src=[1, 2, np.nan, 3]), "edge 3: it has no vertex"),
        (NUMBERED.assign(src=[1, 2.5, 1, 3]), "edge 2: the vertex 2.5"),
        (NUMBERED.assign(src=np.float32([1, 2, 3, 2**24 + 1])), "edge 4: .* no exact whole number"),
        (FRAME.assign(weight=[1, None, 2]), "edge 2: it has no weight"),
        (FRAME.assign(weight=["1", "2", "far"]), "edge 3: the weight 'far'"),
        (FRAME.assign(source=["a", 1, "b"]), "must have one type"),
        (NUMBERED.assign(length=1), "cannot tell the weight"),
        (FRAME[["source"]], "needs a column of sources and one of targets"),
        (FRAME[:0], "holds no edges"),
        ([(1, 2)], "takes a path, or a pandas or Arrow table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table(frame, message):
    with pytest.raises(niello.NielloError, match=message):
        io.read_graph(frame)


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gml])
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
def test_what_networkx_writes(write, kind, tmp_path):
    graph = kind()
    graph.add_node("alone", colour="red")
    graph.add_weighted_edges_from([("Zoë", "007", 8.0), *((*ends, x) for ends, x in EDGES.items())])
    write(graph, path := tmp_path / "g.gz")
    assert edges_of(path) == EDGES | ({} if graph.is_directed() else {ends[::-1]: x for ends, x in EDGES.items()})
    assert set(io.read_graph(path)[1]) == set(graph)


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "ISO-8859-1"])
def test_graphml_with_defaults_nesting_and_mixed_directions(encoding, tmp_path):
    (path := tmp_path / "g.xml").write_text(GRAPHML.format(encoding), encoding)
    assert edges_of(path) == {("b", "c"): 2, ("c", "b"): 2, ("é", "b"): 7, ("é", "c"): 7, ("c", "é"): 7}


def test_gml_with_repeated_edges_and_labels_and_an_exponent(tmp_path):
    nodes = 'node [ id 1 label "1e5" ] node [ id 2 label "1e5" ]'
    edges = "edge [ source 1 target 2 value 3 ] edge [ source 1 target 2 value 1e-05 ]"
    (path := tmp_path / "g.gml").write_text(f'# A note\nCreator "me"\nVersion 1\ngraph\n[ directed 1 {nodes} {edges} ]')
    assert edges_of(path) == {(1, 2): 1e-05}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.to_parquet()[:-20], "Parquet file that is damaged or cut short"),
        (GRAPHML.format("UTF-8").encode()[:-20], "not well-formed XML"),
        (b"<graphml><graph/><graph/></graphml>", "holds 2 graphs"),
        (b"<graphml><graph><hyperedge/></graph></graphml>", "hyperedges"),
        (b"<graphml><graph><edge source='a' target='b'/></graph></graphml>", "a <graph> has no edgedefault"),
        (b"<graphml><graph edgedefault='directed'><edge source='a'/></graph></graphml>", "has no target"),
        (gzip.compress(b"graph [ edge [ source 1 target 2 ] ]"), "not sound GML: .*undefined source"),
    ],
)
def test_a_bad_file(data, message, tmp_path):
    (tmp_path / "g").write_bytes(data)
    with pytest.raises(niello.NielloError, match=message):
        io.read_graph(tmp_path / "g")


def test_gml_without_networkx(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    (tmp_path / "g.gml").write_text("graph [ ]")
    with pytest.raises(niello.UnsupportedError, match=r"niello\[networkx\]"):
        io.read_graph(tmp_path / "g.gml")


@pytest.mark.parametrize("names", [("source", "target", "a", "b"), ("u", "v", "a", "b"), ("weight", "x", "from", "to")])
def test_no_other_column_stands_in_for_one_of_lists(names):
    frame = pd.DataFrame(dict(zip(names, ([(0, 1), (1, 2)], [(1, 2), (2, 3)], [1, 2], [5, 6]))))
    with pytest.raises(niello.NielloError, match=f"'{names[0]}' of the table holds lists"):
        io.read_graph(frame)
    assert io.read_graph(frame, columns=names[2:])[1].tolist() == [1, 2, 5, 6]


@pytest.mark.parametrize("columns", [[0, 1], [1, 2]])
def test_columns_that_are_named_by_numbers_are_chosen_as_in_pandas(columns):
    frame = pd.DataFrame([[10, 20, 30], [11, 21, 31]])
    assert io.read_graph(frame, columns=columns)[1].tolist() == np.unique(frame[columns]).tolist()
