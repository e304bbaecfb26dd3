"""Distances from one vertex."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from niello.algorithms.arguments import Graph, Vertices, adjacency, vertex
from niello.errors import ArgumentError
from niello.graphblas import Matrix, Scalar, Vector, agg, binary, dtypes, monoid, repeat, semiring, unary

Search = Callable[[Iterable[int]], Vector]

_FIRST_SEARCH_FOR_CYCLES = 64  # A search costs several rounds over all edges, and most graphs are done by then.
_WIDTH = 32  # Times the typical weight, over the square of the mean degree.
_MESH_DEGREE, _MESH_SPREAD = 8, 1.25  # The largest degree, by itself and over the mean.
_OUTLIER = 16  # Times the mean weight.


def bfs(graph: Graph, source: int, parents: bool = False) -> Any:
    """The fewest edges on a path from `source` to each vertex. Vertices that it cannot reach are absent.

    With `parents`, it also returns the vertex before each on such a path. The source is its own.
    """
    A = adjacency(graph)
    level, parent, frontier = Vector(int, A.nrows), Vector(int, A.nrows), Vector(int if parents else bool, A.nrows)
    source = vertex(A, source)
    if not parents and A.longest_row <= min(_MESH_DEGREE, _MESH_SPREAD * A.nvals / A.nrows):
        # A mesh has no wide frontier to pull from, and a plain queue is the quickest way to push.
        level[source] = 0
        level = level.closure(A.apply(unary.one[bool]))
        return level.wait()
    frontier[source] = source if parents else True
    onward = semiring.any_secondi[int] if parents else semiring.any_pair[bool]

    def step(depth: Scalar) -> Vector:
        level(frontier.S) << depth
        if parents:
            parent(frontier.S) << frontier
        frontier(~level.S, replace=True) << frontier.vxm(A, onward)
        return frontier

    repeat(step)
    return (level, parent) if parents else level


def sssp(graph: Graph, source: int, parents: bool = False) -> Any:
    """The least total weight of a path from `source` to each vertex. Vertices that it cannot reach are absent.

    This is delta-stepping, or with negative weights Bellman and Ford's method. A negative cycle within reach is an
    error. `parents` is as in `bfs`.
    """
    A = adjacency(graph, is_weighted=True)
    source = vertex(A, source)
    distance = searcher(A)([source])
    return (distance, _parents(A, distance, source)) if parents else distance


def searcher(A: Matrix) -> Search:
    """Gives the distances from the nearest of some sources. The weights are looked over only once."""
    lightest, heaviest, total = (x.value for x in _survey(A))
    if math.isnan(total) and A.apply(unary.isnan).new().reduce_scalar(monoid.lor).new().value:
        raise ArgumentError("an edge has the weight NaN, so there are no shortest paths")
    dtype = _distance_type(A, max(heaviest, -lightest))
    width = _width(A, heaviest, total) if A.nvals and lightest >= 0 else None

    def search(sources: Iterable[int]) -> Vector:
        distance = Vector(dtype, A.nrows)
        for source in sources:
            distance[source] = 0
        if width is not None:
            return distance.closure(A, width).wait()
        _bellman_ford(A, distance)
        return distance

    return search


def _survey(A: Matrix) -> list[Scalar]:
    return [A.reduce_scalar(op, allow_empty=False).new(float) for op in (monoid.min, monoid.max, monoid.plus[float])]


def _vertex_count(A: Matrix) -> int:
    """A bound on those that a path can visit."""
    return min(A.nrows, A.nvals + 1)


def _distance_type(A: Matrix, largest: float) -> dtypes.DataType:
    """A float type stays. Integers are added up in int64, or in float64 where that might overflow."""
    if A.dtype in (dtypes.FP32, dtypes.FP64):
        return A.dtype
    return dtypes.INT64 if not A.nvals or largest * _vertex_count(A) < 2**62 else dtypes.FP64


def _width(A: Matrix, heaviest: float, total: float) -> float:
    """Wider steps take fewer rounds, and relax more vertices too early. A few huge weights must not decide it."""
    typical = total / A.nvals
    while typical and not heaviest / _OUTLIER < typical < math.inf:
        lighter = A.select("<", min(typical, heaviest)).new()
        heaviest, typical = (lighter.reduce_scalar(op).new(float).get(0.0) for op in (monoid.max, agg.mean))
    width = _WIDTH * typical * (_vertex_count(A) / A.nvals) ** 2
    return width if 0 < width < math.inf else 1.0


def _bellman_ford(A: Matrix, distance: Vector) -> None:
    frontier = distance.dup()

    def step(_: Scalar) -> Vector:
        frontier << frontier.relax(A, distance, semiring.min_plus[distance.dtype])
        distance(binary.second) << frontier
        return frontier

    # Floats get some more rounds for their rounding to settle. In those, integers could wrap round on a cycle.
    is_float = distance.dtype in (dtypes.FP32, dtypes.FP64)
    done, most = 0, _vertex_count(A) + _FIRST_SEARCH_FOR_CYCLES * is_float
    while frontier.nvals:
        done += repeat(step, min(max(done, _FIRST_SEARCH_FOR_CYCLES), most - done))
        if frontier.nvals and (done == most or _shows_negative_cycle(Vertices(A, most=2 * A.nvals), distance)):
            raise ArgumentError("a negative cycle can be reached from the source, so there are no shortest paths")
    if is_float and distance.reduce(monoid.min).value == -math.inf:
        raise ArgumentError("a negative cycle or a path adds up to minus infinity, so there are no shortest paths")


def _parents(A: Matrix, distance: Vector, source: int) -> Vector:
    """A search along the edges that lie on shortest paths makes a tree, even where some weigh nothing."""
    offers = distance.ewise_mult(A, binary.plus[distance.dtype]).new()
    excess, allowed = offers.ewise_mult(distance, lambda offer, least: offer - least if offer > least else 0).new(), 0
    parent: Vector
    # Rounding on a cycle that weighs nothing can leave its vertices a little nearer than any edge into it says.
    while (parent := bfs(excess.select("<=", allowed), source, parents=True)[1]).nvals < distance.nvals:
        allowed = 2 * excess.select(">", allowed).reduce_scalar(monoid.min).value
    return parent


def _shows_negative_cycle(vertices: Vertices, distance: Vector) -> bool:
    """Whether following each vertex's best incoming edge backwards leads round a negative cycle.

    Without this, such a cycle would show only after as many rounds as there are vertices.
    """
    A, distance = vertices.matrix, vertices.from_ids(distance)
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
