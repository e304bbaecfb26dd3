"""Generates a stable bottom-up merge sort. A work item is one row.

The keys and their positions are columns in scratch memory. Each column has two halves, and a pass merges the runs
in one half into runs twice as long in the other.
"""

from __future__ import annotations

from collections.abc import Sequence

from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.emit.control import Local, each, repeat, when
from niello.compiler.emit.elements import precedes
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, terms
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.ir.signature import Signature
from niello.ir.terms import Load, Store
from niello.runtime.devices.cpu.target import CpuTarget

_WORK_PER_ELEMENT = 64


def generate(signature: Signature, target: CpuTarget) -> Generated:
    root, lowering = signature.outputs[0], Lowering(signature)
    *outer, length = root.shape
    row, column = lowering.fresh.one(dims.product(outer)), lowering.fresh.one(length)
    index = (*dims.unflatten(row, outer), column)
    keys = [Store(key.dtype, f"key{k}", column, lowering(key, index)) for k, key in enumerate(root.inputs)]
    fill = [*keys, Store(INT64, "positions", column, terms.position(column))]
    result = Store(INT64, "out0", row * length + column, Load(INT64, "sorted", column))
    width = target.lanes(4)

    with frame.kernel(signature, {store.buffer: (store.dtype, 2 * length) for store in fill}, width) as kernel:
        for item in each(kernel.begin, kernel.end):
            scope = kernel.scope.bind({row: item})
            scope.nest([column], fill, width)
            half = _sort([kernel.scratch[store.buffer] for store in fill], scope.index(length))
            scope.bind(sorted=kernel.scratch["positions"] + half).nest([column], [result], width)
    items: Dim = row.extent * dims.minimum(length, 1)
    return Generated(kernel.module, "", items, root.size * _WORK_PER_ELEMENT, kernel.scratch_bytes)


def _sort(columns: Sequence[Pointer], length: Reg) -> Reg:
    """Returns where the half that ends up sorted begins."""
    run, half = Local(1), Local(0)
    with repeat() as again, when(run.get() < length):
        again.set(True)
        source, destination = ([column + start for column in columns] for start in (half.get(), length - half.get()))
        for begin in each(0, length, 2 * run.get()):
            middle = (begin + run.get()).min(length)
            _merge(source, destination, begin, middle, (middle + run.get()).min(length))
        run.set(2 * run.get())
        half.set(length - half.get())
    return half.get()


def _merge(source: Sequence[Pointer], destination: Sequence[Pointer], begin: Reg, middle: Reg, end: Reg) -> None:
    """It selects and never branches, since the outcome of a comparison cannot be predicted."""
    next_left = Local(begin)
    for place in each(begin, end):
        left = next_left.get()
        right = middle + (place - left)
        # A run that is used up still has its last element read.
        pairs = [(key[right.min(end - 1)], key[left.min(middle - 1)]) for key in source[:-1]]
        takes_right = (right < end) & ((left >= middle) | precedes(pairs))
        taken = takes_right.select(right, left)
        for old, new in zip(source, destination):
            new[place] = old[taken]
        next_left.set(takes_right.select(left, left + 1))
