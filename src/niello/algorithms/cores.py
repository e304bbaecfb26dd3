"""The dense parts that are left when the rest is peeled away. Directions, weights and self-loops are ignored."""

from __future__ import annotations

import numbers
from typing import Any

from niello.algorithms.arguments import Graph, Vertices, adjacency, simple
from niello.errors import ArgumentError
from niello.graphblas import Matrix, Scalar, Vector, binary, monoid, repeat, semiring


def core_number(graph: Graph) -> Vector:
    """For each vertex, the largest k such that it is in a subgraph in which all have at least k neighbours."""
    vertices = Vertices(graph)
    return vertices.by_id(peel(simple(vertices.matrix), semiring.plus_pair[int]))


def peel(S: Matrix, count: Any) -> Vector:
    """`count` is the semiring that says how much of a degree each entry of the symmetric matrix is."""
    degree, core = Vector.from_scalar(0, S.nrows), Vector(int, S.nrows)
    degree(binary.plus) << degree.vxm(S, count)
    k, peeled = Scalar(int), Vector(int, S.nrows)

    def step(_: Scalar) -> Vector:
        core(peeled.S) << k
        lost = peeled.vxm(S, count).new(mask=~core.S)
        degree(binary.minus) << lost
        peeled << degree.dup(mask=lost.S).select("<=", k)
        return peeled

    while core.nvals < S.nrows:
        k << degree.dup(mask=~core.S).reduce(monoid.min, allow_empty=False)
        peeled(~core.S, replace=True) << degree.select("<=", k)
        repeat(step)
    return core


def k_truss(graph: Graph, k: int) -> Matrix:
    """The largest set of edges in which each is in at least k - 2 triangles, as a symmetric matrix of how many."""
    if not isinstance(k, numbers.Integral) or k < 0:
        raise ArgumentError(f"k must be a whole number, not {k!r}")
    edges, before = simple(adjacency(graph)), -1
    while edges.nvals != before:
        # A symmetric matrix is its own transpose, so this is its square, by dot products.
        support, before = edges.mxm(edges.T, semiring.plus_pair[int]).new(mask=edges.S), edges.nvals
        if k <= 2:
            support(edges.S, binary.first) << 0
        edges = support.select(">=", min(int(k), 2**62) - 2).new()
    return edges
