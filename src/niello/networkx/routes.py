"""Shortest paths by weight, as lists of nodes."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import networkx as nx
import numpy as np

from niello.networkx import hops, weighted
from niello.networkx.graph import Graph, Node
from niello.networkx.weighted import Lengths

__all__ = [
    "all_pairs_bellman_ford_path",
    "all_pairs_dijkstra",
    "all_pairs_dijkstra_path",
    "bellman_ford_path",
    "dijkstra_path",
    "multi_source_dijkstra",
    "multi_source_dijkstra_path",
    "shortest_path",
    "single_source_bellman_ford",
    "single_source_bellman_ford_path",
    "single_source_dijkstra",
    "single_source_dijkstra_path",
]

Paths = dict[Node, list[Node]]


def multi_source_dijkstra(
    G: Graph, sources: Collection[Node], target: Node = None, cutoff: float | None = None, weight: Hashable = "weight"
) -> Any:
    weighted.require_sources(G, sources)
    return (0, [target]) if target in sources else _Routes(G, weight, False).find(sources, target, cutoff)


def multi_source_dijkstra_path(
    G: Graph, sources: Collection[Node], cutoff: float | None = None, weight: Hashable = "weight"
) -> Any:
    return multi_source_dijkstra(G, sources, None, cutoff, weight)[1]


def single_source_dijkstra(
    G: Graph, source: Node, target: Node = None, cutoff: float | None = None, weight: Hashable = "weight"
) -> Any:
    return multi_source_dijkstra(G, [source], target, cutoff, weight)


def single_source_dijkstra_path(
    G: Graph, source: Node, cutoff: float | None = None, weight: Hashable = "weight"
) -> Any:
    return multi_source_dijkstra_path(G, [source], cutoff, weight)


def dijkstra_path(G: Graph, source: Node, target: Node, weight: Hashable = "weight") -> Any:
    return single_source_dijkstra(G, source, target, weight=weight)[1]


def all_pairs_dijkstra(
    G: Graph, cutoff: float | None = None, weight: Hashable = "weight"
) -> Iterator[tuple[Node, tuple[Lengths, Paths]]]:
    routes = _Routes(G, weight, False)  # Now, while declining still lets NetworkX take over.
    return ((node, routes.find([node], None, cutoff)) for node in G.nodes())


def all_pairs_dijkstra_path(
    G: Graph, cutoff: float | None = None, weight: Hashable = "weight"
) -> Iterator[tuple[Node, Paths]]:
    return ((node, paths) for node, (_, paths) in all_pairs_dijkstra(G, cutoff, weight))


def single_source_bellman_ford(G: Graph, source: Node, target: Node = None, weight: Hashable = "weight") -> Any:
    weighted.require_sources(G, [source])
    return (0, [source]) if source == target else _Routes(G, weight, True).find([source], target)


def single_source_bellman_ford_path(G: Graph, source: Node, weight: Hashable = "weight") -> Any:
    return single_source_bellman_ford(G, source, None, weight)[1]


def bellman_ford_path(G: Graph, source: Node, target: Node, weight: Hashable = "weight") -> Any:
    return single_source_bellman_ford(G, source, target, weight)[1]


def all_pairs_bellman_ford_path(G: Graph, weight: Hashable = "weight") -> Iterator[tuple[Node, Paths]]:
    routes = _Routes(G, weight, True)
    return ((node, routes.find([node])[1]) for node in G.nodes())


def shortest_path(
    G: Graph, source: Node = None, target: Node = None, weight: Hashable = None, method: str = "dijkstra"
) -> Any:
    if source is None and target is not None:
        return {node: path[::-1] for node, path in shortest_path(G.reverse(), target, None, weight, method).items()}
    if weight is not None and method == "dijkstra" and target is not None and target not in G:
        raise nx.NodeNotFound(f"Target {target} is not in G")
    return weighted.by_method(_METHODS, G, source, target, weight, method)


_METHODS: weighted.Methods = {
    None: (hops.all_pairs_shortest_path, hops.single_source_shortest_path, hops.bidirectional_shortest_path),
    "dijkstra": (all_pairs_dijkstra_path, single_source_dijkstra_path, dijkstra_path),
    "bellman-ford": (all_pairs_bellman_ford_path, single_source_bellman_ford_path, bellman_ford_path),
}


class _Routes:
    """The kernels find the lengths. The edges that agree with them are then followed in the order of Dijkstra's heap,
    so that of several shortest paths the one is chosen that NetworkX's would."""

    def __init__(self, G: Graph, weight: Hashable, allows_negative: bool) -> None:
        edges = G.weights(weight)
        self._graph, self._search, self._weights = G, weighted.search_of(edges, allows_negative), edges.array(min)

    def find(self, sources: Collection[Node], target: Node = None, cutoff: float | None = None) -> Any:
        """The length and the path to the target, or without one all lengths and all paths."""
        lengths: Lengths = {}
        parents: dict[Node, Node] = {}
        for node, parent, length in self._settled(sources, cutoff):
            lengths[node], parents[node] = length, parent
            if node == target:
                return length, hops.path_to(node, parents)
        if target is not None:
            raise nx.NetworkXNoPath(f"No path to {target}.")
        paths: Paths = {}
        for node, parent in parents.items():
            paths[node] = [node] if parent is None else [*paths[parent], node]
        return lengths, paths

    def _settled(self, sources: Collection[Node], cutoff: float | None) -> Iterator[tuple[Node, Node, float]]:
        G, (offsets, ends) = self._graph, self._graph.structure()
        reached, found = weighted.within(G, self._search, sources, cutoff)
        length, is_reached = np.zeros(len(G), found.dtype), np.zeros(len(G), bool)
        length[reached], is_reached[reached] = found, True
        tight = np.flatnonzero(is_reached[ends] & (length.repeat(np.diff(offsets)) + self._weights == length[ends]))
        starts, onward, lengths, nodes = (
            tight.searchsorted(offsets).tolist(),
            ends[tight].tolist(),
            length.tolist(),
            G.nodes(),
        )
        heap = [(0, turn, G.numbers()[source], None) for turn, source in enumerate(dict.fromkeys(sources))]
        met = {number for _, _, number, _ in heap}
        while heap:
            distance, _, number, parent = heapq.heappop(heap)
            yield nodes[number], parent, distance
            for end in onward[starts[number] : starts[number + 1]]:
                if end not in met:
                    heapq.heappush(heap, (lengths[end], len(met), end, nodes[number]))
                    met.add(end)
        if len(met) < len(reached):  # Rounding has made a cycle shorten the way to its own start.
            raise nx.NetworkXUnbounded("Negative cycle detected.")
