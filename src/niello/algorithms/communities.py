"""Labels that group the vertices."""

from __future__ import annotations

import numpy as np

from niello.algorithms.arguments import Graph, adjacency, rounds
from niello.graphblas import Matrix, Vector, binary, monoid, select, semiring, unary

_LEVELS_OF_HEAD_START = 8  # Enough to cover most of a small world, and soon over in any other graph.


def connected_components(graph: Graph) -> Vector:
    """Labels each vertex with the lowest vertex of its component. The direction of edges is ignored.

    Labels form trees, which hook on to lower ones next to them and are then flattened, after Shiloach and Vishkin.
    """
    A = adjacency(graph)
    itself = Vector.from_dense(np.arange(A.nrows, dtype=np.int32))
    label = itself.dup()
    if not A.nvals:
        return label.dup(int)
    seed, settled = _head_start(A, itself)
    label(settled.S) << seed
    while True:
        lowest = A.mxv(label, semiring.min_second[label.dtype]).new(mask=~settled.S)
        lowest(~settled.S, binary.min) << label.vxm(A, semiring.min_first[label.dtype])
        lowest(lowest.ewise_mult(label, binary.lt).new().V, replace=True) << lowest
        if not lowest.nvals:
            return label.dup(int)
        # A tree hooks on when its root takes the lowest label that any of its vertices has seen.
        label(binary.min) << lowest.scatter(label, monoid.min)
        while not (grandparent := label.gather(label).new()).isequal(label):
            label = grandparent


def _head_start(A: Matrix, itself: Vector) -> tuple[int, Vector]:
    """The lowest vertex that has an edge, and some vertices that it reaches. It is their label for good."""
    has_edge = A.mxv(itself, semiring.any_pair[bool]).new()
    has_edge(binary.any) << itself.vxm(A, semiring.any_pair[bool])
    seed = itself.dup(mask=has_edge.S).reduce(monoid.min).new().value
    reached, frontier = Vector(bool, A.nrows), Vector(bool, A.nrows)
    frontier[seed] = True
    for _ in range(_LEVELS_OF_HEAD_START):
        reached(frontier.S) << True
        frontier(~reached.S, replace=True) << frontier.vxm(A, semiring.any_pair[bool])
    return seed, reached


def label_propagation(graph: Graph, max_iter: int = 10) -> Vector:
    """Each round, all vertices at once take the commonest label among their neighbours, or the lowest of several.

    A vertex starts with its own number. A neighbour in both directions counts twice, and self-loops do not count.
    The result is defined as that of `max_iter` rounds, since the labels need not settle: a lone pair swaps for ever.
    """
    A = adjacency(graph)
    n = A.nrows
    edges = A.select(select.offdiag).new().apply(unary.one[int]).new()
    neighbours = edges.ewise_add(edges.T, binary.plus).new()
    label = Vector.from_dense(np.arange(n))
    for _ in rounds(max_iter):
        has_label = Matrix.from_csr(np.arange(n + 1), label.to_dense(0), True, ncols=n)
        votes = neighbours.mxm(has_label, semiring.plus_first[int]).new()
        # The least of label - n * votes has the most votes and then the lowest label, which is what is left modulo n.
        score = votes.apply(unary.positionj).new().ewise_mult((votes * n).new(), binary.minus).new()
        best = score.reduce_rowwise(monoid.min).new()
        previous = label.dup()
        label(binary.second) << best % n
        if label.isequal(previous):
            break
    return label
