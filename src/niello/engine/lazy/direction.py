"""Chooses between push and pull for a product, from the entries and edges that its operands have now."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from niello.engine.lazy.memory import HOST
from niello.engine.lazy.values import Lazy, Product


class SwitchPoints(NamedTuple):
    """Estimated costs, relative to pulling along one edge. They do not count threads, since results must not."""

    push_edge: float = 3.0  # It writes at random.
    pull_row: float = 2.0
    share_before_exit: float = 0.1  # Of a row's edges, when its reduction stops at the first term.


class Balance(NamedTuple):
    """A push is the cheaper if its edges and the mask's entries, each at their cost, come to less than `limit`."""

    per_edge: float
    per_masked: float
    limit: float


def is_dense(vector: Lazy, is_sparse: Callable[[Lazy], bool]) -> bool:
    """Whether a pending vector is sure to be better pulled. `is_sparse` is asked about those that it is made from."""
    sources, computed = [vector], []
    for value in sources:
        if len(value.shape) == 1 and value.operation is None:
            computed.append(value)
        elif value.shape and value.operation is not None:
            if not value.operation.keeps_dense:
                return False
            for operand in value.operands:
                if operand not in sources:  # There may be millions of paths to it.
                    sources.append(operand)
    return not any(map(is_sparse, computed))


def pushed_rows(product: Product, matrix: Lazy) -> Lazy | None:
    """The matrix, stored as a push needs it, if it is at hand."""
    pushed: Lazy | None = matrix if product.is_transposed else matrix.store.by_columns
    return pushed


def surely_pushed(costs: SwitchPoints, product: Product, matrix: Lazy) -> float:
    """The most entries that a vector can have and be pushed, whichever they are: a pull looks at every row."""
    if not (pushed := pushed_rows(product, matrix)):
        return 0
    edges = matrix.shape[product.is_transposed] * costs.pull_row / costs.push_edge
    return float(edges / pushed.store.pattern.largest_degree)


def known_mask(product: Product, operands: tuple[Lazy, ...]) -> Lazy | None:
    mask = None if product.mask is None else operands[product.mask]
    return mask if mask is not None and mask.operation is None else None


def balance(costs: SwitchPoints, product: Product, operands: tuple[Lazy, ...]) -> Balance:
    matrix = operands[product.matrix]
    rows, pulled = (
        matrix.shape[product.is_transposed],
        matrix.count * (costs.share_before_exit if product.exits_early else 1),
    )
    if known_mask(product, operands) is None:
        return Balance(costs.push_edge, 0, rows * costs.pull_row + pulled)
    if product.is_complemented:
        return Balance(costs.push_edge, pulled / rows, rows * costs.pull_row + pulled)
    return Balance(costs.push_edge, -pulled / rows, rows * costs.pull_row)


def should_push(
    costs: SwitchPoints,
    product: Product,
    operands: tuple[Lazy, ...],
    count_edges: Callable[[Lazy, Lazy], int] | None = None,
) -> bool:
    """`count_edges` is for a device that keeps the vector. It takes that and the matrix whose rows it would push."""
    matrix, vector = operands[product.matrix], operands[product.vector]
    if vector.count <= surely_pushed(costs, product, matrix):
        return True
    if (pushed := pushed_rows(product, matrix)) and count_edges:
        edges: float = count_edges(vector, pushed)
    elif pushed and vector.store.listed and vector.store.pool.memory is HOST:
        edges = int(pushed.store.pattern.degrees.take(vector.store.indices[: vector.count]).sum())
    else:
        edges = vector.count * matrix.count / vector.shape[0]
    (per_edge, per_masked, limit), mask = balance(costs, product, operands), known_mask(product, operands)
    return edges * per_edge + (mask.count * per_masked if mask else 0) < limit
