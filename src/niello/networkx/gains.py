"""Which calls gain from Niello, even if they must convert their graph. By priority, the rest are left to NetworkX.

Converting reads every edge in Python, so a search that reads each at most once cannot gain. A rule takes a call's
arguments, and must cost little beside that call. Functions that NetworkX builds on these gain through them.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from niello.networkx.graph import Node

Rule = Callable[..., bool]

_FEWEST_NODES = 200
_SAMPLES = 4
# A kernel's call costs about what NetworkX spends on this many edges.
_EDGES_PER_CALL = 2000


def _edges(G: Any) -> int:
    return sum(map(len, G._adj.values()))


def _layers(G: Any, source: Node) -> Iterator[set[Node]]:
    seen, layer = {source}, {source}
    while layer:
        yield layer
        layer = set().union(*map(G._adj.__getitem__, layer)) - seen
        seen |= layer


def _whole_graph(calls: int, declines_directed: bool = False) -> Rule:
    """For work on every edge, which takes us about so many calls."""

    def gains(G: Any, nodes: Any = None, weight: Any = None, **_: Any) -> bool:
        if len(G) < _FEWEST_NODES or nodes is not None or callable(weight) or (declines_directed and G.is_directed()):
            return False
        return _edges(G) >= calls * _EDGES_PER_CALL

    return gains


def _cores(G: Any) -> bool:
    """Each core number that occurs takes two calls. NetworkX is quick over the edges of a dense core."""
    if len(G) < _FEWEST_NODES:
        return False
    degrees = sorted(map(len, G._adj.values()), reverse=True)
    cores = min(len(set(degrees)), sum(map(operator.gt, degrees, itertools.count())))
    return max(25, 2 * cores) * _EDGES_PER_CALL <= sum(degrees) <= 48 * len(G)


def _one_search_by_weight(
    G: Any, source: Node = None, target: Node = None, cutoff: Any = None, weight: Any = None, **_: Any
) -> bool:
    """Only one that meets most of a large graph, with many edges for each node, repays the conversion."""
    if len(G) < _EDGES_PER_CALL or target is not None or cutoff is not None or callable(weight) or source not in G:
        return False
    is_view = type(G._adj) is not dict  # It filters the edges in Python each time that they are read.
    return not is_view and _has_near(G, source, len(G) // 2) and _edges(G) >= 12 * len(G)


def _has_near(G: Any, source: Node, count: int) -> bool:
    """Whether more than so many nodes are a few edges away."""
    reached = itertools.accumulate(map(len, itertools.islice(_layers(G, source), 16)))
    return any(total > count for total in reached)


def _typical_search(G: Any) -> tuple[float, float, float]:
    """The nodes and edges that a search meets, and its depth."""
    searches = [list(_layers(G, source)) for source in list(G)[len(G) // (2 * _SAMPLES) :: len(G) // _SAMPLES]]
    degrees = [len(G._adj[node]) for layers in searches for layer in layers for node in layer]
    return len(degrees) / len(searches), sum(degrees) / len(searches), sum(map(len, searches)) / len(searches)


def _all_searches(G: Any, weight: Any = None, distance: Any = None, method: Any = None, **others: Any) -> bool:
    weight = distance if weight is None else weight
    is_partial = any(others.get(name) is not None for name in ("u", "v", "sp", "nbunch", "sources", "cutoff"))
    if len(G) < _FEWEST_NODES or is_partial or callable(weight):
        return False
    nodes, edges, _ = _typical_search(G)
    if weight is None or method == "unweighted":  # NetworkX's search ends once it has met every node.
        return nodes >= max(_FEWEST_NODES, len(G) / 16) and _edges(G) <= len(G) * nodes / 8
    return edges >= max(2 * _EDGES_PER_CALL, _edges(G) / 16)


def _all_searches_by_weight(G: Any, weight: Any = None, **others: Any) -> bool:
    return _all_searches(G, "weight" if weight is None else weight, **others)


def _betweenness(G: Any, k: int | None = None, weight: Any = None, **_: Any) -> bool:
    if len(G) < _FEWEST_NODES or weight is not None or (k is not None and k < 2 * _SAMPLES):
        return False
    _nodes, edges, depth = _typical_search(G)
    return edges >= max(depth * _EDGES_PER_CALL, _edges(G) / 4)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["pagerank", "eigenvector_centrality", "katz_centrality"], _whole_graph(5)),
    **dict.fromkeys(["triangles", "clustering", "average_clustering", "transitivity"], _whole_graph(5)),
    **dict.fromkeys(["louvain_communities", "louvain_partitions"], _whole_graph(2, declines_directed=True)),
    "core_number": _cores,
    "k_truss": _whole_graph(25),
    **dict.fromkeys(["closeness_centrality", "harmonic_centrality", "eccentricity"], _all_searches),
    **dict.fromkeys(["average_shortest_path_length", "wiener_index"], _all_searches),
    **dict.fromkeys(["all_pairs_dijkstra_path_length", "all_pairs_bellman_ford_path_length"], _all_searches_by_weight),
    "single_source_dijkstra_path_length": _one_search_by_weight,
    "single_source_bellman_ford_path_length": _one_search_by_weight,
    "betweenness_centrality": _betweenness,
}
