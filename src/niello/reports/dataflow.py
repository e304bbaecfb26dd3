"""A plan as a column of vertices in the order that they run, and the lanes that its edges take beside it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from niello.ir import dims
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import DType
from niello.ir.node import Node
from niello.runtime.plan import Place, Plan, Step


@dataclass(eq=False)
class Vertex:
    kind: Literal["input", "output", "launch", "while", "switch"]
    name: str = ""
    type: str = ""
    operands: list[Operand] = field(default_factory=list)
    launch: int = -1  # Its place among the plan's steps.
    depth: int = 0  # How many branches and loops it is inside.


class Operand(NamedTuple):
    type: str
    source: Vertex | None  # A constant has none.


class Edge(NamedTuple):
    """Between rows. Lane 0 is straight down to the next row, and the edges from one row share one further lane."""

    source: int
    target: int
    lane: int


def vertices_of(plan: Plan, sizes: Mapping[str, int]) -> list[Vertex]:
    """An input comes just before its first reader, and an output just after its writer."""
    known: dict[dims.Atom, Dim] = {dims.Symbol(name): value for name, value in sizes.items()}
    inputs = [Vertex("input", spec.name, _type(spec.dtype, spec.shape, known)) for spec in plan.inputs]
    inner: list[Vertex] = []
    outputs: defaultdict[Vertex | None, list[Vertex]] = defaultdict(list)
    for spec, writer in zip(plan.outputs, _walk(plan, inputs, sizes, itertools.count(), 0, inner)):
        type_ = _type(spec.dtype, spec.shape, known)
        outputs[writer].append(Vertex("output", spec.name, type_, [Operand(type_, writer)]))
    order: list[Vertex] = []
    for vertex in inner:
        order += [*(x.source for x in vertex.operands if x.source), vertex, *outputs[vertex]]
    return list(dict.fromkeys([*order, *inputs, *itertools.chain(*outputs.values())]))


def edges_of(vertices: Sequence[Vertex]) -> list[Edge]:
    rows = {vertex: row for row, vertex in enumerate(vertices)}
    pairs = dict.fromkeys((rows[x.source], rows[vertex]) for vertex in vertices for x in vertex.operands if x.source)
    ends = {source: target for source, target in pairs if target > source + 1}
    lanes: dict[int, int] = {}
    taken: defaultdict[int, set[int]] = defaultdict(set)  # For each lane, the gaps between rows that it passes.
    for source in sorted(ends, key=lambda source: ends[source] - source):  # Short edges go inside long ones.
        gaps = range(source, ends[source])
        lanes[source] = next(lane for lane in itertools.count(1) if taken[lane].isdisjoint(gaps))
        taken[lanes[source]].update(gaps)
    return [Edge(source, target, lanes[source] if target > source + 1 else 0) for source, target in pairs]


def types_of(nodes: Sequence[Node], step: Step, sizes: Mapping[str, int]) -> list[str]:
    """Those of some nodes of the step's signature, in the plan's names for the sizes that are not known."""
    values = (sizes.get(name, dims.size(name)) for name in step.sizes)
    known: dict[dims.Atom, Dim] = dict(zip(map(dims.Symbol, step.kernel.signature.sizes), values))
    return [_type(node.dtype, node.shape, known) for node in nodes]


def _walk(
    plan: Plan,
    inputs: Sequence[Vertex | None],
    sizes: Mapping[str, int],
    numbers: Iterator[int],
    depth: int,
    found: list[Vertex],
) -> list[Vertex | None]:
    """Add the plan's vertices to `found`, and return the writer of each of its outputs."""
    writers = {Place("tensor", number): vertex for number, vertex in enumerate(inputs)}

    def tensor(number: int) -> Vertex | None:
        return writers.get(Place("tensor", number))

    for stage in plan.stages:
        for step in stage.steps:
            signature = step.kernel.signature
            operands = list(map(Operand, types_of(signature.inputs, step, sizes), map(writers.get, step.operands)))
            type_ = ", ".join(types_of(signature.outputs, step, sizes))
            found.append(Vertex("launch", step.kernel.solver, type_, operands, next(numbers), depth))
            writers |= dict.fromkeys(step.operands[len(operands) :], found[-1])
        for control in stage.controls:
            steering, *arguments = map(tensor, control.operands)
            results = [x for body in control.bodies for x in _walk(body, arguments, sizes, numbers, depth + 1, found)]
            found.append(Vertex(control.kind, operands=[Operand("", x) for x in (steering, *results)], depth=depth))
            writers |= {Place("tensor", number): found[-1] for _, number in control.results}
    return [tensor(len(plan.inputs) + number) for number in range(len(plan.outputs))]


def _type(dtype: DType, shape: Shape, known: Mapping[dims.Atom, Dim]) -> str:
    return f"{dtype}{[dims.substitute(dim, known) for dim in shape]}"
