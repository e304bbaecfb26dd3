"""Compiles branches and loops. Each body becomes a plan of its own, which runs between two stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from niello.compiler.memory import MemoryPlan
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Result, While
from niello.runtime.plan import Control, Plan


def plan_controls(
    graph: Graph, stages: Mapping[Node, int], stage: int, memory: MemoryPlan, compile_body: Callable[[Graph], Plan]
) -> tuple[Control, ...]:
    """The regions that run after `stage`."""
    controls = []
    for node, region in graph.regions.items():
        if stages[node] != stage:
            continue
        inputs, outputs = region.bodies[0].inputs, list(region.bodies[0].outputs)
        state = {spec.name: outputs[number] for spec, number in zip(inputs, region.successors)}
        is_repeated = graph.is_repeated or isinstance(region, While)
        bodies = tuple(compile_body(replace(body, updates=state, is_repeated=is_repeated)) for body in region.bodies)
        operands = tuple(memory.place(operand).number for operand in node.inputs)
        results = tuple((x.op.number, memory.place(x).number) for x in graph.users[node] if isinstance(x.op, Result))
        controls.append(Control("while" if isinstance(region, While) else "switch", bodies, operands, results))
    return tuple(controls)
