"""Decides where each buffer lives. Those whose lifetimes do not overlap share a slot of the arena."""

from __future__ import annotations

from collections.abc import Sequence

from niello.compiler.fusion.vertical import Group
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import Array
from niello.ir.graph import Graph
from niello.ir.node import Node
from niello.ir.primitives import Constant, Input
from niello.ir.specs import TensorSpec
from niello.runtime.devices.host import aligned, aligned_copy
from niello.runtime.plan import Place

# Where two sizes cannot be compared, this stands in for every free size to tell which is likely the larger.
_TYPICAL_SIZE = 64


class MemoryPlan:
    def __init__(
        self, graph: Graph, groups: Sequence[Group], updates: Sequence[tuple[Node, Node]], stage_count: int
    ) -> None:
        self.constants: list[Array] = []
        self.carried: list[TensorSpec] = []
        self.slots: list[list[Dim]] = [[] for _ in range(stage_count)]
        self._input_numbers = {spec.name: number for number, spec in enumerate(graph.inputs)}
        self._packed = {x.inputs[x.op.packed_operand] for x in graph.nodes if x.op.packed_operand is not None}
        self._first_carried = len(graph.inputs) + len(graph.outputs)
        # A buffer is known by the last node that is written into it.
        self._successors = {base: node for node, base in updates}
        self._places = {
            node: Place("tensor", number) for number, node in enumerate(graph.outputs.values(), len(graph.inputs))
        }
        for node in graph.measures.values():
            self._carry(node)
        for region in graph.regions:
            for node in (*region.inputs, *graph.users[region]):
                if self._buffer(node) not in self._places and not isinstance(node.op, Input):
                    self._carry(self._buffer(node))
        self._assign(groups)

    def place(self, node: Node) -> Place:
        node = self._buffer(node)
        if isinstance(node.op, Input):
            return Place("tensor", self._input_numbers[node.op.name])
        if isinstance(node.op, Constant) and node not in self._places:
            self._places[node] = Place("constant", len(self.constants))
            # Unless the compiler made it, the array may map the model's file, which its owner is free to overwrite.
            self.constants.append((aligned if node in self._packed else aligned_copy)(node.op.array))
        return self._places[node]

    def _buffer(self, node: Node) -> Node:
        while node in self._successors:
            node = self._successors[node]
        return node

    def _carry(self, node: Node) -> None:
        self._places[node] = Place("tensor", self._first_carried + len(self.carried))
        self.carried.append(TensorSpec(node.label, node.dtype, node.shape))

    def _assign(self, groups: Sequence[Group]) -> None:
        last_use = {self._buffer(node): group for group in groups for node in (*group.inputs, *group.outputs)}
        free: list[list[int]] = [[] for _ in self.slots]
        for group in groups:
            for node in map(self._buffer, group.outputs):
                if node in self._places:
                    continue
                if last_use[node].stage != group.stage:
                    self._carry(node)
                else:
                    size = node.size * node.dtype.itemsize
                    self._places[node] = Place("slot", _take_slot(self.slots[group.stage], free[group.stage], size))
            for node in dict.fromkeys(map(self._buffer, (*group.inputs, *group.outputs))):
                place = self._places.get(node)
                if last_use[node] is group and place is not None and place.kind == "slot":
                    free[group.stage].append(place.number)


def _take_slot(slots: list[Dim], free: list[int], size: Dim) -> int:
    """The free slot that fits most closely, grown if need be. Among equals, the latest freed is still in cache."""
    if not free:
        slots.append(size)
        return len(slots) - 1

    def misfit(number: int) -> tuple[bool, int]:
        spare = _typical(slots[number]) - _typical(size)
        return spare < 0, abs(spare)

    chosen = min(reversed(free), key=misfit)
    free.remove(chosen)
    slots[chosen] = dims.maximum(slots[chosen], size)
    return chosen


def _typical(size: Dim) -> int:
    return dims.evaluate(size, dict.fromkeys(dims.free(size), _TYPICAL_SIZE))
