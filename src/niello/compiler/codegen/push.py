"""Generates a push: the listed rows are scattered into a slab. Its cost follows their entries, whatever the size."""

from __future__ import annotations

from niello.compiler.codegen import frame, segments
from niello.compiler.codegen.control import branches, each, when
from niello.compiler.codegen.frame import Generated
from niello.compiler.codegen.registers import SCALAR
from niello.compiler.codegen.rows import ROWS_AHEAD, Operands, SlabWriter
from niello.compiler.lowering import Lowering
from niello.ir.dtypes import INT64
from niello.ir.primitives import Push
from niello.ir.primitives.traversals import whole
from niello.ir.signature import Signature
from niello.runtime.target import Target


def generate(signature: Signature, target: Target) -> Generated:
    node = whole(signature.outputs[0])
    assert isinstance(node.op, Push)
    monoid = node.op.monoid
    offsets, columns, rows, count, keep, values, allowed = node.inputs[4:]
    with frame.kernel(signature, {}, SCALAR) as kernel:
        operands = Operands(kernel, Lowering(signature))
        slab = SlabWriter(operands, node.inputs, 0)
        used = operands.index(count, 0)
        for position in each(0, used):
            # The rows are scattered, and finding each takes two dependent loads.
            soon, later = (operands.index(rows, (position + k * ROWS_AHEAD).min(used - 1)) for k in (1, 2))
            operands.prefetch(offsets, later)
            for entry in operands.span(offsets, soon):
                operands.prefetch(columns, entry)
            for _, elements in operands.walk(offsets, operands.index(rows, position), columns, keep, values):
                column = next(elements).to(INT64)
                with when(next(elements) & operands.read(allowed, column)):
                    value = next(elements)
                    for is_met_again in branches(slab.present[column]):
                        if not is_met_again:
                            slab.append(column, value)
                        elif not monoid.takes_any:
                            slab.values[column] = segments.call(monoid.combine, slab.values[column], value)
        slab.close()
    return Generated(kernel.module, items=1)
