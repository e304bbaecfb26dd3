"""How many shortest paths pass through each vertex, and how short those to it are."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from niello.algorithms.arguments import Graph, Vertices, require_weights, vertex
from niello.algorithms.paths import searcher
from niello.errors import ArgumentError, UnsupportedError
from niello.graphblas import Matrix, Scalar, Vector, binary, repeat, semiring, unary

_SOURCES_AT_ONCE = 64
_SIZE_OF_COPIES = 2**19  # Vertices and edges in all.
_LEVELS_AS_VECTORS = 16  # A Vector has a place for every vertex. No count of paths can overflow this near.


class Arrivals:
    """For each vertex, over the shortest paths to it from all others: how many, their total, and the longest.

    `nearness` is the sum of the reciprocals of their lengths, but for any that are zero.
    """

    def __init__(self, A: Matrix, weighted: bool) -> None:
        self.count, self.total, self.longest, self.nearness = (Vector.from_scalar(0, A.nrows, float) for _ in range(4))
        if weighted:
            search = searcher(A)
            for source in range(A.nrows):
                distance = search([source]).select("offdiag", -source).new(float)
                self._add(distance.apply(unary.one).new(), distance)
        else:
            for first in range(0, A.nrows, _SOURCES_AT_ONCE):
                self._search(A, np.arange(first, min(first + _SOURCES_AT_ONCE, A.nrows)))

    def _add(self, count: Vector, distance: Vector) -> None:
        self.count(binary.plus) << count
        self.total(binary.plus) << count * distance
        self.longest(binary.max) << distance
        self.nearness(binary.plus) << count.ewise_mult(distance, _ratio)

    def _search(self, A: Matrix, sources: np.ndarray) -> None:
        """The searches run side by side, each in one bit of a word."""
        frontier = Vector.from_coo(sources, np.uint64(1) << np.arange(len(sources), dtype=np.uint64), size=A.nrows)
        seen = Vector.from_scalar(0, A.nrows, np.uint64)
        seen(binary.bor) << frontier

        def step(depth: Scalar) -> Vector:
            arrivals = frontier.relax(A, seen, semiring.bor_first[np.uint64])
            frontier << arrivals.ewise_mult(seen, lambda bits, known: bits & ~known)
            seen(binary.bor) << frontier
            count = frontier.apply(unary.numpy.bitwise_count).new(float)
            self._add(count, count.apply(binary.second, depth + 1).new(float))
            return frontier

        repeat(step)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


def closeness(graph: Graph, weighted: bool = False) -> Vector:
    """The reciprocal of the mean distance to each vertex from those that reach it, times the share of all that do.

    This is Wasserman and Faust's form, as in NetworkX.
    """
    vertices = Vertices(graph, weighted)
    if weighted:
        require_weights(vertices.matrix, "closeness")
    paths = Arrivals(vertices.matrix, weighted)
    share = paths.count / max(vertices.matrix.nrows - 1, 1)
    return vertices.by_id((paths.count.ewise_mult(paths.total, _ratio) * share).new())


def betweenness(graph: Graph, sources: Iterable[int] | None = None) -> Vector:
    """For each vertex, the share of shortest paths that pass through it, summed over ordered pairs of other vertices.

    Only paths from `sources` count, if given. Weights are ignored. This is Brandes's method.
    """
    vertices = Vertices(graph)
    A = vertices.matrix
    if not isinstance(sources, Iterable | None):
        raise ArgumentError(f"sources must be a list of vertices, not {sources!r}")
    n = A.nrows
    starts = range(n) if sources is None else vertices.numbers([vertex(vertices.whole, source) for source in sources])
    # The levels of a small graph are too little work for a call each, so searches run side by side in copies of it.
    copies = max(1, min(len(starts), _SIZE_OF_COPIES // max(n + A.nvals, 1)))
    if copies > 1:
        A = Vector.from_scalar(True, copies).diag().kronecker(A, binary.pair[bool]).new()
    centrality = Vector.from_scalar(0, A.nrows, float)
    for first in range(0, len(starts), copies):
        batch = [start + copy * n for copy, start in enumerate(starts[first : first + copies])]
        _add_dependencies(centrality, A, batch)
    if copies > 1:
        centrality = Matrix.from_dense(centrality.to_dense().reshape(copies, n)).reduce_columnwise().new()
    return vertices.by_id(centrality.wait())


def _add_dependencies(centrality: Vector, A: Matrix, sources: list[int]) -> None:
    dependency = Vector(float, A.nrows)
    for paths, earlier_paths in itertools.pairwise(_levels_from_the_last(A, sources)):
        per_path = paths.apply(unary.minv).new()
        per_path(binary.plus) << dependency.ewise_mult(paths, binary.truediv)
        dependency(earlier_paths.S, replace=True) << A.mxv(per_path, semiring.plus_second[float])
        dependency << dependency.ewise_mult(earlier_paths, binary.times)
        centrality(binary.plus) << dependency


def _levels_from_the_last(A: Matrix, sources: list[int]) -> Iterator[Vector]:
    """For each level of a breadth-first search but the sources', how many shortest paths each of its vertices has."""
    seen, paths = Vector(bool, A.nrows), Vector.from_coo(sources, 1.0, size=A.nrows)
    near: list[Vector] = []
    far: list[tuple[np.ndarray, np.ndarray]] = []
    while True:
        seen(paths.S) << True
        paths = paths.vxm(A, semiring.plus_first[float]).new(mask=~seen.S)
        if not paths.nvals:
            break
        if len(near) < _LEVELS_AS_VECTORS:
            near.append(paths)
        else:
            far.append(paths.to_coo())
    for indices, counts in reversed(far):
        if np.isinf(counts).any():
            raise UnsupportedError("two vertices have more shortest paths between them than a float64 can count")
        yield Vector.from_coo(indices, counts, size=A.nrows)
    yield from reversed(near)
