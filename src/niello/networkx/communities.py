"""Louvain's communities."""

from __future__ import annotations

import itertools
import random
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from niello.algorithms.communities import levels, with_both_ends
from niello.errors import UnsupportedError
from niello.graphblas import Matrix, Vector
from niello.ir.dtypes import Array
from niello.networkx.graph import Graph, Node

__all__ = ["louvain_communities", "louvain_partitions"]


def louvain_communities(
    G: Graph,
    weight: Hashable = "weight",
    resolution: float = 1,
    threshold: float = 1e-7,
    max_level: int | None = None,
    seed: random.Random | Any = random,
) -> list[set[Node]]:
    if max_level is not None and max_level <= 0:
        raise ValueError("max_level argument must be a positive integer or None")
    *_, labels = itertools.islice(_labels(_weights(G, weight, resolution), resolution, threshold, seed), max_level)
    return G.groups(labels)


def louvain_partitions(
    G: Graph,
    weight: Hashable = "weight",
    resolution: float = 1,
    threshold: float = 1e-7,
    seed: random.Random | Any = random,
) -> Iterator[list[set[Node]]]:
    return map(G.groups, _labels(_weights(G, weight, resolution), resolution, threshold, seed))


def _weights(G: Graph, weight: Hashable, resolution: float) -> Matrix:
    if G.is_directed() or not 0 <= resolution < np.inf:
        raise UnsupportedError("Louvain's method needs an undirected graph and a resolution of at least 0")
    S = G.weights(weight).sums()
    if S.nvals and (S.reduce_scalar("min").value < 0 or not S.reduce_scalar().value):
        raise UnsupportedError("no weight may be negative, and one must be positive")
    return with_both_ends(S)


def _labels(S: Matrix, resolution: float, threshold: float, seed: random.Random) -> Iterator[Array]:
    """Of each level, until one gains too little. The nodes take their turns in the order that NetworkX would draw."""

    def shuffled(count: int) -> Vector:
        seed.shuffle(order := list(range(count)))
        return Vector.from_dense(np.array(order))

    labels = alone = np.arange(S.nrows)
    for groups, among in levels(S, resolution, shuffled):
        yield (labels := groups[labels])
        if _modularity(among, resolution) - _modularity(S, resolution) <= threshold:
            return
        S = among
    if labels is alone:
        yield alone


def _modularity(among: Matrix, resolution: float) -> float:
    degrees = among.reduce_rowwise().new().to_dense(0)
    return float(among.diag().to_dense(0).sum() / degrees.sum() - resolution * ((degrees / degrees.sum()) ** 2).sum())
