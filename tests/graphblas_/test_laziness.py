"""Statements run when a result is looked at, and fused."""

import itertools
import signal
import sys

import numpy as np
import pytest
import scipy.sparse
from graphblas_.peers import assert_same
from processes import run_script
from scipy.sparse import csgraph

import niello
from niello.cli.demo import rmat
from niello.engine.lazy import flush, segment
from niello.graphblas import Matrix, Scalar, Vector, binary, io, monoid, semiring, use
from niello.graphblas.exceptions import EmptyObject


def test_bfs_compiles_nothing_for_a_new_depth_or_source(rng):
    edges = scipy.sparse.random_array((500, 500), density=0.004, rng=rng, format="csr")
    A = io.from_scipy_sparse(edges)
    for is_first in (True, False):
        level, frontier, depth = Vector(int, 500), Vector(bool, 500), 0 if is_first else 1000
        frontier[1] = True
        with niello.trace() as trace:
            while frontier.nvals:
                level(frontier.S) << depth
                frontier(~level.S, replace=True) << frontier.vxm(A, semiring.any_pair[bool])
                depth += 1
        assert is_first or trace.compiled == 0
        expected = csgraph.shortest_path(edges, unweighted=True, indices=1) + (0 if is_first else 1000)
        np.testing.assert_array_equal(level.to_dense(np.inf), expected)


def products_of(trace):
    """The first transpose and the changes of form are left out."""
    return [launch for launch in trace.launches if not {"transpose", "list entries"} & set(launch.ops)]


def test_bfs_on_a_small_world_pushes_and_pulls_in_two_launches_a_level():
    for seed in (0, 1):
        edges = rmat(18, seed)
        A, source = io.from_scipy_sparse(edges), int(np.diff(edges.indptr).argmax())
        level, frontier = Vector(int, A.nrows), Vector(bool, A.nrows)
        frontier[source] = True
        depth, solvers, compiled = 0, set(), 0
        while frontier.nvals:
            with niello.trace() as trace:
                level(frontier.S) << depth
                frontier(~level.S, replace=True) << frontier.vxm(A, semiring.any_pair[bool])
                depth += 1
                frontier.wait()
            assert len(products_of(trace)) <= 2
            solvers |= {launch.solver for launch in trace.launches}
            compiled += trace.compiled
        assert {"push", "pull"} <= solvers
        assert seed == 0 or compiled == 0
        expected = csgraph.shortest_path(edges, unweighted=True, indices=source)
        np.testing.assert_array_equal(level.to_dense(np.inf), expected)


def test_arithmetic_on_scalars_waits_with_the_rest():
    v = Vector.from_dense(np.arange(1.0, 101))
    with niello.trace() as trace:
        shift = (1 - v.reduce(monoid.plus) / 100) * 2
        v << v + shift
        v[:10] = Scalar.from_value(shift, int)
        assert not trace.launches
        assert v.to_dense().tolist() == [-99] * 10 + list(range(11 - 99, 2))


def test_a_scalar_that_is_sure_to_have_a_value_is_not_waited_for(reference):
    v, few = Vector.from_dense([1.0, 2, 3, 4]), Vector.from_coo([1], [2.0], size=4)
    A = Matrix.from_coo([0], [1], [3.0], nrows=4, ncols=4)
    with niello.trace() as trace:
        v(few.S) << 8
        v(binary.plus) << few.select(">", 5)
        v << v / (v * few).reduce()
        v << v - (A @ v).reduce() * v.inner(few)
        v << v + v.select(">", 5).reduce(allow_empty=False)
        assert not trace.launches
    assert v.to_dense().tolist() == [x / 16 - 1.5 for x in (1, 8, 3, 4)]


@pytest.mark.parametrize("is_pending", [False, True])
@pytest.mark.parametrize(
    "statement",
    [
        "v << v * s",
        "v << s - v",
        "v += s",
        "v << v.select('>', s)",
        "v << v.apply('rowindex', s)",
        "v << v.ewise_union(v, binary.plus, 0, s)",
        "A << A.apply(binary.plus, left=s)",
        "t = Scalar.from_value(1); later = v * t; t << s; v << later",
    ],
)
def test_an_empty_scalar_is_refused_at_the_call_and_changes_nothing(reference, statement, is_pending):
    v, A = Vector.from_dense([1, 2, 3]), Matrix.from_dense([[1, 2]])
    s = v.select(">", 5).reduce().new()
    with pytest.raises(EmptyObject):
        exec(statement, globals(), {"v": v, "A": A, "s": s if is_pending else s.wait()})
    assert (v.to_dense().tolist(), A.to_dense().tolist()) == ([1, 2, 3], [[1, 2]])


def test_a_pending_empty_scalar_clears_a_matrix_that_could_not_be_filled(reference):
    A = Matrix.from_coo([0, 99_999], [0, 99_999], 1)
    A[1:, 1:] = Vector(int, 3).reduce()
    assert A.to_dicts() == {0: {0: 1}}
    A << Vector(int, 3).reduce()
    assert A.nvals == 0


