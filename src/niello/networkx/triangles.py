"""Triangles and clustering. All come from the walks of three edges that return to their start."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import networkx as nx
import numpy as np

from niello.errors import UnsupportedError
from niello.graphblas import Matrix, binary, monoid, select, semiring
from niello.ir.dtypes import Array
from niello.networkx.graph import Graph, Node, Weights, remembered

__all__ = ["average_clustering", "clustering", "transitivity", "triangles"]


def triangles(G: Graph, nodes: Any = None) -> dict[Node, int] | int:
    if nodes is not None:
        _refuse_multigraph(G)
    chosen = _choose(G, nodes)
    counts = dict(zip(chosen, (_closed_walks(G, chosen, None) // 2).astype(np.int64).tolist()))
    return counts[nodes] if nodes in G else counts


def clustering(G: Graph, nodes: Any = None, weight: Hashable = None) -> Any:
    """With directions this is Fagiolo's coefficient, and with weights Onnela's."""
    _refuse_multigraph(G)
    chosen = _choose(G, nodes)
    walks, possible = _closed_walks(G, chosen, weight).tolist(), _possible_walks(G)[_rows(G, chosen)].tolist()
    shares = {node: closed / most if closed else 0 for node, closed, most in zip(chosen, walks, possible)}
    return shares[nodes] if nodes in G else shares


def average_clustering(G: Graph, nodes: Any = None, weight: Hashable = None, count_zeros: bool = True) -> float:
    shares = [share for share in clustering(G, nodes, weight).values() if share or count_zeros]
    return float(sum(shares) / len(shares))


def transitivity(G: Graph) -> float:
    """With directions, NetworkX counts the edges among each node's successors."""
    _refuse_multigraph(G)
    A = _without_loops(G.pattern())
    closed = A.mxm(A.T, semiring.plus_pair[float]).new(mask=A.S).reduce_scalar(monoid.plus).new().value
    degrees = _row_sums(A)
    return float(closed / (degrees * (degrees - 1)).sum()) if closed else 0


def _refuse_multigraph(G: Graph) -> None:
    if G.is_multigraph():
        raise nx.NetworkXNotImplemented("not implemented for multigraph type")


def _choose(G: Graph, nodes: Any) -> list[Node]:
    return list(G.original.nbunch_iter(nodes))


def _rows(G: Graph, chosen: list[Node]) -> Array:
    return np.fromiter(map(G.numbers().__getitem__, chosen), np.int64, len(chosen))


def _closed_walks(G: Graph, chosen: list[Node], weight: Hashable) -> Array:
    """For each chosen node, its entry of the diagonal of S cubed."""
    S, rows = _symmetric(G if weight is None else G.weights(weight)), _rows(G, chosen)
    first = S if np.array_equal(rows, np.arange(len(G))) else S[rows, :].new()
    second = first.mxm(S.T, semiring.plus_times[float]).new(mask=first.S)
    return _row_sums(second.ewise_mult(first, binary.times).new())


@remembered
def _possible_walks(G: Graph) -> Array:
    """What `_closed_walks` would be without weights if all of a node's neighbours were joined."""
    S = _symmetric(G)
    pairs = _row_sums(S) ** 2 - _row_sums(S.ewise_mult(S, binary.times).new())
    return 2 * pairs if G.is_directed() else pairs


@remembered
def _symmetric(edges: Graph | Weights) -> Matrix:
    """The edges of both directions added, each as the cube root of its share of the largest weight."""
    G = edges if isinstance(edges, Graph) else edges.graph
    weights = np.ones(len(G.structure()[1])) if isinstance(edges, Graph) else edges.array(sum)
    largest = weights.max() if len(weights) else 1
    if not largest:
        raise UnsupportedError("the largest weight must not be zero")
    A = _without_loops(G.matrix(np.cbrt(weights / largest)))
    return A.ewise_add(A.T, binary.plus).new() if G.is_directed() else A


def _without_loops(A: Matrix) -> Matrix:
    return A.select(select.offdiag).new()


def _row_sums(A: Matrix) -> Array:
    return A.reduce_rowwise(monoid.plus[float]).new().to_dense(0)
