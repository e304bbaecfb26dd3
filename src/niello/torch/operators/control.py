"""Branches and loops: `torch.cond`, `while_loop`, `scan` and `map`.

PyTorch has already turned a scan's `dim` and `reverse` into operators around it, and closures into operands.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.map import map_impl
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.while_loop import while_loop_op

from niello.errors import ShapeError, UnsupportedError
from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites import control, loops, shapes
from niello.ir.dtypes import BOOL
from niello.torch import numbers
from niello.torch.aten_call import AtenCall, Body, Converter, Operand


def cond(call: AtenCall, predicate: Operand, then: Body, otherwise: Body, operands: Sequence[Operand]) -> list[Value]:
    """Where one plan cannot hold both branches, it holds for the one that is taken, under a guard."""
    holds = shapes.reshape(call.value(predicate, BOOL), ())
    if then.shapes == otherwise.shapes:
        with contextlib.suppress(ShapeError):  # These sizes may be meant for one branch alone.
            return control.if_else(holds, lambda: then(operands), lambda: otherwise(operands))
    if call.is_repeated:
        raise UnsupportedError("inside a loop, both branches must give the same shapes")
    return (then if numbers.settled(holds) else otherwise)(operands)


def while_loop(
    call: AtenCall, test: Body, body: Body, carried: Sequence[Operand], others: Sequence[Operand]
) -> list[Value]:
    def goes_on(state: Sequence[Value]) -> Value:
        return call.value(test([*state, *others], is_repeated=True)[0], BOOL)

    def step(state: list[Value]) -> tuple[Value, list[Value]]:
        following = body([*state, *others], is_repeated=True)
        return goes_on(following), following

    initial = [numbers.as_data(call.builder, x) for x in carried]
    return control.while_loop(goes_on(initial), initial, step)


def scan(
    call: AtenCall, body: Body, carried: Sequence[Value], scanned: Sequence[Value], others: Sequence[Operand]
) -> list[Value]:
    builder, length = call.builder, scanned[0].shape[0]
    for x in scanned:
        builder.require(x.shape[0], "==", length, f"the scanned inputs have {length} and {x.shape[0]} steps")

    def advance(state: Sequence[Value], rows: Sequence[Value]) -> loops.Round:
        results = body([*state, *rows, *others], is_repeated=True)
        return loops.Round(results[: len(state)], results[len(state) :])

    with builder.recording(is_trial=True) as recording:
        state = [control.placeholder(builder, x.dtype, x.shape) for x in carried]
        rows = advance(state, [control.placeholder(builder, x.dtype, x.shape[1:]) for x in scanned]).rows
    row_types = [(row.dtype, tuple(map(builder.resolve, row.shape))) for row in rows]
    if any(dims.free(extent) & recording.measures.keys() for _, shape in row_types for extent in shape):
        raise UnsupportedError("the shape of a stacked result may not depend on data inside the loop")
    loop = loops.Loop(
        builder, lambda index, state: advance(state, [loops.row_of(x, index) for x in scanned]), row_types
    )
    return loop.times(length, carried)


def map_(call: AtenCall, body: Body, mapped: Sequence[Value], others: Sequence[Operand]) -> list[Value]:
    return scan(call, body, (), mapped, others)


FUNCTIONS: dict[Any, Converter] = {cond_op: cond, while_loop_op: while_loop, scan_op: scan, map_impl: map_}
