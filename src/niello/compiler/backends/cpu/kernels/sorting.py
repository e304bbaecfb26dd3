"""Generates a stable bottom-up merge sort. A work item is one row.

The keys and their positions are columns in scratch memory. Each column has two halves, and a pass merges the runs
in one half into runs twice as long in the other. Where only the first few are wanted, those that precede the last of
the best so far are collected, and merged in a batch at a time.
"""

from __future__ import annotations

from collections.abc import Sequence

from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.emit.control import Local, each, repeat, when
from niello.compiler.emit.elements import precedes
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, terms
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.ir.signature import Signature
from niello.ir.terms import Load, Store
from niello.runtime.devices.cpu.target import CpuTarget

_WORK_PER_ELEMENT = 64
_SHORTEST_INTAKE = 4


def generate(signature: Signature, target: CpuTarget) -> Generated:
    root, lowering = signature.outputs[0], Lowering(signature)
    (*outer, length), count = root.inputs[0].shape, root.shape[-1]
    row, column, rank = map(lowering.fresh.one, (dims.product(outer), length, count))
    index = (*dims.unflatten(row, outer), column)
    keys = [Store(key.dtype, f"key{k}", column, lowering(key, index)) for k, key in enumerate(root.inputs)]
    fill = [*keys, Store(INT64, "positions", column, terms.position(column))]
    result = Store(INT64, "out0", row * count + rank, Load(INT64, "sorted", rank))
    width = target.lanes(4)

    with frame.kernel(signature, {store.buffer: (store.dtype, 2 * length) for store in fill}, width) as kernel:
        for item in each(kernel.begin, kernel.end):
            scope = kernel.scope.bind({row: item})
            scope.nest([column], fill, width)
            columns, whole = [kernel.scratch[store.buffer] for store in fill], scope.index(length)
            half = _sort(columns, whole, whole) if count == length else _select(columns, whole, scope.index(count))
            scope.bind(sorted=kernel.scratch["positions"] + half).nest([rank], [result], width)
    items: Dim = row.extent * dims.minimum(count, 1)
    return Generated(kernel.module, "", items, root.inputs[0].size * _WORK_PER_ELEMENT, kernel.scratch_bytes)


def _select(columns: Sequence[Pointer], length: Reg, count: Reg) -> Reg:
    """Leaves the first `count` in order at the front. Of equal keys the earlier wins, so a later one stays out."""
    room, cursor = (count + (count // 2).max(_SHORTEST_INTAKE)).min(length), Local(count)
    _move_back(columns, _sort(columns, count, length), count)
    with repeat() as again:
        held = Local(count)
        with repeat() as goes_on, when((cursor.get() < length) & (held.get() < room)):
            goes_on.set(True)
            with when(precedes([(key[cursor.get()], key[count - 1]) for key in columns[:-1]])):
                for column in columns:
                    column[held.get()] = column[cursor.get()]
                held.set(held.get() + 1)
            cursor.set(cursor.get() + 1)
        with when(held.get() > count):
            again.set(True)
            intake, taken = [column + count for column in columns], held.get() - count
            _move_back(intake, _sort(intake, taken, length), taken)
            _merge(columns, [column + length for column in columns], constant(0), count, held.get())
            _move_back(columns, length, count)
    return constant(0)


def _move_back(columns: Sequence[Pointer], start: Reg, count: Reg) -> None:
    for place in each(0, count):
        for column in columns:
            column[place] = column[start + place]


def _sort(columns: Sequence[Pointer], length: Reg, second_half: Reg) -> Reg:
    """Returns where the half that ends up sorted begins."""
    run, half = Local(1), Local(0)
    with repeat() as again, when(run.get() < length):
        again.set(True)
        source, destination = (
            [column + start for column in columns] for start in (half.get(), second_half - half.get())
        )
        for begin in each(0, length, 2 * run.get()):
            middle = (begin + run.get()).min(length)
            _merge(source, destination, begin, middle, (middle + run.get()).min(length))
        run.set(2 * run.get())
        half.set(second_half - half.get())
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
