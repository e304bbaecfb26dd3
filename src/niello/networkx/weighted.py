"""Lengths of shortest paths with weights. Dijkstra's and Bellman and Ford's names differ only in what they accept."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from typing import Any

import networkx as nx
import numpy as np

from niello.algorithms.paths import Search, searcher
from niello.errors import ArgumentError, UnsupportedError
from niello.graphblas import Matrix
from niello.ir.dtypes import Array
from niello.networkx import hops
from niello.networkx.graph import Graph, Node, Weights, remembered

__all__ = [
    "all_pairs_bellman_ford_path_length",
    "all_pairs_dijkstra_path_length",
    "bellman_ford_path_length",
    "dijkstra_path_length",
    "multi_source_dijkstra_path_length",
    "shortest_path_length",
    "single_source_bellman_ford_path_length",
    "single_source_dijkstra_path_length",
]

Lengths = dict[Node, float]
# For each method, and None for no weights, the functions for all pairs, for one source and for one pair.
Methods = dict[str | None, tuple[Any, Any, Any]]


def single_source_dijkstra_path_length(
    G: Graph, source: Node, cutoff: float | None = None, weight: Hashable = "weight"
) -> Lengths:
    return multi_source_dijkstra_path_length(G, [source], cutoff, weight)


def multi_source_dijkstra_path_length(
    G: Graph, sources: Collection[Node], cutoff: float | None = None, weight: Hashable = "weight"
) -> Lengths:
    require_sources(G, sources)
    return _lengths(G, search_of(G.weights(weight), False), sources, cutoff)


def single_source_bellman_ford_path_length(G: Graph, source: Node, weight: Hashable = "weight") -> Lengths:
    if source not in G:
        raise nx.NodeNotFound(f"Source {source} not in G")
    return _lengths(G, search_of(G.weights(weight), True), [source])


def all_pairs_dijkstra_path_length(
    G: Graph, cutoff: float | None = None, weight: Hashable = "weight"
) -> Iterator[tuple[Node, Lengths]]:
    search = search_of(G.weights(weight), False)  # Now, while declining still lets NetworkX take over.
    return ((node, _lengths(G, search, [node], cutoff)) for node in G.nodes())


def all_pairs_bellman_ford_path_length(G: Graph, weight: Hashable = "weight") -> Iterator[tuple[Node, Lengths]]:
    search = search_of(G.weights(weight), True)
    return ((node, _lengths(G, search, [node])) for node in G.nodes())


def dijkstra_path_length(G: Graph, source: Node, target: Node, weight: Hashable = "weight") -> float:
    if target not in (lengths := single_source_dijkstra_path_length(G, source, weight=weight)):
        raise nx.NetworkXNoPath(f"Node {target} not reachable from {source}")
    return lengths[target]


def bellman_ford_path_length(G: Graph, source: Node, target: Node, weight: Hashable = "weight") -> float:
    if source == target:  # Even on a negative cycle.
        if source not in G:
            raise nx.NodeNotFound(f"Node {source} not found in graph")
        return 0
    if target not in (lengths := single_source_bellman_ford_path_length(G, source, weight)):
        raise nx.NetworkXNoPath(f"node {target} not reachable from {source}")
    return lengths[target]


def shortest_path_length(
    G: Graph, source: Node = None, target: Node = None, weight: Hashable = None, method: str = "dijkstra"
) -> Any:
    if source is None and target is not None:
        G, source, target = G.reverse(), target, None
    return by_method(_METHODS, G, source, target, weight, method)


def by_method(methods: Methods, G: Graph, source: Node, target: Node, weight: Hashable, method: str) -> Any:
    if method is None or method not in methods:
        raise ValueError(f"method not supported: {method}")
    all_pairs, single_source, one_pair = methods[None if weight is None else method]
    options = {} if weight is None else {"weight": weight}
    if source is None:
        return all_pairs(G, **options)
    return single_source(G, source, **options) if target is None else one_pair(G, source, target, **options)


def _unweighted_path_length(G: Graph, source: Node, target: Node) -> int:
    if (length := hops.hops_between(G, source, target)) is None:
        raise nx.NetworkXNoPath(f"No path between {source} and {target}.")
    return length


_METHODS: Methods = {
    None: (hops.all_pairs_shortest_path_length, hops.single_source_shortest_path_length, _unweighted_path_length),
    "dijkstra": (all_pairs_dijkstra_path_length, single_source_dijkstra_path_length, dijkstra_path_length),
    "bellman-ford": (
        all_pairs_bellman_ford_path_length,
        single_source_bellman_ford_path_length,
        bellman_ford_path_length,
    ),
}


@remembered
def matrix(edges: Weights, allows_negative: bool) -> Matrix:
    G, weights = edges.graph, edges.array(min)
    lowest, highest = weights.min(initial=0).item(), weights.max(initial=0).item()
    if lowest < 0 and not allows_negative:
        raise UnsupportedError("what Dijkstra's method makes of negative weights depends on its order")
    if isinstance(highest, int) and max(highest, -lowest) * len(G) >= 2**62:
        raise UnsupportedError("the sums of whole weights must fit 64 bits")
    return G.matrix(weights)


@remembered
def search_of(edges: Weights, allows_negative: bool) -> Search:
    return searcher(matrix(edges, allows_negative))


def require_sources(G: Graph, sources: Collection[Node]) -> None:
    if not sources:
        raise ValueError("sources must not be empty")
    for source in sources:
        if source not in G:
            raise nx.NodeNotFound(f"Node {source} not found in graph")


def within(G: Graph, search: Search, sources: Collection[Node], cutoff: float | None) -> tuple[Array, Array]:
    """The numbers of the nodes that are reached, and how far they are."""
    try:
        reached, lengths = search(G.numbers()[source] for source in sources).to_coo()
    except ArgumentError:  # The weights are finite, so nothing else is refused.
        raise nx.NetworkXUnbounded("Negative cycle detected.") from None
    return (reached, lengths) if cutoff is None else (reached[~(lengths > cutoff)], lengths[~(lengths > cutoff)])


def _lengths(G: Graph, search: Search, sources: Collection[Node], cutoff: float | None = None) -> Lengths:
    """Nearest first."""
    reached, lengths = within(G, search, sources, cutoff)
    order, starts = np.argsort(lengths, kind="stable"), dict.fromkeys(sources, 0)  # An int, whatever the weights are.
    found: Lengths = dict(starts)
    found.update(zip(G.nodes()[reached[order]], lengths[order].tolist()))
    found.update(starts)
    return found
