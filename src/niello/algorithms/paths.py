"""Distances from one vertex."""

from __future__ import annotations

import numpy as np

from niello.algorithms.arguments import Graph, adjacency, vertex
from niello.errors import ArgumentError
from niello.graphblas import Matrix, Vector, binary, dtypes, monoid, semiring, unary

_FIRST_SEARCH_FOR_CYCLES = 64  # A search costs several rounds over all edges, and most graphs are done by then.


def bfs(graph: Graph, source: int) -> Vector:
    """The fewest edges on a path from `source` to each vertex. Vertices that it cannot reach are absent."""
    A = adjacency(graph)
    level, frontier = Vector(int, A.nrows), Vector(bool, A.nrows)
    frontier[vertex(A, source)] = True
    depth = 0
    while frontier.nvals:
        level(frontier.S) << depth
        frontier(~level.S, replace=True) << frontier.vxm(A, semiring.any_pair[bool])
        depth += 1
    return level


def sssp(graph: Graph, source: int) -> Vector:
    """The least total weight of a path from `source` to each vertex. Vertices that it cannot reach are absent.

    This is Bellman and Ford's method, so weights may be negative, but a negative cycle within reach is an error.
    """
    A = adjacency(graph, is_weighted=True)
    source, dtype = vertex(A, source), _distance_type(A)
    distance = Vector(dtype, A.nrows)
    distance[source] = 0
    frontier = distance.dup()
    next_search = _FIRST_SEARCH_FOR_CYCLES
    for steps in range(A.nrows):
        frontier << frontier.vxm(A, semiring.min_plus[dtype])
        is_no_shorter = frontier.ewise_mult(distance, binary.ge).new()
        frontier(~is_no_shorter.V, replace=True) << frontier
        distance(binary.min) << frontier
        if not frontier.nvals:
            return distance
        if steps == next_search:
            if A.reduce_scalar(monoid.min).new().value >= 0:
                next_search = A.nrows
            elif _shows_negative_cycle(A, distance):
                break
            next_search *= 2
    raise ArgumentError("a negative cycle can be reached from the source, so there are no shortest paths")


def _distance_type(A: Matrix) -> dtypes.DataType:
    """A float type stays. Integers are added up in int64, or in float64 where that might overflow."""
    if A.dtype in (dtypes.FP32, dtypes.FP64):
        if A.apply(unary.isnan).new().reduce_scalar(monoid.lor).new().value:
            raise ArgumentError("an edge has the weight NaN, so there are no shortest paths")
        return A.dtype
    if A.dtype in (dtypes.INT64, dtypes.UINT64):
        heaviest = A.apply(unary.abs[dtypes.FP64]).new().reduce_scalar(monoid.max).new().value or 0
        return dtypes.INT64 if heaviest * A.nrows < 2**62 else dtypes.FP64
    return dtypes.INT64


def _shows_negative_cycle(A: Matrix, distance: Vector) -> bool:
    """Whether following each vertex's best incoming edge backwards leads round a negative cycle.

    Without this, such a cycle would show only after as many rounds as there are vertices.
    """
    n, dtype = A.nrows, distance.dtype
    offers = distance.diag().mxm(A, semiring.min_plus[dtype]).new()
    # Only edges that are at least as good as the present distance count. Other vertices are their own parents.
    best = offers.reduce_columnwise(monoid.min).new()
    best(best.ewise_mult(distance, binary.le).new().V, replace=True) << best
    is_best = offers.mxm(best.diag(), semiring.any_eq[dtype]).new(bool)
    parent = Vector.from_dense(np.arange(n))
    parent(binary.second) << is_best.apply(unary.positioni).new(mask=is_best.V).reduce_columnwise(monoid.min)
    # Around a cycle the distances cancel, so it is negative if one of its edges is strictly better.
    is_better = Vector.from_scalar(False, n)
    is_better(binary.lor) << best.ewise_mult(distance, binary.lt)
    for _ in range(n.bit_length()):
        parent << parent.gather(parent)
    # After n steps or more each walk has reached a cycle, and every vertex of a cycle is the end of one.
    return bool(is_better.gather(parent).new().reduce(monoid.lor).new().value)
