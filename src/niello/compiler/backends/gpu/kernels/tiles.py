"""Matrix products inside a workgroup: the operands pass through workgroup memory, and the sums stay in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from niello.compiler.backends.gpu.kernels.frame import Shader
from niello.compiler.backends.gpu.kernels.memory import Buffer
from niello.compiler.backends.gpu.solvers.dense import TileConfig
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import Reg, constant
from niello.compiler.loops import strides
from niello.ir import dims
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import DType
from niello.ir.terms import Term
from niello.runtime.devices.gpu.target import GpuTarget

Sums = list[list[Local]]


@dataclass(frozen=True)
class Operand:
    """`element` for a block of the values of `position` from `first` on, and for each value of `step`."""

    scope: Scope
    element: Term
    position: Variable
    first: Reg
    step: Variable


def covering(extent: Dim, most: int) -> int:
    """The least power of two that covers `extent`, up to `most`."""
    return min(1 << max(extent - 1, 0).bit_length(), most) if isinstance(extent, int) else most


def usual_unroll(target: GpuTarget) -> int:
    """A software driver gains nothing by it, and takes long to compile each further load."""
    return 1 if target.is_software else 4


class Tiles:
    """The threads stand in a grid. Each holds every `down`-th row and every `across`-th column of a block.

    So neighbours read neighbouring banks of workgroup memory, and write neighbouring elements of the result.
    In workgroup memory a block is [steps, width + 1]; the padding spreads a column over the banks.
    """

    def __init__(self, shader: Shader, dtype: DType, config: TileConfig) -> None:
        self._shader, self._dtype, self._depth, self._unroll = shader, dtype, config.depth, config.unroll
        self.down, self.across = config.down, config.across
        self.row, self.column = shader.thread // self.across, shader.thread % self.across
        self._staging: dict[tuple[bool, int], Buffer] = {}

    def zeros(self, rows: int, columns: int) -> Sums:
        return [[Local(constant(0, self._dtype)) for _ in range(columns)] for _ in range(rows)]

    def multiply(self, sums: Sums, left: Operand | Buffer, right: Operand, begin: Reg, end: Reg) -> None:
        """Add the product over the steps from `begin` up to `end`. `left` may be in workgroup memory already.

        Each round asks for the next part of the operands before it multiplies this one, which hides their latency.
        """
        height, width = len(sums) * self.down, len(sums[0]) * self.across
        staged_left = left if isinstance(left, Buffer) else self._stage(True, height)
        staged_right = self._stage(False, width)
        for first in each(begin, end + self._depth, self._depth):
            fetched = self._fetch(right, staged_right, width, first, end)
            if isinstance(left, Operand):
                fetched += self._fetch(left, staged_left, height, first, end)
            with when(first > begin):
                passed = (first - begin - self._depth) * (height + 1) if isinstance(left, Buffer) else 0
                self._accumulate(sums, staged_left + (self.row + passed), staged_right + self.column)
            self._shader.barrier()
            for place, value in fetched:
                place[0] = value
            self._shader.barrier()

    def elements(
        self, sums: Sums, scope: Scope, row: Variable, top: Reg, column: Variable, start: Reg
    ) -> Iterator[tuple[Scope, Reg]]:
        """Each of the sums that lies inside the result, with a scope that knows where. This uses them up.

        The rows are a loop, so that a long epilogue is not emitted for every sum. Registers cannot be indexed, so
        they move up instead.
        """
        for number in each(0, len(sums)):
            at_row = scope.bind({row: (y := top + self.row + number * self.down)})
            for offset, total in enumerate(sums[0]):
                x = start + self.column + offset * self.across
                with when((y < self._shader.size(row.extent)) & (x < self._shader.size(column.extent))):
                    yield at_row.bind({column: x}), total.get()
            for upper, lower in pairwise(sums):
                for total, following in zip(upper, lower):
                    total.set(following.get())

    def _stage(self, is_left: bool, width: int) -> Buffer:
        if (is_left, width) not in self._staging:
            self._staging[is_left, width] = self._shader.shared(self._dtype, self._depth * (width + 1))
        return self._staging[is_left, width]

    def _fetch(self, operand: Operand, staged: Buffer, width: int, first: Reg, end: Reg) -> list[tuple[Buffer, Reg]]:
        """This thread's share of a part, and where each element goes. Beyond the edges, it reads the last again."""
        shader, count, fetched = self._shader, width * self._depth, []
        along_steps, along_positions = (
            strides.contiguity([operand.element], x) for x in (operand.step, operand.position)
        )
        last_position = shader.size(operand.position.extent) - 1
        for number in range(0, count, shader.threads):
            # With all sizes powers of two, one of the two coordinates is the same for all of a thread's elements.
            inner = self._depth if along_steps >= along_positions else width
            thread = shader.thread % count
            minor, major = thread % inner + number % inner, thread // inner + number // inner
            step, position = (minor, major) if along_steps >= along_positions else (major, minor)
            at = {
                operand.position: (operand.first + position).min(last_position),
                operand.step: (first + step).min(end - 1),
            }
            value = operand.scope.bind(at).value(operand.element)
            fetched.append((staged + (step * (width + 1) + position), (first + step < end).select(value, 0)))
        return fetched

    def _accumulate(self, sums: Sums, left: Buffer, right: Buffer) -> None:
        rows, columns, unrolled = len(sums), len(sums[0]), self._unroll
        add: Callable[[Reg, Reg, Reg], Reg] = Reg.fma if self._dtype.kind == "f" else lambda a, b, c: a * b + c
        for first in each(0, self._depth, unrolled):
            totals = [[total.get() for total in row] for row in sums]
            left_pitch, right_pitch = rows * self.down + 1, columns * self.across + 1
            lefts, rights = left + first * left_pitch, right + first * right_pitch
            for step in range(unrolled):
                a = [lefts[step * left_pitch + k * self.down] for k in range(rows)]
                b = [rights[step * right_pitch + k * self.across] for k in range(columns)]
                totals = [[add(x, y, total) for y, total in zip(b, row)] for x, row in zip(a, totals)]
            for row, values in zip(sums, totals):
                for total, value in zip(row, values):
                    total.set(value)


def blocks(variable: Variable, size: int) -> Variable:
    """A variable over the blocks that cover another."""
    return Variable(f"block of {variable.name}", dims.ceil_div(variable.extent, size))
