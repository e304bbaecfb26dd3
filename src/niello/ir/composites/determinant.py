"""Determinants."""

from __future__ import annotations

from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import control, indexing, shapes
from niello.ir.composites.elementwise import cast, where
from niello.ir.composites.reductions import arg_extreme, reduce
from niello.ir.dtypes import FLOAT64, INT64


def determinant(x: Value) -> Value:
    """Of the last two axes, by Gaussian elimination with partial pivoting. Rows are struck out, not exchanged."""
    builder, (*batch, size, _) = x.builder, x.shape
    rows, columns = x.rank - 2, x.rank - 1
    x = builder.conform(x, (*batch, size, size), f"the matrices of {list(x.shape)} are not square")
    result = builder.broadcast(builder.constant(1, FLOAT64), (*batch, 1, 1))

    def eliminate(state: list[Value]) -> tuple[Value, list[Value]]:
        step, matrix, is_left, product = state
        column = indexing.take(matrix, shapes.reshape(step, [1]), columns)
        chosen, numbers = (
            arg_extreme(where(is_left, abs(column), -1), scalar.MAX, rows),
            builder.iota(column.shape, rows),
        )
        pivot = indexing.gather_elements(column, chosen, rows)
        pivot_row = indexing.gather_elements(matrix, builder.broadcast(chosen, (*batch, 1, size)), rows)
        passed = reduce(cast(is_left & (numbers < chosen), INT64), scalar.ADD, [rows])
        product = product * where((passed & 1).equals(0), pivot, -pivot)
        matrix = matrix - where(pivot.equals(0), 0, column / pivot) * pivot_row
        return step + 1 < builder.sizes(size), [step + 1, matrix, is_left & numbers.differs(chosen), product]

    if not builder.decide(size, "==", 0, likely=False):
        true = builder.constant(True)
        start = [builder.constant(0, INT64), cast(x, FLOAT64), builder.broadcast(true, (*batch, size, 1)), result]
        *_, result = control.while_loop(true, start, eliminate)
    return cast(shapes.reshape(result, batch), x.dtype)
