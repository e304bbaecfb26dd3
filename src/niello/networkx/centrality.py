"""Centralities by degree, by the fixed point of a product, and by the paths through a node."""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import networkx as nx
import numpy as np

from niello import algorithms
from niello.errors import ConvergenceError, UnsupportedError
from niello.graphblas import Matrix, Scalar, Vector, binary, monoid, repeat, semiring
from niello.ir.dtypes import Array
from niello.networkx.graph import Graph, Node, Weights, remembered

__all__ = [
    "betweenness_centrality",
    "degree_centrality",
    "eigenvector_centrality",
    "hits",
    "in_degree_centrality",
    "katz_centrality",
    "out_degree_centrality",
    "pagerank",
]

Shares = Mapping[Node, float] | None

_FINER, _FINEST = 1e-4, 1e-13  # The error of a power method is many times its last change.
_ROUNDS_PER_RESTART = 100  # NetworkX's `max_iter` of hits counts the restarts of Lanczos's method.


def degree_centrality(G: Graph) -> dict[Node, float]:
    """A self-loop counts twice."""
    A = G.weights(None).sums()
    return _per_other_node(G, A.reduce_rowwise(), A.reduce_columnwise() if G.is_directed() else A.diag())


def in_degree_centrality(G: Graph) -> dict[Node, float]:
    return _per_other_node(G, G.weights(None).sums().reduce_columnwise())


def out_degree_centrality(G: Graph) -> dict[Node, float]:
    return _per_other_node(G, G.weights(None).sums().reduce_rowwise())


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
    """Unlike `algorithms.pagerank`, it takes a start and the shares of sinks, and stops where NetworkX does."""
    if not len(G):
        return {}
    is_plain = weight is None and not G.is_multigraph()
    A, per_weight, is_sink = _transitions(G if is_plain else G.weights(weight))
    if personalization is not None and not sum(personalization.get(node, 0) for node in G.nodes()):
        raise ZeroDivisionError("the personalization adds up to zero")
    preferred = _distribution(G, personalization)
    restart = Vector.from_dense((1 - alpha) * preferred)
    from_sinks = Vector.from_dense(alpha * (preferred if dangling is None else _distribution(G, dangling)))
    per_edge = Vector.from_dense(alpha * per_weight)

    def advance(previous: Vector) -> Vector:
        rank: Vector = (from_sinks * previous.inner(is_sink).new()).new()
        rank(binary.plus) << restart
        rank(binary.plus) << (previous * per_edge).new().vxm(A, semiring.plus_times[float])
        return rank

    return G.by_node(_converged(advance, _distribution(G, nstart), max_iter, tol))


def eigenvector_centrality(
    G: Graph, max_iter: int = 100, tol: float = 1e-6, nstart: Shares = None, weight: Hashable = None
) -> dict[Node, float]:
    if not len(G):
        raise nx.NetworkXPointlessConcept("cannot compute centrality for the null graph")
    if nstart is not None and not any(nstart.values()):
        raise nx.NetworkXError("initial vector cannot have all zero values")
    A, start = _edges(G, weight or None), np.ones(len(G)) if nstart is None else _for_every_node(G, nstart)

    def advance(previous: Vector) -> Vector:
        score = previous.dup()
        score(binary.plus) << previous.vxm(A, semiring.plus_times[float])
        score << score.apply(lambda own, square: own / square**0.5 if square > 0 else own, score.inner(score))
        return score

    return G.by_node(_converged(advance, start * (1 / float(start.sum())), max_iter, tol))


