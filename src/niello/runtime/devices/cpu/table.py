"""Writes the tables that the launcher walks, as laid out in `abi`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from niello.errors import DeviceError
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import Array
from niello.runtime.devices.cpu import abi, loader, target
from niello.runtime.devices.cpu.abi import Opcode
from niello.runtime.devices.host import aligned
from niello.runtime.plan import ALIGNMENT, Code, KernelCode, Stage, Step


class Value(NamedTuple):
    """A number or an address. Its offset is in sizes that are known before the table runs."""

    offset: Dim = 0
    base: int = abi.NO_BASE


class LoadedKernel(NamedTuple):
    """The Dims are in a plan's sizes."""

    address: int
    items: Dim
    work: Dim
    scratch: Dim


_ZERO = Value()


class Template:
    """A table with gaps for what depends on the sizes. Each distinct Dim is evaluated once for all entries."""

    def __init__(self, may_pause: bool = False) -> None:
        self._run = Opcode.RUN_AND_POLL if may_pause else Opcode.RUN
        self.steps: list[Step] = []
        self.launcher: Code = ()
        self.argument_count = 0
        self._words: list[int] = []
        self._dims: dict[Dim, int] = {}
        self._gaps: list[tuple[int, int]] = []  # A position in the table, and the number of the Dim that goes there.
        self._scratch: set[Dim] = set()
        self._libraries: list[loader.Library] = []
        self._kernels: dict[tuple[KernelCode, tuple[str, ...]], LoadedKernel] = {}
        self._constants: dict[int, tuple[Array, Array]] = {}  # By their identities, with their aligned forms.

    @property
    def position(self) -> int:
        """Of the next entry."""
        return len(self._words)

    def add(self, opcode: Opcode, number: int = 0, a: Value = _ZERO, b: Value = _ZERO) -> int:
        """Returns the entry's position."""
        self._words += (opcode, number)
        self._add_values([a, b])
        return self.position - abi.ENTRY_WORDS

    def aim(self, jump: int, position: int) -> None:
        self._words[jump + 1] = position - jump

    def add_step(self, step: Step, items: Value, work: Value, arguments: Sequence[Value]) -> None:
        self.add(self._run, len(self.steps), items, work)
        self._words += (self.load(step).address, len(arguments))
        self._add_values(arguments)
        self.steps.append(step)
        self.argument_count = max(self.argument_count, len(arguments))

    def add_stage(
        self, stage: Stage, constants: Sequence[Array], tensors: Sequence[Value] | None, size_of: Callable[[Dim], Dim]
    ) -> None:
        """Its slots are in the team's arena. Without `tensors`, each is in the register with its number."""
        starts = [Value(size_of(dims.size(name)), abi.ARENA_BASE) for name in slot_sizes(stage)]
        for step in stage.steps:
            kernel, operands = self.load(step), []
            for place in step.operands:
                if place.kind == "constant":
                    operands.append(self.constant(constants[place.number]))
                elif place.kind == "slot":
                    operands.append(starts[place.number])
                else:
                    operands.append(Value(0, place.number) if tensors is None else tensors[place.number])
            items, work, *sizes = (Value(size_of(x)) for x in (kernel.items, kernel.work, *map(dims.size, step.sizes)))
            self.add_step(step, items, work, operands + sizes)
            self.need_scratch(size_of(kernel.scratch))

    def need_scratch(self, count: Dim) -> None:
        self._scratch.add(count)

    def constant(self, array: Array) -> Value:
        if id(array) not in self._constants:
            self._constants[id(array)] = array, aligned(array)
        return Value(self._constants[id(array)][1].ctypes.data)

    def load(self, step: Step) -> LoadedKernel:
        key = kernel, names = step.kernel, step.sizes
        if key not in self._kernels:
            assert isinstance(kernel.target, target.CpuTarget)
            if missing := kernel.target.missing_on(target.host()):
                raise DeviceError(
                    f"this machine cannot run code for {kernel.target.name}: it lacks {' '.join(missing)}"
                )
            binary, self.launcher = kernel.binary, kernel.launcher
            self._libraries.append(loader.load(binary.code, "kernel"))
            renaming: dict[dims.Atom, Dim] = dict(zip(map(dims.Symbol, kernel.signature.sizes), map(dims.size, names)))
            amounts = (dims.substitute(x, renaming) for x in (binary.items, binary.work, binary.scratch))
            self._kernels[key] = LoadedKernel(self._libraries[-1].address("kernel"), *amounts)
        return self._kernels[key]

    def close(self) -> None:
        self.add(Opcode.END, len(self.steps))
        self.settle()

    def settle(self) -> None:
        """Make it ready to be filled, with the entries that it has now."""
        self._blank = np.array(self._words, np.int64)
        self._gap_positions, self._gap_dims = np.array(self._gaps, np.intp).reshape(-1, 2).T
        self._evaluate = dims.evaluator((*self._dims, *self._scratch))

    def fill(self, stage: Stage, sizes: Mapping[str, int], arena_bytes: int = 0) -> Table:
        values = self._evaluate(sizes)
        if values and not -abi.LARGEST_WORD <= min(values) <= max(values) <= abi.LARGEST_WORD:
            values = list(map(_as_word, values))
        words = self._blank.copy()
        words[self._gap_positions] = np.array(values, np.int64)[self._gap_dims]
        return Table(self, stage, words, arena_bytes, max(values[len(self._dims) :], default=0))

    def _add_values(self, values: Sequence[Value]) -> None:
        for offset, base in values:
            if isinstance(offset, int):
                self._words += (base, _as_word(offset))
            else:
                self._gaps.append((self.position + 1, self._dims.setdefault(offset, len(self._dims))))
                self._words += (base, 0)


class Table:
    """A template at known sizes."""

    def __init__(self, template: Template, stage: Stage, words: Array, arena_bytes: int, scratch_bytes: int) -> None:
        self.stage, self.launcher, self.argument_count = stage, template.launcher, template.argument_count
        self.arena_bytes, self.scratch_bytes = arena_bytes, scratch_bytes
        self.address = words.ctypes.data
        self.team: object = None  # The last that made room for it.
        self._kept_alive = template, words


class LoadedStage:
    """Its registers are the plan's tensors."""

    def __init__(self, stage: Stage, constants: Sequence[Array]) -> None:
        self._stage, self._template, self._slots = stage, Template(), slot_sizes(stage)
        self._template.add_stage(stage, constants, None, lambda dim: dim)
        self._template.close()

    def bind(self, sizes: Mapping[str, int]) -> Table:
        return self._template.fill(self._stage, *place_slots(self._slots, sizes))


def slot_sizes(stage: Stage) -> dict[str, Dim]:
    """Where a slot starts is one more size, with a name that no user's has."""
    return {f"\0{number}": dims.round_up(size, ALIGNMENT) for number, size in enumerate(stage.slots)}


def place_slots(slots: Mapping[str, Dim], sizes: Mapping[str, int]) -> tuple[dict[str, int], int]:
    """The sizes, with the start of each slot, and the bytes that all take."""
    known, arena_bytes = dict(sizes), 0
    for name, size in slots.items():
        known[name] = arena_bytes
        arena_bytes += dims.evaluate(size, sizes)
    if arena_bytes > abi.LARGEST_WORD // 2:
        raise MemoryError(f"these sizes need {arena_bytes} bytes of working memory")
    return known, arena_bytes


def _as_word(number: int) -> int:
    return min(max(number, -abi.LARGEST_WORD), abi.LARGEST_WORD)
