"""Calls, branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from niello.errors import UnsupportedError
from niello.ir.builder import Value
from niello.ir.composites import control
from niello.ir.composites.elementwise import cast
from niello.stablehlo.hlo_call import HloCall, converts
from niello.stablehlo.operations.assertions import assert_shapes
from niello.stablehlo.program import Block


@converts("func.call", "composite")
def call_function(call: HloCall, *operands: Value) -> Sequence[Value]:
    # A composite means what its decomposition does, and the others are hints for a compiler.
    call.disregard("name", "version", "composite_attributes", "no_inline", "arg_attrs", "res_attrs")
    name = call.get("callee", None) or call["decomposition"]
    if name not in call.program.functions:
        raise UnsupportedError(f"the function {name!r} has no body")
    return call.inline(call.program.functions[name], operands)


@converts("optimization_barrier", "sdy.sharding_constraint")
def identity(call: HloCall, *operands: Value) -> Sequence[Value]:
    call.disregard("sharding")
    return operands


@converts("custom_call")
def custom_call(call: HloCall, *operands: Value) -> Sequence[Value]:
    call.disregard("api_version", "has_side_effect", "backend_config")  # They are for calling a native target.
    match call["call_target_name"]:
        case "Sharding":
            return operands
        case "shape_assertion":
            assert_shapes(call, *operands)
            return []
        case target:
            raise UnsupportedError(f"the custom call {target!r} is not supported")


@converts("map")
def map_(call: HloCall, *operands: Value) -> Sequence[Value]:
    call.disregard("dimensions")  # They must be all of them.
    return call.elementwise(call.body, *operands)


@converts("case")
def case(call: HloCall, index: Value) -> Sequence[Value]:
    return control.switch(index, [functools.partial(_run, call, body) for body in call.operation.bodies])


@converts("if")
def if_(call: HloCall, condition: Value) -> Sequence[Value]:
    return control.if_else(condition, *(functools.partial(_run, call, body) for body in call.operation.bodies))


@converts("while")
def while_(call: HloCall, *state: Value) -> Sequence[Value]:
    test, body = call.operation.bodies

    def step(current: list[Value]) -> tuple[Value, Sequence[Value]]:
        following = _run(call, body, current)
        return _run(call, test, following)[0], following

    return control.while_loop(_run(call, test, state)[0], state, step)


def _run(call: HloCall, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
    return [cast(x, declared.dtype) for x, declared in zip(call.inline(block, arguments), block.results)]
