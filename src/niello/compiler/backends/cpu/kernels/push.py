"""Generates a push: the listed rows are scattered into a slab. Its cost follows their entries, whatever the size."""

from __future__ import annotations

from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.rows import ROWS_AHEAD, Operands, SlabWriter
from niello.compiler.emit import segments, sums
from niello.compiler.emit.control import branches, each, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims
from niello.ir.dtypes import INT32, INT64
from niello.ir.primitives import Push
from niello.ir.primitives.traversals import whole
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


def generate(signature: Signature, target: CpuTarget) -> Generated:
    node = whole(signature.outputs[0])
    assert isinstance(node.op, Push)
    monoid, is_widened = sums.widened(node.op.monoid), sums.may_drift(node.op.monoid)
    offsets, columns, rows, count, keep, values, allowed = node.inputs[4:]
    # Wider sums lie in the order of the listing. Until the end, a column's value in the slab is its place there.
    scratch = {"sums": (monoid.dtype, dims.minimum(allowed.size, columns.size))} if is_widened else {}
    with frame.kernel(signature, scratch, SCALAR) as kernel:
        operands = Operands(kernel, Lowering(signature))
        slab = SlabWriter(operands, node.inputs, 0)
        used = operands.index(count, 0)

        def total_at(column: Reg) -> Pointer:
            if not is_widened:
                return slab.values + column
            return kernel.scratch["sums"] + slab.values[column].bits_as(INT32).to(INT64)

        for position in each(0, used):
            # The rows are scattered, and finding each takes two dependent loads.
            soon, later = (operands.index(rows, (position + k * ROWS_AHEAD).min(used - 1)) for k in (1, 2))
            operands.prefetch(offsets, later)
            for entry in operands.span(offsets, soon):
                operands.prefetch(columns, entry)
            for _, elements in operands.walk(offsets, operands.index(rows, position), columns, keep, values):
                column = next(elements).to(INT64)
                with when(next(elements) & operands.read(allowed, column)):
                    value = next(elements).to(monoid.dtype)
                    for is_met_again in branches(slab.present[column]):
                        if not is_met_again and is_widened:
                            kernel.scratch["sums"][slab.count] = value
                            slab.append(column, slab.count.to(INT32).bits_as(slab.values.dtype))
                        elif not is_met_again:
                            slab.append(column, value)
                        elif not monoid.takes_any:
                            total = total_at(column)
                            total.store(segments.call(monoid.combine, total.load(), value))
        if is_widened:
            for place in each(0, slab.count):
                slab.values[slab.indices[place].to(INT64)] = kernel.scratch["sums"][place].to(slab.values.dtype)
        slab.close()
    return Generated(kernel.module, items=1, work=columns.size)
