"""Generates Louvain's local moves. Each depends on the one before, so they run on one thread."""

from __future__ import annotations

from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit.control import Local, branches, each, repeat, when
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from niello.ir.node import Node
from niello.ir.primitives.networks import LEAST_GAIN, MOST_MOVE_SWEEPS
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


def generate(signature: Signature, target: CpuTarget) -> Generated:
    node = signature.outputs[0]
    _, columns, _, strengths, _, order = node.inputs
    scratch: dict[str, tuple[DType, Dim]] = dict.fromkeys(("totals", "shares"), (FLOAT64, node.size))
    scratch |= {"is_waiting": (BOOL, node.size), "is_met": (BOOL, node.size), "met": (INT32, node.size + 1)}
    with frame.kernel(signature, scratch, SCALAR) as kernel:
        operands, own, size = Operands(kernel, Lowering(signature)), kernel.scratch, kernel.scope.index(node.size)
        for vertex in each(0, size):
            operands.output(0)[vertex], own["totals"][vertex] = vertex, operands.read(strengths, vertex)
            own["shares"][vertex], own["is_waiting"][vertex], own["is_met"][vertex] = 0.0, True, False
        sweeps = Local(0)
        with repeat() as again:
            sweeps.set(sweeps.get() + 1)
            for position in each(0, kernel.scope.index(order.size)):
                vertex = operands.index(order, position)
                for is_valid in branches((vertex >= 0) & (vertex < size)):
                    if not is_valid:
                        frame.report(kernel.head, 0, vertex, size)
                        continue
                    with when(own["is_waiting"][vertex]), when(_move(operands, node, vertex)):
                        again.set(sweeps.get() < MOST_MOVE_SWEEPS)
    return Generated(kernel.module, "", 1, columns.size + node.size, kernel.scratch_bytes)


def _move(operands: Operands, node: Node, vertex: Reg) -> Reg:
    """Returns whether it has moved."""
    offsets, columns, weights, strengths, scale, _ = node.inputs
    names = "totals", "shares", "is_waiting", "is_met", "met"
    (totals, shares, is_waiting, is_met, met), groups = (
        map(operands.kernel.scratch.__getitem__, names),
        operands.output(0),
    )
    span, count = operands.span(offsets, vertex), Local(0)
    is_waiting[vertex] = False
    for entry in each(*span):
        group = groups[column := operands.index(columns, entry)].to(INT64)
        shares[group] += column.equals(vertex).select(constant(0.0, FLOAT64), operands.read(weights, entry))
        met[count.get()] = group
        count.set(count.get() + (~is_met[group]).to(INT64))
        is_met[group] = True
    own, strength = groups[vertex].to(INT64), operands.read(strengths, vertex)
    pull = strength * operands.read(scale, 0)
    best, most = Local(own), Local(shares[own] - pull * (totals[own] - strength) + strength * LEAST_GAIN)
    for position in each(0, count.get()):
        group = met[position].to(INT64)
        gain = shares[group] - pull * totals[group]
        is_better = group.differs(own) & (gain > most.get())
        best.set(is_better.select(group, best.get()))
        most.set(is_better.select(gain, most.get()))
        shares[group], is_met[group] = 0.0, False
    with when(has_moved := best.get().differs(own)):
        groups[vertex] = best.get()
        totals[own] -= strength
        totals[best.get()] += strength
        for entry in each(*span):
            column = operands.index(columns, entry)
            is_waiting[column] |= groups[column].to(INT64).differs(best.get())
    return has_moved
