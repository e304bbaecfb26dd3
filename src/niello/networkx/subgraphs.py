"""Cores, trusses and neighbourhoods. The kernels choose the nodes and edges, and NetworkX copies them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import networkx as nx

from niello import algorithms
from niello.algorithms.cores import peel
from niello.graphblas import binary, semiring, unary
from niello.networkx import hops, weighted
from niello.networkx.graph import Conversion, Graph, Node

__all__ = ["core_number", "ego_graph", "k_core", "k_corona", "k_crust", "k_shell", "k_truss"]

Cores = Mapping[Node, int] | None


def core_number(G: Graph) -> dict[Node, int]:
    """With directions, a degree counts the edges both in and out."""
    _refuse_loops(G)
    A = G.pattern().apply(unary.one[int]).new()
    S = A.ewise_add(A.T, binary.plus).new() if G.is_directed() else A
    return G.by_node(peel(S, semiring.plus_second[int]).to_dense(0))


def k_core(G: Graph, k: int | None = None, core_number: Cores = None) -> Any:
    cores, k = _cores(G, core_number, k)
    return _copy(G, (node for node, core in cores.items() if core >= k))


def k_shell(G: Graph, k: int | None = None, core_number: Cores = None) -> Any:
    cores, k = _cores(G, core_number, k)
    return _copy(G, (node for node, core in cores.items() if core == k))


def k_crust(G: Graph, k: int | None = None, core_number: Cores = None) -> Any:
    cores, last = _cores(G, core_number, k)
    return _copy(G, (node for node, core in cores.items() if (core < last if k is None else core <= k)))


def k_corona(G: Graph, k: int | None, core_number: Cores = None) -> Any:
    cores, k = _cores(G, core_number, k)
    shell = (node for node, core in cores.items() if core == k)
    return _copy(G, (node for node in shell if sum(cores[other] >= k for other in G.original[node]) == k))


def k_truss(G: Graph, k: float) -> Any:
    _refuse_loops(G)
    kept = algorithms.k_truss(G.pattern(), max(math.ceil(k), 0))
    starts, ends, _ = G.pattern().select("triu").new(mask=~kept.S).to_coo(values=False)
    truss = G.original.copy()
    truss.remove_edges_from(zip(G.nodes()[starts], G.nodes()[ends]))
    truss.remove_nodes_from([node for node, neighbours in truss.adjacency() if not neighbours])
    return truss


def ego_graph(
    G: Graph, n: Node, radius: float = 1, center: bool = True, undirected: bool = False, distance: Hashable = None
) -> Any:
    searched = Conversion(G.original.to_undirected()).read() if undirected and G.is_directed() else G
    if distance is None:
        near: Iterable[Node] = hops.single_source_shortest_path_length(searched, n, radius)
    else:
        near = weighted.single_source_dijkstra_path_length(searched, n, radius, distance)
    return _copy(G, (node for node in near if center or node != n))


def _refuse_loops(G: Graph) -> None:
    if G.pattern().diag().nvals:
        raise nx.NetworkXNotImplemented("Input graph has self loops which is not permitted")


def _cores(G: Graph, given: Cores, k: int | None) -> tuple[Mapping[Node, int], int]:
    """The core numbers, and `k` or else the largest."""
    cores = core_number(G) if given is None else given
    return cores, max(cores.values()) if k is None else k


def _copy(G: Graph, nodes: Iterable[Node]) -> Any:
    return G.original.subgraph(nodes).copy()
