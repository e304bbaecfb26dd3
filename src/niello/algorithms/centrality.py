"""How important each vertex is, by the fixed point of a product."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from niello.algorithms.arguments import Graph, Vertices, require_weights, rounds, vertex
from niello.errors import ArgumentError, ConvergenceError, ShapeError
from niello.graphblas import Matrix, Scalar, Vector, agg, binary, dtypes, monoid, repeat, semiring

_FIXED_ROUNDS, _MOST_ROUNDS = 100, 100_000
_ERROR_PER_TOLERANCE = 10  # A change under `tol` says as much by itself, up to a damping of 0.9.
_WIDEST_WEIGHT = 1e20  # A rank over this, or over its reciprocal, is still a normal float32.
_TINY = float(np.finfo(float).tiny)


def pagerank(
    graph: Graph,
    damping: float = 0.85,
    tol: float = 1e-6,
    max_iter: int | None = None,
    personalization: Any = None,
    weighted: bool = False,
) -> Vector:
    """Ranks that add up to 1. A walk starts again at any vertex, or at each by its share of the `personalization`.

    It does so too from a vertex with no way out. It takes each edge equally often, unless it is `weighted`.

    It stops when a round changes the ranks by less than `tol` in total, and they are within ten times that of their
    limit. If `max_iter` rounds do not get there, that is an error. With `tol=0` it just runs that many, by default 100.
    The ranks are float32 if the matrix is, and float64 otherwise.
    """
    vertices = Vertices(graph, weighted)
    if not (0 <= damping <= 1 and tol >= 0):
        raise ArgumentError(f"damping must be from 0 to 1 and tol at least 0, but they are {damping} and {tol}")
    A, most_rounds = vertices.matrix, _rounds(tol, max_iter)
    n, dtype = A.nrows, dtypes.FP32 if A.dtype == dtypes.FP32 else dtypes.FP64
    rank = Vector.from_scalar(1 / max(n, 1), n, dtype)
    if not n:
        return vertices.by_id(rank)
    along_edges = _inflow(A, weighted, "pagerank").parent[dtype]
    preferred = 1 / n if personalization is None else _shares(vertices, personalization).dup(dtype)
    # The part of a vertex's rank that goes along each unit of its edges' weight, and the part that starts again.
    A, outflow = _with_outflow(A, dtype, weighted)
    per_edge = outflow.apply(lambda weight: 1 / weight if weight > 0 else 0.0).apply(binary.times, damping).new(dtype)
    sent, stuck, change = Vector(dtype, n), Scalar(dtype), Scalar.from_value(2.0)
    # Each change is at most `damping` times the one before, which bounds the sum of all those still to come.
    to_come = damping / (1 - damping) if damping < 1 else 1
    small_enough = tol / max(1, to_come / _ERROR_PER_TOLERANCE)

    def send() -> None:
        sent << rank * per_edge
        stuck << rank.ewise_mult(per_edge, lambda own, part: own * (part == 0)).reduce(allow_empty=False)

    def step(_: Scalar) -> Any:
        following = Vector(dtype, n)
        following << (stuck * damping + (1 - damping)) * preferred
        following(binary.plus) << sent.vxm(A, along_edges)
        # A change that shrinks less than it must is rounding, which no further round would end.
        change << change * damping
        change(binary.min) << _distance(following, rank)
        rank << following
        send()
        return change >= small_enough

    send()
    repeat(step, most_rounds)
    if tol and not change.value < small_enough:
        raise ConvergenceError(
            f"pagerank with the damping {damping} did not converge in {most_rounds} rounds; "
            "lower the damping, allow more with max_iter, or pass tol=0 to run a fixed number (--rounds)"
        )
    return vertices.by_id(rank)


def eigenvector_centrality(
    graph: Graph, tol: float = 1e-9, max_iter: int | None = None, weighted: bool = False
) -> Vector:
    """The vector of length 1 in which each vertex has the sum of those that point to it, times the least factor."""
    vertices = Vertices(graph, weighted)
    A, inflow = vertices.matrix, _inflow(vertices.matrix, weighted, "eigenvector_centrality")
    heaviest = A.reduce_scalar(monoid.max[float]).new().get(1.0) or 1.0 if weighted else 1.0

    def advance(score: Vector) -> Any:
        # With each vertex's own score added, those of a bipartite graph do not swing for ever.
        following = score.ewise_add(score.vxm(A, inflow) / heaviest, binary.plus).new()
        return following / _length(following)

    return vertices.by_id(_fixed_point("eigenvector_centrality", advance, A.nrows, tol, max_iter))


def katz_centrality(
    graph: Graph,
    alpha: float = 0.1,
    beta: float = 1.0,
    tol: float = 1e-9,
    max_iter: int | None = None,
    weighted: bool = False,
    normalized: bool = True,
) -> Vector:
    """Each vertex has `beta`, and `alpha` times the sum of those that point to it. If `normalized`, the length is 1."""
    vertices = Vertices(graph, weighted)
    A, inflow = vertices.matrix, _inflow(vertices.matrix, weighted, "katz_centrality")
    if not (0 <= alpha < np.inf and np.isfinite(beta)):
        raise ArgumentError(f"alpha and beta must be finite and alpha at least 0, but they are {alpha} and {beta}")

    def advance(score: Vector) -> Vector:
        following = Vector.from_scalar(float(beta), A.nrows)
        following(binary.plus) << score.vxm(A, inflow) * float(alpha)
        return following

    hint = "alpha must be under the reciprocal of the largest eigenvalue, so lower it (--alpha), or "
    score = _fixed_point("katz_centrality", advance, A.nrows, tol, max_iter, hint)
    return vertices.by_id((score / (score.reduce(agg.hypot).new().value or 1.0)).new() if normalized else score)


def hits(graph: Graph, tol: float = 1e-9, max_iter: int | None = None, weighted: bool = False) -> tuple[Vector, Vector]:
    """Kleinberg's hubs, which point to good authorities, and those. Each adds up to 1 if there is an edge."""
    vertices = Vertices(graph, weighted)
    A, inflow = vertices.matrix, _inflow(vertices.matrix, weighted, "hits")

    def shares(score: Vector, edges: Any) -> Vector:
        following = Vector.from_scalar(0.0, A.nrows)
        following(binary.plus) << score.vxm(edges, inflow)
        total = following.reduce(allow_empty=False)
        return following.apply(lambda own, whole: own / whole if whole > 0 else 0.0, total).new()

    authority = _fixed_point("hits", lambda score: shares(shares(score, A.T), A), A.nrows, tol, max_iter)
    return vertices.by_id(shares(authority, A.T)), vertices.by_id(authority)


