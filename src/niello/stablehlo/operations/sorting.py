"""Sorting. The comparator is taken apart into the keys that it orders by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from niello.errors import UnsupportedError
from niello.ir.builder import Value
from niello.ir.composites import sorting
from niello.stablehlo.hlo_call import HloCall, converts
from niello.stablehlo.operations.elementwise import total_order_key
from niello.stablehlo.program import Block, Operation, Tensor


@converts("sort")
def sort(call: HloCall, *operands: Value) -> Sequence[Value]:
    call.disregard("is_stable")  # It always is.
    body, axis = call.body, call.get("dimension", -1) % operands[0].rank
    comparisons = _comparisons(body, body.results[0])
    compared = replace(body, results=tuple(comparison.operands[0] for comparison in comparisons))
    keys = []
    for comparison, key in zip(comparisons, call.elementwise(compared, *(x for x in operands for _ in "ab"))):
        if comparison.attributes.get("compare_type") == "TOTALORDER":
            key = total_order_key(key)
        is_ascending = _is_in_order(body, comparison) == (_direction(comparison) in ("LT", "LE"))
        keys.append(key if is_ascending else sorting.descending(key))
    order = sorting.argsort(keys, axis)
    return [sorting.reorder(x, order, axis) for x in operands]


def _comparisons(body: Block, verdict: Tensor) -> list[Operation]:
    """Those of `a < b or (a == b and ...)`, the most significant first."""
    operation = body.producers.get(verdict)
    if operation and _direction(operation) in ("LT", "GT", "LE", "GE"):
        return [operation]
    for strict, otherwise in _either_way(body, operation, "or"):
        for tie, rest in _either_way(body, body.producers.get(otherwise), "and"):
            if _direction(strict) in ("LT", "GT") and _direction(tie) == "EQ" and {*tie.operands} == {*strict.operands}:
                return [strict, *_comparisons(body, rest)]
    raise _unsupported()


def _either_way(body: Block, operation: Operation | None, name: str) -> list[tuple[Operation, Tensor]]:
    """What produces one operand of a commutative operation, with the other operand."""
    if operation is None or operation.name != name:
        return []
    return [(body.producers[a], b) for a, b in (operation.operands, operation.operands[::-1]) if a in body.producers]


def _direction(operation: Operation) -> str | None:
    return operation.attributes.get("comparison_direction")


def _is_in_order(body: Block, comparison: Operation) -> bool:
    """Whether it compares a key of the first element with that key of the second, and not the other way round."""
    firsts, seconds = ({x: k for k, x in enumerate(body.arguments[side::2])} for side in (0, 1))
    left, right = comparison.operands
    if body.formula(left, firsts) == body.formula(right, seconds):
        return True
    if body.formula(left, seconds) == body.formula(right, firsts):
        return False
    raise _unsupported()


def _unsupported() -> UnsupportedError:
    return UnsupportedError("only a comparator that orders by one key after another is supported")
