"""Lets a result take over the buffer of a donated input, where it would begin as a copy of that input.

A loop that fills in one row of a tensor in each round would otherwise take quadratic time, and so would a decoder that
appends to its cache.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from niello.ir.primitives import Copy, Input
from niello.runtime.plan import Plan, Step


def take_over(plan: Plan, donated: Container[str]) -> Plan:
    for number, spec in enumerate(plan.inputs):
        if spec.name in donated and (copy := _needless_copy(plan, number)):
            heir = copy.operands[1].number
            stages = tuple(
                replace(
                    stage,
                    steps=tuple(step for step in stage.steps if step is not copy),
                    writes=tuple(tensor for tensor in stage.writes if tensor != heir),
                )
                for stage in plan.stages
            )
            plan = replace(plan, stages=stages, takeovers=(*plan.takeovers, (number, heir)))
    return plan


def _needless_copy(plan: Plan, source: int) -> Step | None:
    """One after whose first use nothing reads the source."""
    uses = list(_uses(plan))
    for step, tensors in uses:
        if step and _is_copy(step) and len(tensors) == 2 and tensors[0] == source:
            others = [touched for other, touched in uses if other is not step]
            first = next((k for k, touched in enumerate(others) if tensors[1] in touched), len(others))
            if not any(source in touched for touched in others[first:]):
                return step
    return None


def _uses(plan: Plan) -> Iterator[tuple[Step | None, list[int]]]:
    """The tensors that each step or control touches, in the order in which they run."""
    for stage in plan.stages:
        for step in stage.steps:
            yield step, [place.number for place in step.operands if place.kind == "tensor"]
        for control in stage.controls:
            yield None, [*control.operands, *(tensor for _, tensor in control.results)]


def _is_copy(step: Step) -> bool:
    return [type(node.op) for node in step.kernel.signature.nodes] == [Input, Copy]
