"""Compiles branches and loops. Each body becomes a plan of its own, which the host runs between two stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from niello.compiler.memory import MemoryPlan
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Copy, Input, Result, While
from niello.runtime.plan import Control, Place, Plan, Step


def plan_controls(
    graph: Graph, stages: Mapping[Node, int], stage: int, memory: MemoryPlan, compile_body: Callable[[Graph], Plan]
) -> tuple[Control, ...]:
    """The regions that run after `stage`."""
    controls = []
    for node, region in graph.regions.items():
        if stages[node] != stage:
            continue
        bodies = tuple(map(compile_body, region.bodies))
        operands = tuple(memory.place(operand).number for operand in node.inputs)
        results = tuple((x.op.number, memory.place(x).number) for x in graph.users[node] if isinstance(x.op, Result))
        if isinstance(region, While):
            body, in_place = _update_in_place(bodies[0], region.state_count)
            controls.append(Control("while", (body,), operands, results, in_place))
        else:
            controls.append(Control("switch", bodies, operands, results))
    return tuple(controls)


def _update_in_place(body: Plan, state_count: int) -> tuple[Plan, tuple[int, ...]]:
    """Drop each copy from a state to its successor that only serves a scatter. Also gives those states' numbers.

    A loop that fills in one row of a tensor in each round would otherwise take quadratic time.
    """
    stage, in_place = body.stages[-1], []
    if stage.controls:
        return body, ()
    for number in range(state_count):
        old, new = Place("tensor", number), Place("tensor", len(body.inputs) + 1 + number)
        others = [step for step in stage.steps if not (step.operands == (old, new) and _is_copy(step))]
        first_write = next((k for k, step in enumerate(others) if new in step.operands), len(others))
        if len(others) < len(stage.steps) and not any(old in step.operands for step in others[first_write:]):
            stage = replace(stage, steps=tuple(others), writes=tuple(k for k in stage.writes if k != new.number))
            in_place.append(number)
    return replace(body, stages=(*body.stages[:-1], stage)), tuple(in_place)


def _is_copy(step: Step) -> bool:
    return [type(node.op) for node in step.kernel.signature.nodes] == [Input, Copy]
