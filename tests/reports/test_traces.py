import itertools
import json
import threading

import numpy as np
import pytest
import scipy.sparse
from onnx_models import floats, model_of, node
from scipy.sparse.csgraph import shortest_path

import niello
from niello import algorithms
from niello.graphblas import Vector, io, semiring


@pytest.fixture(scope="module")
def edges():
    edges = scipy.sparse.random_array((5000, 5000), density=0.001, format="csr", rng=0)
    return edges + edges.T


def search(edges):
    with niello.trace() as trace:
        algorithms.bfs(edges, 0)
    return trace


def iterations(trace):
    return [launch for launch in trace.launches if launch.frontier is not None]


def test_frontiers_are_the_levels_of_a_search(edges):
    levels = shortest_path(edges, unweighted=True, indices=0)
    expected = np.bincount(levels[np.isfinite(levels)].astype(int)).tolist()
    algorithms.bfs(edges, 0)  # An untraced search prepares shortcuts, which a trace must not take.
    found = iterations(search(edges))
    assert [launch.frontier for launch in found] == expected
    assert (found[0].solver, found[int(np.argmax(expected))].solver) == ("push", "pull")


def test_products_that_run_together_each_keep_their_own_frontier(edges):
    A = io.from_scipy_sparse(edges)
    vectors = [Vector.from_coo(np.arange(count), 1.0, size=A.nrows) for count in (4000, 2, 3)]
    for vector in vectors:
        vector.wait()
    with niello.trace() as outer, niello.trace() as inner:
        products = [vector.vxm(A, semiring.plus_times).new() for vector in vectors]
        products[0].wait()
    for trace in (outer, inner):
        assert sorted((x.frontier, x.solver) for x in iterations(trace)) == [(2, "push"), (3, "push"), (4000, "pull")]


def test_the_page_draws_each_iteration(visit, edges):
    trace = search(edges)
    find, found = visit(trace.html()), iterations(trace)
    rows = [row.text.split()[:3] for row in find("#iterations tr")[1:]]
    assert rows == [[str(k), f"{launch.frontier:,}", launch.solver] for k, launch in enumerate(found)]
    bars = find(".frontier rect")
    heights = [bar.rect["height"] for bar in bars]
    assert np.argsort(heights, stable=True).tolist() == np.argsort([x.frontier for x in found], stable=True).tolist()
    colours = {(launch.solver, bar.value_of_css_property("fill")) for launch, bar in zip(found, bars, strict=True)}
    assert len(colours) == len({colour for _, colour in colours}) == 2


def test_a_long_trace_makes_a_small_page(visit):
    with niello.trace() as trace:
        algorithms.bfs(scipy.sparse.eye_array(3000, k=1, format="csr"), 0, parents=True)
    find = visit(html := trace.html())
    assert "3,000\niterations" in find(".facts")[0].text
    assert 100 < len(find(".frontier rect")) <= 400 and len(html) < 500_000


def test_an_empty_trace(visit, tmp_path):
    with niello.trace() as trace:
        pass
    assert "Nothing ran" in visit(trace.html())("main")[0].text
    trace.save_perfetto(tmp_path / "t.json")
    assert [event["ph"] for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]] == ["M"]


def test_names_stay_text_in_a_trace(visit):
    name, feeds = "<img src=x><b>é</b>", {"x": floats(4)}
    model = niello.load(model_of([node("Relu", "x", name=name)], feeds))
    with niello.trace() as trace:
        model.run(feeds)
    find = visit(trace.html())
    assert name in find("#kernels")[0].text and not find("img")


def test_perfetto_gets_a_track_for_each_thread(edges, tmp_path):
    with niello.trace() as trace:
        algorithms.bfs(edges, 0)
        thread = threading.Thread(target=algorithms.pagerank, args=(edges,))
        thread.start()
        thread.join()
    trace.save_perfetto(tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["name"] for event in slices] == [launch.solver for launch in trace.launches]
    np.testing.assert_allclose([x["dur"] for x in slices], [x.seconds * 1e6 for x in trace.launches], atol=0.003)
    assert {event["tid"] for event in slices} == {threading.get_native_id(), thread.native_id}
    assert slices[0]["ts"] == 0 and all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
    counted = [event["args"]["entries"] for event in events if event["ph"] == "C"]
    assert counted == [launch.frontier for launch in iterations(trace)]
