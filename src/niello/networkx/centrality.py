"""PageRank and betweenness."""

from __future__ import annotations

import random
from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx
import numpy as np

from niello import algorithms
from niello.graphblas import Matrix, Vector, binary, monoid, semiring, unary
from niello.ir.dtypes import Array
from niello.networkx.graph import Graph, Node, Weights, remembered

__all__ = ["betweenness_centrality", "pagerank"]

Shares = Mapping[Node, float] | None


def pagerank(
    G: Graph,
    alpha: float = 0.85,
    personalization: Shares = None,
    max_iter: int = 100,
    tol: float = 1e-6,
    nstart: Shares = None,
    weight: Hashable = "weight",
    dangling: Shares = None,
) -> dict[Node, float]:
    """Unlike `algorithms.pagerank`, it takes weights and preferences, and fails if it does not converge."""
    if not (n := len(G)):
        return {}
    is_plain = weight is None and not G.is_multigraph()
    A, per_weight, is_sink = _transitions(G if is_plain else G.weights(weight))
    if personalization is not None and not sum(personalization.get(node, 0) for node in G.nodes()):
        raise ZeroDivisionError("the personalization adds up to zero")
    preferred = _distribution(G, personalization)
    restart = Vector.from_dense((1 - alpha) * preferred)
    from_sinks = Vector.from_dense(alpha * (preferred if dangling is None else _distribution(G, dangling)))
    per_edge, rank = Vector.from_dense(alpha * per_weight), Vector.from_dense(_distribution(G, nstart))
    for _ in range(max_iter):
        previous, rank = rank, (from_sinks * rank.inner(is_sink).new()).new()
        rank(binary.plus) << restart
        rank(binary.plus) << (previous * per_edge).new().vxm(A, semiring.plus_times[float])
        change = rank.ewise_mult(previous, binary.minus).new().apply(unary.abs).new().reduce(monoid.plus).new()
        if change.value < n * tol:
            return G.by_node(rank.to_dense(0))
    raise nx.PowerIterationFailedConvergence(max_iter)


def betweenness_centrality(
    G: Graph,
    k: int | None = None,
    normalized: bool = True,
    weight: None = None,
    endpoints: bool = False,
    seed: random.Random | Any = random,
) -> dict[Node, float]:
    """NetworkX has made `seed` a generator, and the same one picks the same `k` sources."""
    n, A = len(G), G.pattern()
    sources = list(range(n)) if k is None or k == n else seed.sample(range(n), k)
    sums = algorithms.betweenness(A, sources).to_dense(0)
    if endpoints:
        for source in sources:
            reached, _ = algorithms.bfs(A, source).to_coo()
            sums[reached] += 1
            sums[source] += len(reached) - 2
    # Without endpoints, a node is no end of the paths that count for it.
    ends = n if endpoints else n - 1
    if ends < 2:
        return G.by_node(sums)
    per_source = 1 / (ends - 1) if normalized else ends / (1 if G.is_directed() else 2)
    scales = np.full(n, per_source / len(sources))
    if not endpoints:
        scales[sources] = per_source / (len(sources) - 1) if len(sources) > 1 else np.nan
    return G.by_node(sums * scales)


@remembered
def _transitions(edges: Graph | Weights) -> tuple[Matrix, Array, Vector]:
    """The weights, the reciprocal of each node's sum of them or else 0, and 1 for each node where it is 0."""
    A = edges.pattern() if isinstance(edges, Graph) else edges.graph.matrix(edges.array(sum).astype(np.float64))
    sums = A.reduce_rowwise(monoid.plus[float]).new().to_dense(0)
    return A, np.divide(1, sums, out=np.zeros_like(sums), where=sums != 0), Vector.from_dense((sums == 0) * 1.0)


def _distribution(G: Graph, shares: Shares) -> Array:
    values = np.ones(len(G)) if shares is None else np.array([shares.get(node, 0) for node in G.nodes()], np.float64)
    return values / values.sum()
