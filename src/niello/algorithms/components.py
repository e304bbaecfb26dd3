"""Which vertices reach each other."""

from __future__ import annotations

import numpy as np

from niello.algorithms.arguments import Graph, Vertices
from niello.graphblas import Matrix, Scalar, Vector, binary, is_on_the_host, monoid, repeat, select, semiring, unary

_SAMPLED_EDGES = 2  # Of each vertex.
_SAMPLED_VERTICES = 64


def connected_components(graph: Graph) -> Vector:
    """Labels each vertex with the lowest vertex of its component. The direction of edges is ignored.

    After Sutton, Ben-Nun and Barak's Afforest: a few edges of each vertex join most of a giant component, and then its
    vertices can be skipped, since any edge that leaves it is also met from its other end.
    """
    vertices = Vertices(graph)
    A = vertices.matrix
    if not is_on_the_host():
        return vertices.by_id(_hooked(A), are_vertices=True)
    label = A.link(most=_SAMPLED_EDGES).new()
    giant = _commonest(label) if A.nvals and A.has_symmetric_pattern else None
    return vertices.by_id(A.link(label, skip=giant).new(int).wait(), are_vertices=True)


def _commonest(label: Vector) -> int:
    sample = label[:: label.size // _SAMPLED_VERTICES + 1].new().to_dense().tolist()
    return int(max(set(sample), key=sample.count))


def _hooked(A: Matrix) -> Vector:
    """The graph stays on its GPU. Trees of labels hook on to lower ones, after Shiloach and Vishkin."""
    label = Vector.from_dense(np.arange(A.nrows, dtype=np.int32))
    while True:
        lowest = A.mxv(label, semiring.min_second[label.dtype]).new()
        lowest(binary.min) << label.vxm(A, semiring.min_first[label.dtype])
        lowest(lowest.ewise_mult(label, binary.lt).new().V, replace=True) << lowest
        if not lowest.nvals:
            return label.dup(int)
        # A tree hooks on when its root takes the lowest label that any of its vertices has seen.
        label(binary.min) << lowest.scatter(label, monoid.min)
        while not (grandparent := label.gather(label).new()).isequal(label):
            label = grandparent


def strongly_connected_components(graph: Graph) -> Vector:
    """Labels each vertex with the lowest of those that it both reaches and is reached from.

    Each vertex draws a rank, and finds the least before it and the least after it. Where they are one, that names its
    component. Edges between vertices that found others are in no component, so a few rounds leave none.
    """
    vertices = Vertices(graph)
    edges, n = vertices.matrix.select(select.offdiag).new().apply(unary.one[bool]).new(), vertices.matrix.nrows
    rank, found = Vector.from_dense(np.random.default_rng(0).permutation(n)), Vector(int, n)
    while edges.nvals:
        before, after = _least_upstream(edges, rank), _least_upstream(edges.T, rank)
        found((before == after).new().V, binary.first) << before
        kind = (before * n + after).new(mask=~found.S)
        edges = edges.dup(mask=kind.outer(kind, binary.eq).new(mask=edges.S).V)
    found(binary.first) << rank
    lowest = found.apply(unary.positioni).scatter(found, monoid.min)
    return vertices.by_id(lowest.gather(found).new(), are_vertices=True)


def _least_upstream(edges: Matrix, rank: Vector) -> Vector:
    least, frontier = rank.dup(), rank.dup()

    def step(_: Scalar) -> Vector:
        frontier << frontier.relax(edges, least, semiring.min_first[int])
        least(binary.second) << frontier
        return frontier

    repeat(step)
    return least
