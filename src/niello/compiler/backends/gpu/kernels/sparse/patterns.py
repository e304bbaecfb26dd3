"""Finds the pattern of a sparse product on the GPU: the lengths of its rows in one kernel, their columns in another.

A row with few terms is one thread's, which merges the rows of the right operand by bisection. The others are queued,
and a workgroup marks the columns of each in a bitmap, a window at a time. So memory does not grow with the terms.
"""

from __future__ import annotations

from mlir.dialects import spirv

from niello.compiler.backends.gpu.kernels.collectives import Team
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader, Shaders
from niello.compiler.backends.gpu.kernels.memory import Buffer
from niello.compiler.backends.gpu.kernels.sparse import teams
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, branches, each, repeat, when
from niello.compiler.emit.elements import Elements
from niello.compiler.emit.registers import Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, scalar
from niello.ir.dtypes import INT32
from niello.ir.primitives import ProductColumns, ProductCounts
from niello.ir.signature import Signature
from niello.runtime.devices.gpu.target import LARGEST_WORD, GpuTarget

_THREADS = 128
_MOST_WORDS = 15  # Of the bitmap, for each thread. An odd number spreads the threads over the banks.
_MOST_FOR_A_THREAD = 64
_NONE = LARGEST_WORD


def generate(signature: Signature, target: GpuTarget) -> Shaders:
    kernel, lowering = Kernel(signature, target), Lowering(signature)
    height = signature.outputs[0].inputs[0].shape[0] - 1
    kernel.temporary("long rows", INT32, height)
    kernel.temporary("long rows length", INT32, 1)
    with kernel.dispatch(1, 1) as shader:
        shader.buffer("long rows length")[0] = 0
    with kernel.over([lowering.fresh.one(height)]) as shader:
        row = _Row(shader, lowering, shader.position)
        for is_long in branches(row.has_many_terms()):
            if is_long:
                teams.enqueue(shader.buffer("long rows"), shader.buffer("long rows length"), shader.position)
            else:
                row.merge()
    with kernel.dispatch(groups := dims.minimum(height, height // 8 + 1024), _THREADS, in_teams=True) as shader:
        for position in each(shader.group, shader.buffer("long rows length")[0], shader.size(groups)):
            _Row(shader, lowering, shader.buffer("long rows")[position]).mark()
    return kernel.finish()


class _Row:
    def __init__(self, shader: Shader, lowering: Lowering, number: Reg) -> None:
        node = lowering.signature.outputs[0]
        assert isinstance(node.op, ProductCounts | ProductColumns)
        self._shader, self._elements, self._number = shader, Elements(shader.scope, lowering), number
        offsets, self._inner, self._right_offsets, self._columns, *result_offsets = node.inputs
        self._begin, self._end = self._elements.span(offsets, number)
        self._width, self._count, self._output = node.op.width, Local(0), shader.buffer("out0")
        self._found = self._output + self._elements.index(result_offsets[0], number) if result_offsets else None

    def has_many_terms(self) -> Reg:
        terms = Local(self._end - self._begin)
        for entry in each(self._begin, (terms.get() > _MOST_FOR_A_THREAD).select(self._begin, self._end)):
            begin, end = self._right_row(entry)
            terms.set(terms.get() + (end - begin).min(_MOST_FOR_A_THREAD))
        return terms.get() > _MOST_FOR_A_THREAD

    def merge(self) -> None:
        least = Local(0)
        with repeat() as again:
            following = Local(_NONE)
            for entry in each(self._begin, self._end):
                begin, end = self._right_row(entry)
                self._note(following, segments.first_not(begin, end, lambda x: self._column(x) < least.get()), end)
            with when(following.get() < _NONE):
                if self._found:
                    self._found[self._count.get()] = following.get()
                self._count.set(self._count.get() + 1)
                least.set(following.get() + 1)
                again.set(True)
        if not self._found:
            self._output[self._number] = self._count.get()

    def mark(self) -> None:
        """Each window begins at the first column beyond the last, so empty stretches cost nothing."""
        shader, team, least = self._shader, Team(self._shader, _THREADS), Local(0)
        words = shader.size(dims.minimum(dims.ceil_div(self._width, 32 * _THREADS), _MOST_WORDS))
        bitmap, first_word = shader.shared(INT32, _THREADS * _MOST_WORDS), shader.thread * words
        with repeat() as again:
            for k in each(0, words):
                bitmap[first_word + k] = 0
            following, own = self._mark_window(bitmap, least.get(), words * (32 * _THREADS)), Local(0)
            for k in each(0, words):
                own.set(own.get() + _bit_count(bitmap[first_word + k]))
            if self._found:
                place = Local(self._count.get() + team.sum_before(own.get()))
                for k in each(0, words):
                    bits = Local(bitmap[first_word + k])
                    for _ in each(0, _bit_count(bits.get())):
                        below = _bit_count((bits.get() - 1) & ~bits.get())
                        self._found[place.get()] = least.get() + (first_word + k) * 32 + below
                        place.set(place.get() + 1)
                        bits.set(bits.get() & (bits.get() - 1))
            self._count.set(self._count.get() + team.total(scalar.ADD, own.get()))
            least.set(team.total(scalar.MIN, following))
            again.set(least.get() < _NONE)
        if not self._found:
            with when(shader.thread.equals(0)):
                self._output[self._number] = self._count.get()

    def _mark_window(self, bitmap: Buffer, least: Reg, length: Reg) -> Reg:
        """A thread takes a row of the right operand, unless that is long: then all do. Returns the next column seen."""
        shader, following = self._shader, Local(_NONE)
        starts, stops, queued = (shader.shared(INT32, count) for count in (_THREADS, _THREADS, 1))

        def mark(start: Reg, stop: Reg, step: int) -> None:
            for entry in each(start, stop, step):
                bit = self._column(entry) - least
                bitmap.fetch(scalar.OR, bit >> 5, constant(1) << (bit & 31))

        for first in each(self._begin, self._end, _THREADS):
            with when(shader.thread.equals(0)):
                queued[0] = 0
            shader.barrier()
            with when(first + shader.thread < self._end):
                begin, end = self._right_row(first + shader.thread)
                is_first, is_last = least.equals(0), shader.size(self._width) - least <= length
                start = segments.first_not(begin, is_first.select(begin, end), lambda x: self._column(x) < least)
                stop = segments.first_not(is_last.select(end, start), end, lambda x: self._column(x) - least < length)
                self._note(following, stop, end)
                for is_long in branches(stop - start > _MOST_FOR_A_THREAD):
                    if is_long:
                        slot = queued.fetch(scalar.ADD, 0, 1)
                        starts[slot], stops[slot] = start, stop
                    else:
                        mark(start, stop, 1)
            shader.barrier()
            for slot in each(0, queued[0]):
                mark(starts[slot] + shader.thread, stops[slot], _THREADS)
            shader.barrier()
        return following.get()

    def _note(self, following: Local, entry: Reg, end: Reg) -> None:
        with when(entry < end):
            following.set(following.get().min(self._column(entry)))

    def _right_row(self, entry: Reg) -> tuple[Reg, Reg]:
        return self._elements.span(self._right_offsets, self._elements.index(self._inner, entry))

    def _column(self, entry: Reg) -> Reg:
        return self._elements.index(self._columns, entry)


def _bit_count(bits: Reg) -> Reg:
    return Reg(spirv.BitCount(bits.value), bits.dtype)