def test_a_value_that_is_dropped_while_its_plan_is_made_is_not_dropped_from_later_runs(reference, monkeypatch):
    def run():
        doomed.append(Vector.from_dense([1, 2]).apply(binary.bxor, np.int8(3)).new("INT16"))
        flush()

    def build_after_collecting(*arguments, build=segment.build):
        doomed.clear()
        return build(*arguments)

    doomed = []
    with monkeypatch.context() as patch:
        patch.setattr(segment, "build", build_after_collecting)
        run()
    run()
    assert doomed[0].to_dict() == {0: 2, 1: 1}


def flush_with_ctrl_c_at(moment):
    """Python handles a signal as a function begins or a built-in one returns. False if it had fewer such moments."""
    moments = itertools.count()

    def watch(frame, event, argument):
        if event in ("call", "c_return") and next(moments) == moment:
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(watch)
        flush()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    assert next(moments) <= moment + 1, "the interrupt was swallowed"
    return False


@pytest.mark.parametrize("entries", [100, 60], ids=["full", "with gaps"])
def test_ctrl_c_at_any_moment_neither_loses_nor_repeats_an_update_in_place(device, entries):
    total, step = Vector.from_coo(range(entries), 0, size=100), Vector.from_coo([1], [5], size=100)
    for rounds, moment in enumerate(itertools.chain([sys.maxsize], itertools.count(0, 1 if device == "cpu" else 7)), 1):
        doubled, nothing = (step * 2).new(), step.select("<", 0).new()
        total(binary.plus) << step
        was_interrupted = flush_with_ctrl_c_at(moment)
        assert total.to_dict() == dict.fromkeys(range(entries), 0) | {1: 5 * rounds}
        assert (step.to_dict(), doubled.to_dict(), nothing.nvals) == ({1: 5}, {1: 10}, 0)
        if rounds > 1 and not was_interrupted:
            break
    assert rounds > 20


def test_a_fork_while_another_thread_is_at_work_leaves_the_child_whole():
    source = """
        import os, threading
        from niello.graphblas import Vector, binary

        def count_up(rounds):
            total, step = Vector.from_dense([0] * 5000), Vector.from_coo([1, 7], [1, 2], size=5000)
            for _ in range(rounds):
                total(binary.plus) << step
                total.wait()
            return total.reduce().value == 3 * rounds

        def work():
            while not is_done.is_set():
                assert count_up(50)

        is_done = threading.Event()
        count_up(50)
        (worker := threading.Thread(target=work)).start()
        statuses = set()
        for _ in range(150):
            if not (child := os.fork()):
                os._exit(not count_up(2))
            statuses.add(os.waitpid(child, 0)[1])
        is_done.set()
        worker.join()
        print(statuses)
    """
    assert run_script(source) == "{0}"


def test_elements_set_one_by_one_cost_no_launch_each(rng):
    A, v, expected = Matrix(int, 30, 30), Vector(int, 30), np.zeros((30, 30), int)
    with niello.trace() as trace:
        for i, j, value in rng.integers(1, 30, (500, 3)).tolist():
            A[i, j] = v[i] = expected[i, j] = value
            assert A[i, j].value == v[i].value == value
        assert not trace.launches
    A(binary.plus) << A.T
    np.testing.assert_array_equal(A.to_dense(0), expected + expected.T)


@pytest.mark.parametrize("size", [9, 2**40])
def test_elements_that_are_counted_up_or_deleted_one_by_one_store_nothing_anew(size):
    source = f"""
A, v = Matrix.from_coo([0, 1], [1, 2], 5, np.int8, nrows={size}, ncols={size}), Vector.from_coo([1], 5, size={size})
before = A.dup(), v.dup()
for i, j, kind in np.random.default_rng(0).integers(4, size=(200, 3)).tolist():
    for x, key in ((A, (i, j)), (v, i)):
        if kind == 0:
            del x[key]
        elif kind == 1:
            x[key] = x[key].new() + 100
        else:
            x[key](binary.minus) << (2.5 if kind == 2 else Scalar(int))
        seen += [x[key].new()]
seen += [A, v, before]
"""
    assert_same(source)
    A = Matrix.from_coo([0, 1], [1, 2], 5, nrows=size, ncols=size)
    with niello.trace() as trace:
        A[0, 1] += 1
        A[0, 0](binary.plus) << 1
        del A[1, 2]
        assert [A.get(0, 1), A.get(0, 0), A.get(1, 2)] == [6, 1, None]
    assert {launch.solver for launch in trace.launches} == {"elementwise"}


@pytest.mark.parametrize("entries", [2, 40, 900, 1000], ids=["to none", "listed", "bitmap", "full"])
def test_elements_are_deleted_from_a_vector_in_place(entries):
    assert_same(f"""
v = (Vector.from_coo(np.arange({entries}) * 7 % 1000, 1, size=1000).apply(indexunary.rowindex) + 0).new()
before = v.dup()
for index in (7, 1, 0, 7):
    del v[index]
    seen += [v.dup(), v.reduce().new(), (v * before).new()]
v[0] = 5
seen += [v, v.nvals, before]
""")


def test_use_is_a_context_manager_and_keeps_what_it_is_not_told():
    def solvers():
        with niello.trace() as trace:
            Vector.from_dense([1, 2]).reduce().new().wait()
        return [launch.solver for launch in trace.launches]

    compiled = solvers()
    with use(device="reference"):
        interpreted = solvers()
        with use(threads=1):
            assert solvers() == interpreted != compiled
    assert solvers() == compiled
