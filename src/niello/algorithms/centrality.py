"""How important each vertex is."""

from __future__ import annotations

import math
from collections.abc import Iterable

from niello.algorithms.arguments import Graph, adjacency, rounds, vertex
from niello.errors import ArgumentError, ConvergenceError, UnsupportedError
from niello.graphblas import Matrix, Vector, binary, dtypes, monoid, semiring, unary

_FIXED_ROUNDS, _MOST_ROUNDS = 100, 100_000
_ERROR_PER_TOLERANCE = 10  # A change under `tol` says as much by itself, up to a damping of 0.9.


def pagerank(graph: Graph, damping: float = 0.85, tol: float = 1e-6, max_iter: int | None = None) -> Vector:
    """Ranks that add up to 1. Weights are ignored, and the rank of a vertex with no way out is spread over all.

    It stops when a round changes the ranks by less than `tol` in total, and they are within ten times that of their
    limit. If `max_iter` rounds do not get there, that is an error. With `tol=0` it just runs that many, by default 100.
    The ranks are float32 if the matrix is, and float64 otherwise.
    """
    A = adjacency(graph)
    if not (0 <= damping <= 1 and tol >= 0):
        raise ArgumentError(f"damping must be from 0 to 1 and tol at least 0, but they are {damping} and {tol}")
    steps = rounds((_MOST_ROUNDS if tol else _FIXED_ROUNDS) if max_iter is None else max_iter)
    n, dtype = A.nrows, dtypes.FP32 if A.dtype == dtypes.FP32 else dtypes.FP64
    rank = Vector.from_scalar(1 / max(n, 1), n, dtype)
    if not n:
        return rank
    # The part of a vertex's rank that goes along each of its edges, and the part that goes to every vertex.
    degree = A.mxv(rank, semiring.plus_pair[dtype]).new()
    per_edge = Vector.from_scalar(0, n, dtype)
    per_edge(binary.plus) << degree.apply(binary.truediv[dtype], left=damping)
    per_vertex = Vector.from_scalar(damping / n, n, dtype)
    per_vertex(degree.S) << 0

    sent, spread = (rank * per_edge).new(), rank.inner(per_vertex).new()
    # Each change is at most `damping` times the one before, which bounds the sum of all those still to come.
    to_come = damping / (1 - damping) if damping < 1 else 1
    small_enough, last_change = tol / max(1, to_come / _ERROR_PER_TOLERANCE), 2.0
    for _ in steps:
        previous, rank = rank, Vector(dtype, n)
        rank << (spread + (1 - damping) / n).new(dtype)
        rank(binary.plus) << sent.vxm(A, semiring.plus_first[dtype])
        # Asked for before the look at `change`, the next round's inputs come out of this round's kernel.
        sent, spread = (rank * per_edge).new(), rank.inner(per_vertex).new()
        change = rank.ewise_mult(previous, binary.minus).new().apply(unary.abs).new().reduce(monoid.plus).new()
        del previous
        # A change that shrinks less than it must is rounding, which no further round would end.
        last_change = min(change.value, damping * last_change)
        if last_change < small_enough:
            return rank
    if tol:
        raise ConvergenceError(
            f"pagerank with the damping {damping} did not converge in {len(steps)} rounds; "
            "lower the damping, allow more with max_iter, or pass tol=0 to run a fixed number (--rounds)"
        )
    return rank


def betweenness(graph: Graph, sources: Iterable[int] | None = None) -> Vector:
    """For each vertex, the share of shortest paths that pass through it, summed over ordered pairs of other vertices.

    Only paths from `sources` count, if given. Weights are ignored. This is Brandes's method.
    """
    A = adjacency(graph)
    if not isinstance(sources, Iterable | None):
        raise ArgumentError(f"sources must be a list of vertices, not {sources!r}")
    centrality = Vector.from_scalar(0, A.nrows, float)
    for source in range(A.nrows) if sources is None else [vertex(A, source) for source in sources]:
        levels = _count_paths(A, source)
        dependency = Vector(float, A.nrows)
        while len(levels) > 2:
            paths, earlier_paths = levels.pop(), levels[-1]
            per_path = paths.apply(unary.minv).new()
            per_path(binary.plus) << dependency.ewise_mult(paths, binary.truediv)
            dependency(earlier_paths.S, replace=True) << A.mxv(per_path, semiring.plus_second[float])
            dependency << dependency.ewise_mult(earlier_paths, binary.times)
            centrality(binary.plus) << dependency
    if not math.isfinite(centrality.reduce(monoid.plus).new().value or 0):
        raise UnsupportedError("two vertices have more shortest paths between them than a float64 can count")
    return centrality


def _count_paths(A: Matrix, source: int) -> list[Vector]:
    """For each level of a breadth-first search, the number of shortest paths to each of its vertices."""
    seen, paths = Vector(bool, A.nrows), Vector(float, A.nrows)
    paths[source] = 1
    levels = []
    while paths.nvals:
        levels.append(paths)
        seen(paths.S) << True
        paths = paths.vxm(A, semiring.plus_first[float]).new(mask=~seen.S)
    return levels
