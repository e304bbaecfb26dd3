"""Times are given, not measured: one choice is made to look twice as fast as all the others."""

import networkx
import numpy as np
import pytest

import niello
from niello import algorithms, graphblas
from niello.engine.lazy import queue, tuning
from niello.tuning import PerfDb

GRAPH = networkx.barabasi_albert_graph(300, 3, seed=0)
EDGES = networkx.to_scipy_sparse_array(GRAPH, dtype=float)


@pytest.fixture(autouse=True)
def own_perf_db(tmp_path, monkeypatch):
    monkeypatch.setattr(niello.settings, "perf_db_path", lambda: tmp_path / "perf.db")
    monkeypatch.setattr(queue, "_places", {})


def favour(monkeypatch, is_fast):
    def given(tuner, place, real=tuning.JobTuner._time):
        with niello.trace() as trace:
            real(tuner, place)
        return 0.01 if is_fast(place, trace.launches) else 0.02

    monkeypatch.setattr(tuning.JobTuner, "_time", given)
    monkeypatch.setattr(tuning, "_SMALLEST_SHARE", 0)


def pull_configs(launches):
    return {launch.config for launch in launches if launch.solver == "pull"}


def test_a_faster_kernel_is_stored_and_later_work_uses_it(monkeypatch):
    matrix, ones = graphblas.io.from_scipy_sparse(EDGES), graphblas.Vector.from_dense(np.ones(300))
    favour(monkeypatch, lambda _, launches: pull_configs(launches) == {"grain=1024"})
    report = graphblas.tune(lambda: matrix.mxv(ones).new())
    assert report.changes == (("pull", "grain=1024"),) and "2.00x" in str(report)
    with niello.trace() as trace:
        np.testing.assert_array_equal(matrix.mxv(ones).new().to_dense(), EDGES.sum(1))
    assert pull_configs(trace.launches) == {"grain=1024"}


def test_switch_points_move_and_travel_with_the_perf_db(monkeypatch, tmp_path):
    matrix = graphblas.io.from_scipy_sparse(EDGES)
    favour(monkeypatch, lambda place, _: place.switch_points.push_edge > 5)
    monkeypatch.setattr(tuning.JobTuner, "_rivals", lambda *_: ())
    graphblas.tune(lambda: algorithms.bfs(matrix, 0))
    assert queue.current_place().switch_points.push_edge == 9
    assert dict(zip(*algorithms.bfs(matrix, 0).to_coo())) == networkx.single_source_shortest_path_length(GRAPH, 0)
    assert PerfDb(tmp_path / "other.db").import_text(PerfDb().export_text()) == 1


def test_switch_points_that_are_not_valid_are_skipped():
    database = PerfDb()
    entry = f'"target": "{database._machine}", "signature": "switch_points", "bucket": "", "solver": "switch_points"'
    database.import_text(f'{database.export_text()}{{{entry}, "config": "push_edge=0"}}')
    with pytest.warns(UserWarning, match="not valid"):
        assert queue.current_place().switch_points.push_edge == 3


@pytest.mark.parametrize("arguments", [(3, 1), (print, -1), (print, "long")], ids=["job", "negative", "text"])
def test_bad_arguments(arguments):
    with pytest.raises(niello.NielloError, match=r"function|seconds"):
        graphblas.tune(*arguments)
