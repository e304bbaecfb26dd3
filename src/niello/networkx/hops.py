"""Searches that count edges. They find nodes in the order that NetworkX does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from niello import algorithms
from niello.graphblas import Matrix, Vector, semiring
from niello.ir.dtypes import Array
from niello.networkx.graph import Graph, Node, remembered

__all__ = [
    "all_pairs_shortest_path",
    "all_pairs_shortest_path_length",
    "ancestors",
    "bfs_layers",
    "bidirectional_shortest_path",
    "descendants",
    "descendants_at_distance",
    "has_path",
    "single_source_shortest_path",
    "single_source_shortest_path_length",
    "single_target_shortest_path",
    "single_target_shortest_path_length",
]


def bfs_layers(G: Graph, sources: Any) -> Iterator[list[Node]]:
    first = list({sources} if sources in G else set(sources))
    for source in first:
        _require(G, source)
    yield from _layers(G, first)


def single_source_shortest_path_length(G: Graph, source: Node, cutoff: float | None = None) -> dict[Node, int]:
    if source not in G:
        raise nx.NodeNotFound(f"Source {source} is not in G")
    lengths: dict[Node, int] = {}
    for depth, layer in enumerate(_layers(G, [source])):
        lengths.update(dict.fromkeys(layer, depth))
        if cutoff is not None and not cutoff > depth:
            break
    return lengths


def single_target_shortest_path_length(G: Graph, target: Node, cutoff: float | None = None) -> dict[Node, int]:
    if target not in G:
        raise nx.NodeNotFound(f"Target {target} is not in G")
    return single_source_shortest_path_length(G.reverse(), target, cutoff)


def all_pairs_shortest_path_length(G: Graph, cutoff: float | None = None) -> Iterator[tuple[Node, dict[Node, int]]]:
    return ((node, single_source_shortest_path_length(G, node, cutoff)) for node in G.nodes())


def single_source_shortest_path(G: Graph, source: Node, cutoff: float | None = None) -> dict[Node, list[Node]]:
    if source not in G:
        raise nx.NodeNotFound(f"Source {source} not in G")
    paths = {source: [source]}
    for depth, parents in enumerate(_generations(G, [source])):
        if depth:
            paths.update({node: [*paths[parent], node] for node, parent in parents.items()})
        if cutoff is not None and not cutoff > depth:
            break
    return paths


def single_target_shortest_path(G: Graph, target: Node, cutoff: float | None = None) -> dict[Node, list[Node]]:
    if target not in G:
        raise nx.NodeNotFound(f"Target {target} not in G")
    return {node: path[::-1] for node, path in single_source_shortest_path(G.reverse(), target, cutoff).items()}


def all_pairs_shortest_path(G: Graph, cutoff: float | None = None) -> Iterator[tuple[Node, dict[Node, list[Node]]]]:
    return ((node, single_source_shortest_path(G, node, cutoff)) for node in G.nodes())


def bidirectional_shortest_path(G: Graph, source: Node, target: Node) -> list[Node]:
    """The search with the smaller frontier takes the next step, until they meet."""
    _require_ends(G, source, target)
    searches = _generations(G, [source]), _generations(G.reverse(), [target])
    frontiers = [next(search) for search in searches]
    trees, side = [dict(frontier) for frontier in frontiers], 0
    while (middle := next((node for node in frontiers[side] if node in trees[1 - side]), None)) is None:
        side = int(len(frontiers[0]) > len(frontiers[1]))
        frontiers[side] = next(searches[side], {})
        if not frontiers[side]:
            raise nx.NetworkXNoPath(f"No path between {source} and {target}.")
        trees[side].update(frontiers[side])
    return path_to(middle, trees[0]) + path_to(middle, trees[1])[-2::-1]


def path_to(node: Node, parents: Mapping[Node, Node]) -> list[Node]:
    """From the root of a tree, whose parent is None."""
    path = [node]
    while (node := parents[node]) is not None:
        path.append(node)
    return path[::-1]


def descendants_at_distance(G: Graph, source: Node, distance: int) -> set[Node]:
    _require(G, source)
    return next((set(layer) for depth, layer in enumerate(_layers(G, [source])) if depth == distance), set())


def descendants(G: Graph, source: Node) -> set[Node]:
    _require(G, source, "digraph" if G.is_directed() else "graph")
    return reached_from(G, source) - {source}


def ancestors(G: Graph, source: Node) -> set[Node]:
    return descendants(G.reverse(), source)


def has_path(G: Graph, source: Node, target: Node) -> bool:
    return hops_between(G, source, target) is not None


def hops_between(G: Graph, source: Node, target: Node) -> int | None:
    _require_ends(G, source, target)
    hops: int | None = algorithms.bfs(G.pattern(), G.numbers()[source]).get(G.numbers()[target])
    return hops


def reached_from(G: Graph, source: Node) -> set[Node]:
    reached, _ = algorithms.bfs(G.pattern(), G.numbers()[source]).to_coo()
    return set(G.nodes()[reached])


def _require(G: Graph, node: Node, kind: str = "graph") -> None:
    if node not in G:
        raise nx.NetworkXError(f"The node {node} is not in the {kind}.")


def _require_ends(G: Graph, source: Node, target: Node) -> None:
    for role, node in (("Source", source), ("Target", target)):
        if node not in G:
            raise nx.NodeNotFound(f"{role} {node} is not in G")


def _layers(G: Graph, first: Sequence[Node]) -> Iterator[list[Node]]:
    return (layer.tolist() for layer, _ in _search(G, first))


def _generations(G: Graph, first: Sequence[Node]) -> Iterator[dict[Node, Node]]:
    return (dict(zip(layer, parents)) for layer, parents in _search(G, first))


def _search(G: Graph, first: Sequence[Node]) -> Iterator[tuple[Array, Array]]:
    """Each layer, and its nodes' parents.

    A queue would meet a node by its earliest parent, and then by its place among that parent's neighbours.

    With a parent's rank as the high digit and that place as the low one, this is the least of their sums.
    """
    n, nodes, numbers, places = len(G), G.nodes(), G.numbers(), _places(G)
    layer, seen = np.array([numbers[node] for node in first], np.int64), Vector(bool, n)
    parents = np.full(len(layer), None)
    while len(layer):
        yield nodes[layer], parents
        ranks = Vector.from_coo(layer, np.arange(len(layer)) * n, size=n)
        seen(ranks.S) << True
        found, turns = ranks.vxm(places, semiring.min_plus[int]).new(mask=~seen.S).to_coo()
        order = np.argsort(turns)
        layer, parents = found[order], nodes[layer[turns[order] // n]]


@remembered
def _places(G: Graph) -> Matrix:
    offsets, columns = G.structure()
    return G.matrix(np.arange(len(columns)) - np.repeat(offsets[:-1], np.diff(offsets)))
