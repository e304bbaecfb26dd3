"""Matrix products inside a workgroup: the operands pass through workgroup memory, and the sums stay in registers.

Everything moves in quads, so that a thread with 8 by 8 sums makes one load for every 16 multiply-adds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from mlir import ir
from mlir.dialects import spirv

from niello.compiler.backends.gpu.kernels.frame import Shader
from niello.compiler.backends.gpu.kernels.memory import HALF_QUAD, Buffer, Cells, components, vector_of
from niello.compiler.backends.gpu.kernels.scopes import GpuScope, in_quads
from niello.compiler.backends.gpu.solvers.dense import TileConfig
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.registers import Reg, constant
from niello.ir import dims, terms
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import FLOAT32, DType
from niello.ir.primitives import HalfContract
from niello.ir.terms import Load, Term

Factors = list[list[Any]]  # For each of a thread's rows or columns, an operand's elements at some steps.
Reader = Callable[[Reg], Factors]  # Gives those of one quad of steps.

_TYPICAL_SIZE = 64


@dataclass(frozen=True)
class Operand:
    """`element` for a block of the values of `position` from `first` on, and for each value of `step`."""

    scope: GpuScope
    element: Term
    position: Variable
    first: Reg
    step: Variable

    def distance(self, variable: Variable, count: int) -> int:
        """How far its loads move in memory, in all, as `variable` grows by `count`."""

        def offsets(value: int) -> list[int]:
            point = defaultdict(lambda: _TYPICAL_SIZE, dict.fromkeys((self.position.name, self.step.name), 0))
            point[variable.name] = value
            return [dims.evaluate(x.offset, point) for x in terms.walk(self.element) if isinstance(x, Load)]

        return sum(abs(far - near) for near, far in zip(offsets(0), offsets(count)))


@dataclass(frozen=True)
class Sums:
    """A thread's tile. Its columns lie in runs of `run`, between which those of its neighbours lie."""

    totals: list[list[Local]]
    run: int
    first_column: Reg
    offsets: list[int]  # Of each column from the first.


def covering(extent: Dim, most: int) -> int:
    """The least power of two that covers `extent`, up to `most`."""
    return min(1 << max(extent - 1, 0).bit_length(), most) if isinstance(extent, int) else most


def blocks(variable: Variable, size: int) -> Variable:
    """A variable over the blocks that cover another."""
    return Variable(f"block of {variable.name}", dims.ceil_div(variable.extent, size))


