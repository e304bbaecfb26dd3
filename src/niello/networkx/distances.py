"""Measures that take the distances between all pairs of nodes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx

from niello.algorithms.geodesics import Arrivals
from niello.errors import UnsupportedError
from niello.networkx import components, weighted
from niello.networkx.graph import Graph, Node

__all__ = [
    "average_shortest_path_length",
    "center",
    "closeness_centrality",
    "diameter",
    "eccentricity",
    "harmonic_centrality",
    "periphery",
    "radius",
    "wiener_index",
]

Eccentricities = Mapping[Node, float] | None


def closeness_centrality(G: Graph, u: Node = None, distance: Hashable = None, wf_improved: bool = True) -> Any:
    def score(count: float, total: float) -> float:
        return count / total * (count / (len(G) - 1) if wf_improved else 1) if total > 0 else 0.0

    if u is not None:
        lengths = weighted.shortest_path_length(G, target=u, weight=distance)
        return score(len(lengths) - 1, sum(lengths.values()))
    paths = _arrivals(G, distance)
    return dict(zip(G.nodes(), map(score, paths.count.to_dense(0).tolist(), paths.total.to_dense(0).tolist())))


def harmonic_centrality(
    G: Graph, nbunch: Any = None, distance: Hashable = None, sources: Any = None
) -> dict[Node, float]:
    if nbunch is None and sources is None:
        return G.by_node(_arrivals(G, distance).nearness.to_dense(0))
    starts = set(G.original.nbunch_iter(sources))
    searches = (
        (u, weighted.shortest_path_length(G, target=u, weight=distance)) for u in G.original.nbunch_iter(nbunch)
    )
    return {u: sum(1 / length for v, length in lengths.items() if length and v in starts) for u, lengths in searches}


def eccentricity(G: Graph, v: Any = None, sp: Any = None, weight: Hashable = None) -> Any:
    if sp is not None:
        raise UnsupportedError("eccentricity finds the lengths itself")
    if v is None and (not len(G) or _is_connected(G)):
        if weight is None:
            return G.by_node(_arrivals(G.reverse(), None).longest.to_dense(0, int))
        # Added up from the other end, floats would round otherwise, and so move the centre and the periphery.
        search = weighted.search_of(G.weights(weight), False)
        return {node: search([number]).reduce("max").value for node, number in G.numbers().items()}
    found = {}
    for node in G.original.nbunch_iter(v):
        if len(lengths := weighted.shortest_path_length(G, node, weight=weight)) < len(G):
            fault = "digraph is not strongly connected" if G.is_directed() else "graph is not connected"
            raise nx.NetworkXError(f"Found infinite path length because the {fault}")
        found[node] = max(lengths.values())
    return found[v] if v in G else found


def diameter(G: Graph, e: Eccentricities = None, usebounds: bool = False, weight: Hashable = None) -> float:
    return _extreme(max, G, e, usebounds, weight)[0]


def periphery(G: Graph, e: Eccentricities = None, usebounds: bool = False, weight: Hashable = None) -> list[Node]:
    return _extreme(max, G, e, usebounds, weight)[1]


def radius(G: Graph, e: Eccentricities = None, usebounds: bool = False, weight: Hashable = None) -> float:
    return _extreme(min, G, e, usebounds, weight)[0]


def center(G: Graph, e: Eccentricities = None, usebounds: bool = False, weight: Hashable = None) -> list[Node]:
    return _extreme(min, G, e, usebounds, weight)[1]


def average_shortest_path_length(G: Graph, weight: Hashable = None, method: str | None = None) -> float:
    if method not in (None, "unweighted", "dijkstra", "bellman-ford", "floyd-warshall", "floyd-warshall-numpy"):
        raise ValueError(f"method not supported: {method}")
    if not _is_connected(G):
        raise nx.NetworkXError(f"Graph is not {'strongly ' * G.is_directed()}connected.")
    return _total(G, None if method == "unweighted" else weight) / (len(G) * (len(G) - 1)) if len(G) > 1 else 0


def wiener_index(G: Graph, weight: Hashable = None) -> float:
    if not _is_connected(G):
        return math.inf
    return _total(G, weight) if G.is_directed() else _total(G, weight) / 2


def _extreme(choose: Any, G: Graph, e: Eccentricities, usebounds: bool, weight: Hashable) -> tuple[float, list[Node]]:
    if usebounds or (e is None and not len(G)):
        raise UnsupportedError("all eccentricities are found, of a graph with nodes, and no bounds are used")
    found = eccentricity(G, weight=weight) if e is None else e
    extreme = choose(found.values())
    return extreme, [node for node, value in found.items() if value == extreme]


def _is_connected(G: Graph) -> bool:
    return components.is_strongly_connected(G) if G.is_directed() else components.is_connected(G)


def _arrivals(G: Graph, weight: Hashable) -> Arrivals:
    return Arrivals(G.pattern() if weight is None else weighted.matrix(G.weights(weight), False), weight is not None)


def _total(G: Graph, weight: Hashable) -> float:
    """Whole weights give a whole number."""
    total = float(_arrivals(G, weight).total.to_dense(0).sum())
    if weight is not None and G.weights(weight).array(min).dtype.kind == "f":
        return total
    if total >= 2**53:
        raise UnsupportedError("the sums of whole weights must fit 53 bits")
    return int(total)
