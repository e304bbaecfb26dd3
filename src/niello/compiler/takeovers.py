"""Lets a result take over the buffer of an input that the graph updates, where it would begin as a copy of it.

A loop that fills in one row of a tensor in each round would otherwise take quadratic time, and so would a decoder that
appends to its cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from niello.ir import dims
from niello.ir.graph import Graph
from niello.ir.primitives import Copy, Input
from niello.runtime.plan import Plan, Stage, Step


def take_over(plan: Plan, graph: Graph) -> Plan:
    # A broken guard or a lack of room starts the whole call again, which needs the caller's inputs as they were.
    earliest = 0 if graph.is_repeated else _first_stage_after_checks(plan)
    for number, spec in enumerate(plan.inputs):
        if spec.name in graph.updates and (copy := _needless_copy(plan, number, earliest)):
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


def _first_stage_after_checks(plan: Plan) -> int:
    known = {name for spec in plan.inputs for extent in spec.shape for name in dims.free(extent)}
    checked = [*(guard.free for guard in plan.guards), *(dims.free(append.length) for append in plan.appends)]
    for number, stage in enumerate(plan.stages):
        if all(names <= known for names in checked):
            return number
        known.update(name for name, _ in stage.measures)
    return len(plan.stages)


def _needless_copy(plan: Plan, source: int, earliest: int) -> Step | None:
    """One after whose first use nothing reads the source. That use must not come before the `earliest` stage."""
    uses, too_early = list(_uses(plan.stages)), list(_uses(plan.stages[:earliest]))
    for step, tensors in uses:
        if step and _is_copy(step) and len(tensors) == 2 and tensors[0] == source:
            others = [touched for other, touched in uses if other is not step]
            first = next((k for k, touched in enumerate(others) if tensors[1] in touched), len(others))
            is_early = any(other is not step and tensors[1] in touched for other, touched in too_early)
            if not is_early and not any(source in touched for touched in others[first:]):
                return step
    return None


def _uses(stages: Sequence[Stage]) -> Iterator[tuple[Step | None, list[int]]]:
    """The tensors that each step or control touches, in the order in which they run."""
    for stage in stages:
        for step in stage.steps:
            yield step, [place.number for place in step.operands if place.kind == "tensor"]
        for control in stage.controls:
            yield None, [*control.operands, *(tensor for _, tensor in control.results)]


def _is_copy(step: Step) -> bool:
    return [type(node.op) for node in step.kernel.signature.nodes] == [Input, Copy]
