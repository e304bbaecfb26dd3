"""The answers of LDBC Graphalytics, and those that SciPy and NetworkX gave for collected graphs."""

import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import niello
from niello import algorithms
from niello.cli import app
from niello.formats import matrix_market
from niello.formats.graph import read_graph
from niello.graphblas import io

COMMANDS = {"bfs": "bfs", "sssp": "sssp", "pr": "pagerank", "wcc": "components", "cdlp": "labels", "lcc": "clustering"}
OPTIONS = {"source": "--source", "damping": "--damping", "iterations": "--rounds"}
UNREACHED = ("9223372036854775807", "infinity")


@pytest.mark.parametrize("number", range(24))
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_graphalytics(request, shared, tmp_path, device, number):
    if device == "gpu":
        request.getfixturevalue("gpu")
    folder, output = shared / "graphs" / "graphalytics", tmp_path / "out.csv"
    case = json.loads((folder / "cases.json").read_text())[number]
    words = ["graph", COMMANDS[case["algorithm"]], str(folder / case["edges"]), "--output", str(output)]
    words += ["--device", device]
    words += [f"{OPTIONS[name]}={value}" for name, value in case["parameters"].items()]
    result = CliRunner().invoke(app, words + ["--undirected"] * (not case["directed"]), catch_exceptions=False)
    assert result.exit_code == 0
    actual = {row["vertex"]: float(row["value"]) for row in csv.DictReader(output.read_text().splitlines())}
    lines = map(str.split, (folder / case["expected"]).read_text().strip().splitlines())
    expected = {vertex: float(value) for vertex, value in lines if value.lower() not in UNREACHED}
    if case["algorithm"] == "wcc":
        assert partition(actual) == partition(expected)
    else:
        tolerance = {"sssp": {"rel": 1e-4}, "pr": {"rel": 1e-4}, "lcc": {"abs": 1e-6}}.get(case["algorithm"])
        assert actual == (pytest.approx(expected, **tolerance) if tolerance else expected)


def partition(labels):
    return {frozenset(vertex for vertex in labels if labels[vertex] == label) for label in labels.values()}


@pytest.mark.parametrize("number", range(20))
def test_collected_graphs(shared, number):
    answers = json.loads((shared / "graphs" / "expected.json").read_text())
    assert len(answers) == 20
    name, expected = list(answers.items())[number]
    path = shared / "graphs" / name
    if "shape" in expected:
        matrix = matrix_market.read(path)
        assert (list(matrix.shape), matrix.nnz) == (expected["shape"], expected["stored_entries"])
        with pytest.raises(niello.ShapeError, match="square"):
            read_graph(path)
        return

    graph = read_graph(path)
    A = io.from_scipy_sparse(graph.adjacency())
    rows, cols, _ = A.to_coo()
    is_mirrored = expected.get("header", "general").endswith("symmetric")
    in_file = (graph.edges.nnz + np.sum(graph.edges.row == graph.edges.col)) // 2 if is_mirrored else graph.edges.nnz
    assert (A.nrows, in_file) == (expected["n"], expected["entries_in_file"])
    assert graph.edges.nnz - A.nvals == expected["duplicate_entries"]
    assert np.sum(rows == cols) == expected["self_loops"]
    assert (graph.adjacency(undirected=True).nnz == A.nvals) == expected["symmetric_pattern"]
    if "explicit_zeros_in_file" in expected:
        is_zero = (graph.edges.data == 0) & ((graph.edges.row >= graph.edges.col) | (not is_mirrored))
        assert is_zero.sum() == expected["explicit_zeros_in_file"]
    assert algorithms.triangle_count(A) == expected["triangles"]
    assert len(set(algorithms.connected_components(A).to_dense())) == expected["weak_components"]
    assert str(graph.names[graph.first]) == str(expected["bfs"]["source"])
    check_searches_and_ranks(graph, A, expected)
    if "as_undirected" in expected:
        undirected = io.from_scipy_sparse(graph.adjacency(undirected=True))
        check_searches_and_ranks(graph, undirected, expected["as_undirected"])
    if paths := expected.get("sssp_from_hub"):
        _, distances = algorithms.sssp(A, graph.find(str(paths["source"]))).to_coo()
        wanted = paths["reached"], paths["max_distance"], paths["sum_of_distances"]
        assert (len(distances), distances.max(), distances.sum()) == pytest.approx(wanted, rel=1e-9)


def check_searches_and_ranks(graph, A, expected):
    assert A.nvals == expected["stored_entries"]
    for search in (expected["bfs"], expected["bfs_from_hub"]):
        _, levels = algorithms.bfs(A, graph.find(str(search["source"]))).to_coo()
        assert (len(levels), levels.max(), levels.sum()) == (
            search["reached"],
            search["depth"],
            search["sum_of_levels"],
        )
    ranks, top = algorithms.pagerank(A, tol=1e-12, max_iter=1000).to_dense(), expected["pagerank_top3"]
    scores = pytest.approx([entry["score"] for entry in top], rel=1e-7)
    assert np.sort(ranks)[::-1][:3] == scores
    assert ranks[[graph.find(str(entry["vertex"])) for entry in top]] == scores
