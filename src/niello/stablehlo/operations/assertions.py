"""The assertions by which an exported JAX function rules out sizes. Each becomes a guard."""

from __future__ import annotations

import re
from typing import Any

from niello.errors import FormatError, ShapeError
from niello.ir import dims, reference, scalar
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import BOOL, INT64
from niello.ir.folding import known_values
from niello.ir.graph import in_order
from niello.ir.guards import Relation
from niello.ir.primitives import Input, Map, Part, Region
from niello.stablehlo.hlo_call import HloCall

_RELATIONS: dict[scalar.ScalarOp, Relation] = {scalar.EQ: "==", scalar.NE: "!=", scalar.LE: "<="}


def assert_shapes(call: HloCall, *operands: Value) -> None:
    """The first operand is the condition. The message refers to the others as {0}, {1} and so on."""
    if not operands or operands[0].dtype != BOOL or any(x.rank for x in operands):
        raise FormatError("a shape assertion takes a bool, and then the scalars that its message shows")
    condition, *shown = operands
    message = str(call.get("error_message", "a shape assertion failed"))
    # Trying the run's own sizes first lets the assertion speak before an operation that relies on it does.
    if _in_this_run(call, condition) is False or not _holds(condition):
        values = {f"{{{k}}}": _in_this_run(call, x) for k, x in enumerate(shown)}
        numbers = {field: str(value) for field, value in values.items() if value is not None}
        raise ShapeError(re.sub(r"\{\d+\}", lambda field: numbers.get(field[0], "?"), message))


def _holds(condition: Value) -> bool:
    """What is more than a comparison of two sizes is computed in a stage of its own."""
    builder, node = condition.builder, condition.node
    if isinstance(node.op, Map) and node.op.function in _RELATIONS:
        left, right = map(known_values, node.inputs)
        if left is not None and right is not None:
            return builder.decide(left.item(), _RELATIONS[node.op.function], right.item())
    return builder.decide(1, "<=", builder.measure(cast(condition, INT64)))


def _in_this_run(call: HloCall, x: Value) -> Any:
    """None unless it follows from sizes that are known."""
    for node in in_order([x.node]):
        is_hinted = all(dims.free(size) <= call.hints.keys() for size in node.symbolic_sizes)
        if isinstance(node.op, Input | Region | Part) or not is_hinted:
            return None
    return reference.evaluate([x.node], {}, call.hints)[0].item()
