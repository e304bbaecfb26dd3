"""What neighbouring threads compute together: by shuffles inside a subgroup, and through workgroup memory beyond.

A subgroup's size is the driver's choice, so the code asks for it, and the driver drops the branches that it rules out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from mlir import ir
from mlir.dialects import spirv

from niello.compiler.backends.gpu.kernels import memory
from niello.compiler.backends.gpu.kernels.frame import Shader
from niello.compiler.backends.gpu.kernels.memory import Buffer
from niello.compiler.backends.gpu.kernels.pairs import UINT32, UINT64
from niello.compiler.emit import registers
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.registers import Reg, constant
from niello.ir.dtypes import DType
from niello.ir.scalar import ScalarOp

SMALLEST_SUBGROUP = 4  # WebGPU promises as much.

Combine = Callable[[Reg, Reg], Reg]


def combining(op: ScalarOp) -> Combine:
    return functools.partial(registers.apply, op)


def shuffled(value: Reg, distance: int) -> Reg:
    """That of the thread whose number differs from this one's in the bit `distance`."""

    def word(bits: Reg) -> Reg:
        subgroup = ir.Attribute.parse("#spirv.scope<Subgroup>")
        return Reg(spirv.GroupNonUniformShuffleXor(subgroup, bits.to(UINT32).value, constant(distance).value), UINT32)

    bits = memory.to_bits(value)
    moved = word(bits) if bits.dtype == UINT32 else word(bits >> 32).to(UINT64) << 32 | word(bits).to(UINT64)
    return memory.from_bits(moved, value.dtype)


class Team:
    """The workgroup in runs of `size` threads, a power of two. All of the workgroup must make each call."""

    def __init__(self, shader: Shader, size: int) -> None:
        self._shader, self._size, self.member = shader, size, shader.thread % size
        self._arrays: dict[tuple[int, DType], Buffer] = {}

    def total(self, op: ScalarOp, value: Reg) -> Reg:
        return self.totals([combining(op)], [value])[0]

    def totals(self, functions: Sequence[Combine], values: Sequence[Reg]) -> list[Reg]:
        """Combine each value with the other members', and give all of them the result."""
        if self._size == 1 or not values:
            return list(values)
        if (subgroup := self._shader.subgroup_size) is None:
            return self._through_memory(functions, values)
        totals = [Local(value) for value in values]
        for distance in (1 << level for level in range(self._size.bit_length() - 1)):
            with nullcontext() if distance < SMALLEST_SUBGROUP else when(subgroup > distance):
                for function, total in zip(functions, totals):
                    total.set(function(total.get(), shuffled(total.get(), distance)))
        if self._size > SMALLEST_SUBGROUP:
            with when(subgroup < self._size):
                self._across_subgroups(functions, totals, subgroup)
        return [total.get() for total in totals]

    def sum_before(self, value: Reg) -> Reg:
        """Of the values of the members before this one."""
        shader, running = self._shader, value
        cells = shader.shared(value.dtype, shader.threads)
        for distance in (1 << level for level in range(self._size.bit_length() - 1)):
            cells[shader.thread] = running
            shader.barrier()
            running = running + (self.member >= distance).select(cells[(shader.thread - distance).max(0)], 0)
            shader.barrier()
        return running - value

    def _across_subgroups(self, functions: Sequence[Combine], totals: Sequence[Local], subgroup: Reg) -> None:
        shader = self._shader
        arrays = self._shared([total.get() for total in totals], shader.threads // SMALLEST_SUBGROUP)
        with when((shader.thread % subgroup).equals(0)):
            for cells, total in zip(arrays, totals):
                cells[shader.thread // subgroup] = total.get()
        shader.barrier()
        first = (shader.thread - self.member) // subgroup
        for cells, total in zip(arrays, totals):
            total.set(cells[first])
        for other in each(1, constant(self._size) // subgroup):
            for function, cells, total in zip(functions, arrays, totals):
                total.set(function(total.get(), cells[first + other]))
        shader.barrier()

    def _through_memory(self, functions: Sequence[Combine], values: Sequence[Reg]) -> list[Reg]:
        """Four at a time."""
        shader, count = self._shader, self._size
        arrays = [cells + (shader.thread - self.member) for cells in self._shared(values, shader.threads)]
        for cells, value in zip(arrays, values):
            cells[self.member] = value
        shader.barrier()
        while count > 4:
            count //= 4
            with when(self.member < count):
                for function, cells in zip(functions, arrays):
                    a, b, c, d = (cells[self.member + k * count] for k in range(4))
                    cells[self.member] = function(function(a, b), function(c, d))
            shader.barrier()
        totals = [functools.reduce(f, (cells[k] for k in range(count))) for f, cells in zip(functions, arrays)]
        shader.barrier()
        return totals

    def _shared(self, values: Sequence[Reg], count: int) -> list[Buffer]:
        keys = [(number, value.dtype) for number, value in enumerate(values)]
        self._arrays |= {key: self._shader.shared(key[1], count) for key in keys if key not in self._arrays}
        return [self._arrays[key] for key in keys]
