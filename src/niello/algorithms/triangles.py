"""Triangles, in all and around each vertex."""

from __future__ import annotations

from niello.algorithms.arguments import Graph, Vertices, undirected
from niello.graphblas import Vector, agg, binary, indexunary, monoid, select, semiring, unary

_HUB_FACTOR = 8  # A hub has more than this many times the mean degree.


def triangle_count(graph: Graph) -> int:
    """The number of sets of three vertices that are all joined. Directions, weights and self-loops are ignored."""
    S = undirected(Vertices(graph).matrix)
    if S.longest_row * S.nrows <= _HUB_FACTOR * S.nvals:
        return int(S.triangles().value)
    # Each edge points at the end with more edges, which keeps every row short.
    degree = S.reduce_rowwise(agg.count).new()
    rank = (degree * S.nrows + degree.apply(indexunary.rowindex)).new()
    L = rank.outer(rank, binary.lt).new(mask=S.S).select("==", True).apply(unary.one[bool]).new()
    # For each edge, the vertices that both its ends point to.
    closed = L.mxm(L.T, semiring.plus_pair[int]).new(mask=L.S)
    return int(closed.reduce_scalar(monoid.plus).new().value or 0)


def clustering(graph: Graph) -> Vector:
    """For each vertex, the share of the possible directed edges among its neighbours that exist, or 0 if none can.

    Neighbours in either direction count once. Weights and self-loops are ignored.
    """
    vertices = Vertices(graph)
    A = vertices.matrix
    edges = A.select(select.offdiag).new().apply(unary.one[bool]).new()
    neighbours = edges.ewise_add(edges.T, binary.lor).new()
    closed = neighbours.mxm(edges.T, semiring.plus_pair[float]).new(mask=neighbours.S).reduce_rowwise(monoid.plus).new()
    degree = neighbours.reduce_rowwise(monoid.plus[float]).new()
    possible = (degree * (degree - 1).new()).new()
    coefficient = Vector.from_scalar(0, A.nrows, float)
    coefficient(binary.plus) << closed.ewise_mult(possible, binary.truediv)
    return vertices.by_id(coefficient)
