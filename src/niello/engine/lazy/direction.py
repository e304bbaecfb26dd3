"""Chooses between push and pull for a product, from the entries and edges that its operands have now."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from niello.engine.lazy.memory import HOST
from niello.engine.lazy.values import Lazy, Product


@dataclass
class SwitchPoints:
    """Estimated costs, relative to pulling along one edge."""

    push_edge: float = 3.0  # It writes at random: on one thread of a CPU, or with a GPU's atomics.
    pull_row: float = 2.0
    share_before_exit: float = 0.1  # Of a row's edges, when its reduction stops at the first term.


switch_points = SwitchPoints()


def is_dense(vector: Lazy) -> bool:
    """Whether a vector, which may still be pending, is sure to be better pulled."""
    sources = [vector]
    for value in sources:
        if len(value.shape) == 1 and value.operation is None:
            if 0 < value.count * 2 < value.shape[0]:
                return False
        elif value.shape and value.operation is not None:
            if not value.operation.keeps_dense:
                return False
            for operand in value.operands:
                if operand not in sources:  # There may be millions of paths to it.
                    sources.append(operand)
    return True


def should_push(
    product: Product, operands: tuple[Lazy, ...], threads: int, count_edges: Callable[[Lazy, Lazy], int] | None = None
) -> bool:
    """`count_edges` is for a device that keeps the vector. It takes that and the matrix whose rows it would push."""
    matrix, vector = operands[product.matrix], operands[product.vector]
    if vector.operation is not None or vector.count == vector.shape[0]:
        return False
    rows, costs = matrix.shape[product.is_transposed], switch_points
    pushed = matrix if product.is_transposed else matrix.store.by_columns
    # Whatever the mask, a pull looks at every row.
    affordable_edges = rows * costs.pull_row / (costs.push_edge * threads)
    if pushed and vector.count * pushed.store.pattern.largest_degree <= affordable_edges:
        return True
    if pushed and count_edges:
        edges = count_edges(vector, pushed)
    elif pushed and vector.store.listed and vector.store.pool.memory is HOST:
        edges = int(pushed.store.pattern.degrees.take(vector.store.indices[: vector.count]).sum())
    else:
        edges = vector.count * matrix.count / vector.shape[0]  # type: ignore[assignment]
    share = costs.share_before_exit if product.exits_early else 1.0
    mask = None if product.mask is None else operands[product.mask]
    if mask is not None and mask.operation is None:
        share *= 1 - mask.count / rows if product.is_complemented else mask.count / rows
    return edges * costs.push_edge * threads < rows * costs.pull_row + matrix.count * share
