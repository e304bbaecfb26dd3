"""Generates the two halves of a counting sort: a histogram, and the placing of each position.

The positions are cut into parts, each with counters of its own. Integers add up the same in any order, so the number of
parts may follow the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator

from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.phases import Phases
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg
from niello.compiler.loops import nest
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.ir.node import Node
from niello.ir.signature import Signature
from niello.ir.terms import Load
from niello.runtime.devices.cpu.abi import Team
from niello.runtime.devices.cpu.target import CpuTarget

_COUNT, _COMBINE, _PLACE = 1, 2, 3
_FEWEST_IN_A_PART = 1 << 15
_MOST_COUNTERS = 1 << 23  # Of all the parts, unless one alone has more.
_KEYS_IN_AN_ITEM = 4096


def _most_parts(positions: Dim, keys: Dim) -> Dim:
    """A part must have more positions than counters."""
    return dims.maximum(dims.minimum(positions // dims.maximum(keys, _FEWEST_IN_A_PART), _MOST_COUNTERS // keys), 1)


class _Parts:
    def __init__(self, kernel: Frame, positions: Dim, keys: Dim) -> None:
        self.phases = Phases(kernel)
        self._positions, self._keys, most = map(kernel.scope.index, (positions, keys, _most_parts(positions, keys)))
        self.count = most.min(kernel.team[Team.THREADS])

    def counters(self, part: Reg) -> Pointer:
        return self.phases.shared("counters") + part * self._keys

    def cleared(self, part: Reg) -> Pointer:
        for key in each(0, self._keys):
            self.counters(part)[key] = 0
        return self.counters(part)

    def positions(self, part: Reg) -> Iterator[Reg]:
        return each(part * self._positions // self.count, (part + 1) * self._positions // self.count)

    def fork_over_keys(self) -> None:
        self.phases.fork(_COMBINE, (self._keys + (_KEYS_IN_AN_ITEM - 1)) // _KEYS_IN_AN_ITEM)

    def own_keys(self) -> Iterator[Reg]:
        for item in self.phases.items(_COMBINE):
            yield from each(item * _KEYS_IN_AN_ITEM, ((item + 1) * _KEYS_IN_AN_ITEM).min(self._keys))


def generate_histogram(signature: Signature, target: CpuTarget) -> Generated:
    """The first part adds to the result itself."""
    (root,), lowered = signature.outputs, nest.lower(signature)
    (position,) = lowered.loops
    room = (_most_parts(position.extent, root.size) - 1) * root.size
    with frame.kernel(signature, {"counters": (root.dtype, room)}, SCALAR) as kernel:
        parts, totals = _Parts(kernel, position.extent, root.size), kernel.scope.pointer(Load(root.dtype, "out0", 0))
        with parts.phases.lead():
            parts.phases.fork(_COUNT, parts.count)
            with when(parts.count > 1):
                parts.fork_over_keys()
        for part in parts.phases.items(_COUNT):
            with when(part > 0):
                parts.cleared(part - 1)
            scope = kernel.scope.bind(out0=totals.where(part.equals(0), parts.counters(part - 1)))
            for number in parts.positions(part):
                scope.bind({position: number}).run(lowered.body)
        for key in parts.own_keys():
            for part in each(0, parts.count - 1):
                totals[key] = totals[key] + parts.counters(part)[key]
    return Generated(kernel.module, "", 1, lowered.work, kernel.scratch_bytes)


def generate_order(signature: Signature, node: Node) -> Generated:
    keys, starts = node.inputs
    room = _most_parts(keys.size, starts.size) * starts.size
    with frame.kernel(signature, {"counters": (starts.dtype, room)}, SCALAR) as kernel:
        operands, parts = Operands(kernel, Lowering(signature)), _Parts(kernel, keys.size, starts.size)
        with parts.phases.lead():
            parts.phases.fork(_COUNT, parts.count - 1)  # No part comes after the last.
            parts.fork_over_keys()
            parts.phases.fork(_PLACE, parts.count)
        for part in parts.phases.items(_COUNT):
            counts = parts.cleared(part)
            for position in parts.positions(part):
                key = operands.index(keys, position)
                counts[key] = counts[key] + 1
        for key in parts.own_keys():
            cursor = Local(operands.read(starts, key))
            for part in each(0, parts.count - 1):
                count, parts.counters(part)[key] = parts.counters(part)[key], cursor.get()
                cursor.set(cursor.get() + count)
            parts.counters(parts.count - 1)[key] = cursor.get()
        for part in parts.phases.items(_PLACE):
            cursors = parts.counters(part)
            for position in parts.positions(part):
                key = operands.index(keys, position)
                operands.output(0)[cursors[key].to(INT64)] = position
                cursors[key] = cursors[key] + 1
    return Generated(kernel.module, "", 1, keys.size + starts.size, kernel.scratch_bytes)