class Tiles:
    """The threads stand in a grid. Each holds every `down`-th row and every `across`-th run of columns of a block.

    So neighbours read neighbouring banks of workgroup memory, and write neighbouring elements of the result.
    """

    def __init__(self, shader: Shader, dtype: DType, config: TileConfig, in_halves: bool = False) -> None:
        self._shader, self._dtype, self._in_halves, self._depth = shader, dtype, in_halves, config.staged_depth
        self._unroll = min(self._depth, HalfContract.longest_run) if in_halves else max(config.unroll, 4)
        self.down, self.across = config.down, config.across
        self.row, self.column = shader.thread // self.across, shader.thread % self.across
        self._stages: dict[tuple[bool, int, bool], _Stage] = {}

    def zeros(self, rows: int, columns: int, right: Operand) -> Sums:
        """The columns run in fours if the operand's elements do so in memory."""
        run = 4 if columns % 4 == 0 and right.distance(right.position, 3) <= right.distance(right.step, 3) else 1
        totals = [[Local(constant(0, self._dtype)) for _ in range(columns)] for _ in range(rows)]
        return Sums(totals, run, self.column * run, [(k - k % run) * self.across + k % run for k in range(columns)])

    def multiply(self, sums: Sums, left: Operand | Reader, right: Operand, begin: Reg, end: Reg) -> None:
        """Add the product over the steps from `begin` up to `end`. `left` may be in workgroup memory already.

        Each round asks for the next part of the operands before it multiplies this one, which hides their latency.
        """
        rows, columns = len(sums.totals), len(sums.offsets)
        right_stage = self._stage(False, columns * self.across, along_steps=sums.run == 1)
        for first in each(begin, end + self._depth, self._depth):
            fetched = right_stage.fetch(right, first, end)
            if isinstance(left, Operand):
                left_stage = self._stage(True, rows * self.down, along_steps=True)
                fetched += left_stage.fetch(left, first, end)
            with when(first > begin):
                passed = (first - begin - self._depth) // 4
                for quad in each(0, self._depth // 4, self._unroll // 4):
                    quads = [quad + k for k in range(self._unroll // 4)]
                    if isinstance(left, Operand):
                        lefts = [left_stage.read(x, self.row, self.down) for x in quads]
                    else:
                        lefts = [left(passed + x) for x in quads]
                    rights = [right_stage.read(x, self.column, self.across) for x in quads]
                    (_add_in_halves if self._in_halves else _add)(sums.totals, lefts, rights)
            self._shader.barrier()
            for stage, number, values in fetched:
                stage.quads.store_run(number, values)
            self._shader.barrier()

    def store(self, sums: Sums, rows: Operand, columns: Operand, total: Term, epilogue: Term) -> None:
        """Run the epilogue with `total` as each sum that lies inside the result. This uses the sums up.

        The rows are a loop, so that a long epilogue is not emitted for every sum. Registers cannot be indexed, so
        they move up instead.
        """
        shader, row, column = self._shader, rows.position, columns.position
        run = sums.run if column.extent % sums.run == 0 else 1
        if run > 1:
            quad, (totals, epilogues) = in_quads(column, [total, epilogue])
        for number in each(0, len(sums.totals)):
            at_row = rows.scope.bind({row: (y := rows.first + self.row + number * self.down)})
            for k in range(0, len(sums.offsets), run):
                x = columns.first + sums.first_column + sums.offsets[k]
                with when((y < shader.size(row.extent)) & (x < shader.size(column.extent))):
                    if run == 1:
                        at_row.bind({column: x}).given(total, sums.totals[0][k].get()).run([epilogue])
                        continue
                    scope = at_row.bind({quad: x // 4})
                    for term, value in zip(totals, sums.totals[0][k:]):
                        scope.assume(term, value.get())
                    scope.run_quads([epilogues])
            for upper, lower in pairwise(sums.totals):
                for value, following in zip(upper, lower):
                    value.set(following.get())

    def _stage(self, is_left: bool, width: int, along_steps: bool) -> _Stage:
        if (key := (is_left, width, along_steps)) not in self._stages:
            shader, count = self._shader, self._depth * (width + along_steps) // 4
            quads = _HalfQuads(shader.array(HALF_QUAD, count)) if self._in_halves else shader.quads(self._dtype, count)
            self._stages[key] = _Stage(shader, quads, width, self._depth, along_steps)
        return self._stages[key]


@dataclass(frozen=True)
class _HalfQuads:
    """What it gives are MLIR's values, since a register of float16 is a float32."""

    cells: Cells

    def load_run(self, number: Reg, _: int) -> list[ir.Value]:
        return components(self.cells.load(number))

    def store_run(self, number: Reg, values: Sequence[Reg]) -> None:
        self.cells.store(number, spirv.FConvert(ir.Type.parse(HALF_QUAD), vector_of([x.value for x in values])))


@dataclass(frozen=True)
class _Stage:
    """A block in workgroup memory, as quads: [steps / 4, width + 1] `along_steps`, or else [steps, width / 4].

    The padding spreads the steps of one position over the banks.
    """

    shader: Shader
    quads: Buffer | _HalfQuads
    width: int
    depth: int
    along_steps: bool

    def read(self, quad: Reg, thread: Reg, threads: int) -> Factors:
        if self.along_steps:
            first = quad * (self.width + 1) + thread
            return [self.quads.load_run(first + k, 4) for k in range(0, self.width, threads)]
        first, pitch = quad * self.width + thread, self.width // 4
        runs = [
            [self.quads.load_run(first + (step * pitch + k), 4) for step in range(4)] for k in range(0, pitch, threads)
        ]
        return [list(steps) for run in runs for steps in zip(*run)]

    def fetch(self, operand: Operand, first: Reg, end: Reg) -> list[tuple[_Stage, Reg, list[Reg]]]:
        """This thread's share of a part, and where each quad goes. Beyond the edges, it reads the last again."""
        shader, count, fetched = self.shader, self.width * self.depth // 4, []
        steps, positions = (
            (operand.step, first, end),
            (operand.position, operand.first, shader.size(operand.position.extent)),
        )
        (along, start, stop), (other, other_start, other_stop) = (steps, positions)[:: 1 if self.along_steps else -1]
        quads = (self.depth if self.along_steps else self.width) // 4
        quad, (elements,) = in_quads(along, [operand.element]) if along.extent % 4 == 0 else (None, [()])
        is_along_nearer = operand.distance(along, 4) <= operand.distance(other, 1)
        for number in range(0, count, shader.threads):
            # With all sizes powers of two, one of the two coordinates is the same for all of a thread's quads.
            thread, inner = shader.thread % count, quads if is_along_nearer else count // quads
            minor, major = thread % inner + number % inner, thread // inner + number // inner
            x, y = (minor, major) if is_along_nearer else (major, minor)
            scope = operand.scope.bind({other: (other_start + y).min(other_stop - 1)})
            places = [start + 4 * x + k for k in range(4)]
            if quad:
                values = scope.bind({quad: (start // 4 + x).min(stop // 4 - 1)}).values(elements)
            else:
                values = [scope.bind({along: place.min(stop - 1)}).value(operand.element) for place in places]
            if operand.step.extent % self.depth != 0:
                at_steps = places if self.along_steps else [first + y] * 4
                values = [(step < end).select(value, 0) for step, value in zip(at_steps, values)]
            fetched.append((self, x * (self.width + 1) + y if self.along_steps else y * quads + x, values))
        return fetched


def _add(totals: list[list[Local]], lefts: list[Factors], rights: list[Factors]) -> None:
    values = [[total.get() for total in row] for row in totals]
    add: Callable[[Reg, Reg, Reg], Reg] = Reg.fma if values[0][0].dtype.kind == "f" else lambda a, b, c: a * b + c
    for left, right in zip(lefts, rights):
        for step in range(4):
            values = [[add(a[step], b[step], x) for b, x in zip(right, row)] for a, row in zip(left, values)]
    for row, new in zip(totals, values):
        for total, value in zip(row, new):
            total.set(value)


def _add_in_halves(totals: list[list[Local]], lefts: list[Factors], rights: list[Factors]) -> None:
    """Two columns at a time, which a GPU does in one instruction. The short sums then join the float32 ones."""
    for y, row in enumerate(totals):
        for x in range(0, len(row), 2):
            pair, part = row[x : x + 2], None
            for left, right in zip(lefts, rights):
                for step in range(4):
                    a, b = vector_of([left[y][step]] * len(pair)), vector_of([z[step] for z in right[x : x + 2]])
                    part = spirv.FMul(a, b) if part is None else spirv.GL_Fma(a.type, a, b, part)
            for total, half in zip(pair, components(part)):
                total.set(total.get() + Reg(spirv.FConvert(ir.F32Type.get(), half), FLOAT32))