def katz_centrality(
    G: Graph,
    alpha: float = 0.1,
    beta: Any = 1.0,
    max_iter: int = 1000,
    tol: float = 1e-6,
    nstart: Shares = None,
    normalized: bool = True,
    weight: Hashable = None,
) -> dict[Node, float]:
    if not len(G):
        return {}
    try:
        own = Vector.from_scalar(float(beta), len(G))
    except (TypeError, ValueError):
        if set(beta) != set(G.nodes()):
            raise nx.NetworkXError("beta dictionary must have a value for every node") from None
        own = Vector.from_dense(np.array([beta[node] for node in G.nodes()], np.float64))
    A = _edges(G, weight)

    def advance(previous: Vector) -> Vector:
        score = own.dup()
        score(binary.plus) << previous.vxm(A, semiring.plus_times[float]) * float(alpha)
        return score

    scores = _converged(advance, np.zeros(len(G)) if nstart is None else _for_every_node(G, nstart), max_iter, tol)
    return G.by_node(scores / (np.hypot.reduce(scores, initial=0) or 1) if normalized else scores)


def hits(
    G: Graph, max_iter: int = 100, tol: float = 1e-8, nstart: Shares = None, normalized: bool = True
) -> tuple[dict[Node, float], dict[Node, float]]:
    if not len(G):
        return {}, {}
    if max_iter <= 0:
        raise nx.PowerIterationFailedConvergence(max_iter)
    weights = G.weights("weight").array(sum)
    if nstart is not None or not normalized or not weights.any() or weights.min() < 0:
        raise UnsupportedError("hits needs positive weights, takes no start, and always normalizes")
    try:
        scores = algorithms.hits(G.matrix(weights), max(tol * _FINER, _FINEST), max_iter * _ROUNDS_PER_RESTART, True)
    except ConvergenceError:
        raise nx.PowerIterationFailedConvergence(max_iter) from None
    return G.by_node(scores[0].to_dense(0)), G.by_node(scores[1].to_dense(0))


def betweenness_centrality(
    G: Graph,
    k: int | None = None,
    normalized: bool = True,
    weight: Hashable = None,
    endpoints: bool = False,
    seed: random.Random | Any = random,
) -> dict[Node, float]:
    """NetworkX has made `seed` a generator, and the same one picks the same `k` sources."""
    if weight is not None:
        raise UnsupportedError("betweenness takes no weights")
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


def _per_other_node(G: Graph, *degrees: Any) -> dict[Node, float]:
    if len(G) <= 1:
        return dict.fromkeys(G.nodes(), 1)
    return G.by_node(np.sum([part.dup().to_dense(0) for part in degrees], axis=0) * (1 / (len(G) - 1)))


def _converged(advance: Callable[[Vector], Vector], start: Array, max_iter: int, tol: float) -> Array:
    """NetworkX stops when the mean change of a round is under `tol`."""
    score, change, limit = Vector.from_dense(start), Scalar.from_value(np.inf), float(len(start) * tol)

    def step(_: Scalar) -> Any:
        following = advance(score)
        change << abs(following.ewise_mult(score, binary.minus)).reduce(allow_empty=False)
        score << following
        return change >= limit

    repeat(step, max(max_iter, 0))
    if not change.value < limit:
        raise nx.PowerIterationFailedConvergence(max_iter)
    return score.to_dense(0)


def _edges(G: Graph, weight: Hashable) -> Matrix:
    return G.pattern() if weight is None else G.weights(weight).sums()


def _for_every_node(G: Graph, values: Mapping[Node, float]) -> Array:
    if values.keys() != G.numbers().keys():
        raise UnsupportedError("a start must have a value for each node")
    return np.array([values[node] for node in G.nodes()], np.float64)


@remembered
def _transitions(edges: Graph | Weights) -> tuple[Matrix, Array, Vector]:
    """The weights, the reciprocal of each node's sum of them or else 0, and 1 for each node where it is 0."""
    A = edges.pattern() if isinstance(edges, Graph) else edges.sums()
    sums = A.reduce_rowwise(monoid.plus[float]).new().to_dense(0)
    return A, np.divide(1, sums, out=np.zeros_like(sums), where=sums != 0), Vector.from_dense((sums == 0) * 1.0)


def _distribution(G: Graph, shares: Shares) -> Array:
    values = np.ones(len(G)) if shares is None else np.array([shares.get(node, 0) for node in G.nodes()], np.float64)
    return values / values.sum()