def _fixed_point(
    name: str, advance: Callable[[Vector], Any], n: int, tol: float, max_iter: int | None, hint: str = ""
) -> Vector:
    """It stops when a round changes the scores by less than `tol` of their sum."""
    if not tol >= 0:
        raise ArgumentError(f"tol must be at least 0, not {tol}")
    score, change, most_rounds = Vector.from_scalar(1 / max(n, 1), n), Scalar.from_value(np.inf), _rounds(tol, max_iter)

    def step(_: Scalar) -> Any:
        following = advance(score).dup()
        change << _distance(following, score).ewise_mult(abs(following).reduce(allow_empty=False), _relative)
        score << following
        return change >= tol

    repeat(step, most_rounds if n else 0)
    if np.isnan(change.value):
        raise ConvergenceError(f"{name} did not converge, as the scores outgrew float64; {hint}scale the weights down")
    if n and tol and not change.value < tol:
        raise ConvergenceError(f"{name} did not converge in {most_rounds} rounds; {hint}allow more with max_iter")
    return score


def _relative(change: float, size: float) -> float:
    """Beside a size that has overflowed, any change would pass for none."""
    return change / max(size, _TINY) if size < np.inf else np.nan


def _with_outflow(A: Matrix, dtype: dtypes.DataType, weighted: bool) -> tuple[Matrix, Vector]:
    """The matrix, and the sum of each of its rows. Where one could not be divided by, the rows are scaled first."""
    outflow = Vector.from_scalar(0, A.nrows, dtype)
    outflow(binary.plus) << A.reduce_rowwise(monoid.plus[dtype] if weighted else agg.count)
    if weighted and outflow.apply(_is_extreme).reduce(monoid.lor).value:
        A = A.reduce_rowwise(monoid.max).select(">", 0).ewise_mult(A, binary.rdiv[dtype]).new()
        outflow(binary.second) << A.reduce_rowwise()
    return A, outflow


def _is_extreme(weight: float) -> bool:
    return weight > _WIDEST_WEIGHT or 0 < weight < 1 / _WIDEST_WEIGHT


def _rounds(tol: float, max_iter: int | None) -> int:
    return rounds((_MOST_ROUNDS if tol else _FIXED_ROUNDS) if max_iter is None else max_iter)


def _distance(a: Vector, b: Vector) -> Any:
    return abs(a.ewise_mult(b, binary.minus)).reduce(allow_empty=False)


def _length(vector: Vector) -> Any:
    return vector.inner(vector) ** 0.5


def _inflow(A: Matrix, weighted: bool, name: str) -> Any:
    if weighted:
        require_weights(A, name)
    return (semiring.plus_times if weighted else semiring.plus_first)[float]


def _shares(vertices: Vertices, given: Any) -> Vector:
    """A Vector, an array with a number for each vertex, or a dict of some, as a full vector that adds up to 1."""
    size = vertices.whole.nrows
    if isinstance(given, Mapping):
        given = Vector.from_coo([vertex(vertices.whole, key) for key in given], list(given.values()), float, size=size)
    given = given if isinstance(given, Vector) else Vector.from_dense(given, dtype=float)
    if given.size != size:
        raise ShapeError(f"the personalization has the size {given.size}, but the graph has {size} vertices")
    shares = Vector.from_scalar(0.0, vertices.matrix.nrows)
    shares(binary.plus) << vertices.from_ids(given)
    lowest, total = (shares.reduce(op).new() for op in (monoid.min, monoid.plus))
    if lowest.value < 0 or not 0 < total.value < np.inf:
        raise ArgumentError("the personalization must be finite, not negative, and not all zero")
    shares << shares / total
    return shares
