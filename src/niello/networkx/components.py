"""Components, with the direction of edges ignored. NetworkX has already refused the wrong kind of graph."""

from __future__ import annotations

from collections.abc import Iterator

import networkx as nx
import numpy as np

from niello import algorithms
from niello.ir.dtypes import Array
from niello.networkx import hops
from niello.networkx.graph import Graph, Node

__all__ = [
    "connected_components",
    "is_connected",
    "is_weakly_connected",
    "node_connected_component",
    "number_connected_components",
    "number_weakly_connected_components",
    "weakly_connected_components",
]


def connected_components(G: Graph) -> Iterator[set[Node]]:
    """In the order of their first nodes."""
    if len(G):
        labels = _labels(G)
        order = np.argsort(labels, kind="stable")
        yield from map(set, np.split(G.nodes()[order], np.flatnonzero(np.diff(labels[order])) + 1))


def number_connected_components(G: Graph) -> int:
    return int(np.count_nonzero(_labels(G) == np.arange(len(G))))


def is_connected(G: Graph) -> bool:
    if not len(G):
        raise nx.NetworkXPointlessConcept("Connectivity is undefined for the null graph.")
    return number_connected_components(G) == 1


def node_connected_component(G: Graph, n: Node) -> set[Node]:
    return hops.reached_from(G, n)


weakly_connected_components = connected_components
number_weakly_connected_components = number_connected_components
is_weakly_connected = is_connected


def _labels(G: Graph) -> Array:
    return algorithms.connected_components(G.pattern()).to_dense(0)
