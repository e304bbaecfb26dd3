"""Labels that group the vertices."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from niello.algorithms.arguments import Graph, Vertices, require_weights, rounds
from niello.errors import ArgumentError
from niello.graphblas import Matrix, Vector, binary, monoid, select, semiring, unary


def louvain(graph: Graph, resolution: float = 1.0, weighted: bool = False) -> Vector:
    """Communities of a high modularity, each labelled with its lowest vertex. A higher resolution gives smaller ones.

    This is the method of Blondel and others. Directions are ignored, and of two weights the larger counts.
    """
    vertices = Vertices(graph, weighted)
    if not 0 <= resolution < np.inf:
        raise ArgumentError(f"the resolution must be finite and at least 0, not {resolution}")
    if weighted:
        require_weights(vertices.matrix, "louvain")
    A = vertices.matrix.apply(unary.identity[float] if weighted else unary.one[float]).new()
    S = A if not weighted and vertices.matrix.has_symmetric_pattern else A.ewise_add(A.T, binary.max).new()
    community = np.arange(S.nrows)
    for groups, _ in levels(with_both_ends(S), resolution):
        community = groups[community]
    lowest = np.unique(community, return_index=True)[1]
    return vertices.by_id(Vector.from_dense(lowest[community]), are_vertices=True)


def with_both_ends(S: Matrix) -> Matrix:
    """A self-loop has both its ends at its vertex, so it weighs twice."""
    return S.ewise_add(loops.diag(), binary.plus).new() if (loops := S.diag()).nvals else S


def levels(
    S: Matrix, resolution: float, order: Callable[[int], Vector | None] = lambda _: None
) -> Iterator[tuple[np.ndarray, Matrix]]:
    """For each level, the group of each vertex of the one before, from 0, and the weights among those groups."""
    while S.nvals:
        groups = S.local_moves(resolution, order(S.nrows)).new().to_dense()
        number = np.cumsum(np.bincount(groups) > 0) - 1
        if number[-1] + 1 == S.nrows:
            return
        member = Matrix.from_csr(np.arange(S.nrows + 1), number[groups], True)
        S = member.T.mxm(S.mxm(member, semiring.plus_first[float]), semiring.plus_second[float]).new()
        yield number[groups], S


def label_propagation(graph: Graph, max_iter: int = 10) -> Vector:
    """Each round, all vertices at once take the commonest label among their neighbours, or the lowest of several.

    A vertex starts with its own number. A neighbour in both directions counts twice, and self-loops do not count.
    The result is defined as that of `max_iter` rounds, since the labels need not settle: a lone pair swaps for ever.
    """
    vertices = Vertices(graph)
    A, n = vertices.matrix, vertices.matrix.nrows
    edges = A.select(select.offdiag).new().apply(unary.one[int]).new()
    neighbours = edges.ewise_add(edges.T, binary.plus).new()
    label = Vector.from_dense(np.arange(n))
    for _ in range(rounds(max_iter)):
        has_label = Matrix.from_csr(np.arange(n + 1), label.to_dense(0), True, ncols=n)
        votes = neighbours.mxm(has_label, semiring.plus_first[int]).new()
        # The least of label - n * votes has the most votes and then the lowest label, which is what is left modulo n.
        score = votes.apply(unary.positionj).new().ewise_mult((votes * n).new(), binary.minus).new()
        best = score.reduce_rowwise(monoid.min).new()
        previous = label.dup()
        label(binary.second) << best % n
        if label.isequal(previous):
            break
    return vertices.by_id(label, are_vertices=True)
