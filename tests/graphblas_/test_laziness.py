"""Statements run when a result is looked at, and fused."""

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

import niello
from niello.cli.demo import rmat
from niello.graphblas import Matrix, Scalar, Vector, binary, io, monoid, semiring, use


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


def test_a_pending_scalar_that_turns_out_empty_gives_no_entries(device):
    v = Vector.from_dense([1, 2, 3])
    assert (v * v.select(">", 5).reduce()).nvals == 0


def test_elements_set_one_by_one_cost_no_launch_each(rng):
    A, v, expected = Matrix(int, 30, 30), Vector(int, 30), np.zeros((30, 30), int)
    with niello.trace() as trace:
        for i, j, value in rng.integers(1, 30, (500, 3)).tolist():
            A[i, j] = v[i] = expected[i, j] = value
            assert A[i, j].value == v[i].value == value
        assert not trace.launches
    A(binary.plus) << A.T
    np.testing.assert_array_equal(A.to_dense(0), expected + expected.T)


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
