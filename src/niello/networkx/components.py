"""Components. NetworkX has already refused the wrong kind of graph."""

from __future__ import annotations

import graphlib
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
    "is_strongly_connected",
    "is_weakly_connected",
    "node_connected_component",
    "number_connected_components",
    "number_strongly_connected_components",
    "number_weakly_connected_components",
    "strongly_connected_components",
    "weakly_connected_components",
]


def connected_components(G: Graph) -> Iterator[set[Node]]:
    """In the order of their first nodes."""
    yield from G.groups(_labels(G))


def number_connected_components(G: Graph) -> int:
    return int(np.count_nonzero(_labels(G) == np.arange(len(G))))


def is_connected(G: Graph) -> bool:
    return _is_one(number_connected_components(G))


def node_connected_component(G: Graph, n: Node) -> set[Node]:
    return hops.reached_from(G, n)


weakly_connected_components = connected_components
number_weakly_connected_components = number_connected_components
is_weakly_connected = is_connected


def strongly_connected_components(G: Graph) -> Iterator[set[Node]]:
    """As in NetworkX, each comes after all those that it reaches."""
    labels = np.unique(algorithms.strongly_connected_components(G.pattern()).to_dense(0), return_inverse=True)[1]
    groups, (offsets, ends) = G.groups(labels), G.structure()
    order = graphlib.TopologicalSorter[int](dict.fromkeys(range(len(groups)), ()))
    starts, ends = labels.repeat(np.diff(offsets)), labels[ends]
    for start, end in zip(starts[starts != ends].tolist(), ends[starts != ends].tolist()):
        order.add(start, end)
    yield from map(groups.__getitem__, order.static_order())


def number_strongly_connected_components(G: Graph) -> int:
    return len(np.unique(algorithms.strongly_connected_components(G.pattern()).to_dense(0)))


def is_strongly_connected(G: Graph) -> bool:
    return _is_one(number_strongly_connected_components(G))


def _is_one(components: int) -> bool:
    if not components:
        raise nx.NetworkXPointlessConcept("Connectivity is undefined for the null graph.")
    return components == 1


def _labels(G: Graph) -> Array:
    return algorithms.connected_components(G.pattern()).to_dense(0)
