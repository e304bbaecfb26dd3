"""Turns a stage into the table that the launcher walks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from niello.errors import DeviceError
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import Array
from niello.runtime.devices.cpu import abi, loader, target
from niello.runtime.devices.host import aligned
from niello.runtime.plan import ALIGNMENT, Code, KernelCode, Stage

# An estimate of the fewest scalar operations for which handing work to other threads saves more than it costs.
_LEAST_SHARED_WORK = 60_000
_LARGEST_WORD = 2**63 - 1


class TableTemplate:
    """A stage's table with gaps for what depends on the sizes. Each distinct Dim is evaluated once for all steps."""

    def __init__(self, stage: Stage, constants: Sequence[Array]) -> None:
        self.stage = stage
        self.launcher: Code = ()
        self.argument_count = 0
        self._libraries: list[loader.Library] = []
        self._kernels: dict[tuple[KernelCode, tuple[str, ...]], tuple[int, Dim, Dim, Dim]] = {}
        self._constants: dict[int, Array] = {}
        self._dims: dict[Dim, int] = {}
        self._slots = [self._number(dims.round_up(size, ALIGNMENT)) for size in stage.slots]
        self._scratch: list[int] = []
        # Each is a list of (position in the table, what goes there).
        dim_gaps: list[tuple[int, int]] = []
        slot_gaps: list[tuple[int, int]] = []
        words = [len(stage.steps)]

        def add_dim(dim: Dim) -> None:
            dim_gaps.append((len(words), self._number(dim)))
            words.append(0)

        self._item_positions = []
        for step in stage.steps:
            address, items, work, scratch = self._load(step.kernel, step.sizes)
            self._scratch.append(self._number(scratch))
            self._item_positions.append(len(words) + 1)
            words.append(address)
            add_dim(items)
            add_dim(work)
            words.append(len(step.operands) + len(step.sizes))
            self.argument_count = max(self.argument_count, words[-1])
            for place in step.operands:
                if place.kind == "slot":
                    slot_gaps.append((len(words) + 1, place.number))
                    words += [abi.ARENA_BASE, 0]
                elif place.kind == "constant":
                    if place.number not in self._constants:
                        self._constants[place.number] = aligned(constants[place.number])
                    words += [abi.NO_BASE, self._constants[place.number].ctypes.data]
                else:
                    words += [place.number, 0]
            for name in step.sizes:
                words.append(abi.NO_BASE)
                add_dim(dims.size(name))
        self._words = np.array(words, np.int64)
        self._dim_gaps, self._slot_gaps = (np.array(gaps, np.intp).reshape(-1, 2).T for gaps in (dim_gaps, slot_gaps))

    def bind(self, sizes: Mapping[str, int]) -> Table:
        numbers = [min(dims.evaluate(dim, sizes), _LARGEST_WORD) for dim in self._dims]
        arena_bytes = sum(numbers[slot] for slot in self._slots)
        if arena_bytes > _LARGEST_WORD // 2:
            raise MemoryError(f"these sizes need {arena_bytes} bytes of working memory")
        values, words = np.array(numbers, np.int64), self._words.copy()
        slot_sizes = values[self._slots]
        words[self._dim_gaps[0]] = values[self._dim_gaps[1]]
        words[self._slot_gaps[0]] = (np.cumsum(slot_sizes) - slot_sizes)[self._slot_gaps[1]]
        at = np.array(self._item_positions, np.intp)
        items, work = words[at], words[at + 1]
        words[at + 1] = (work >= _LEAST_SHARED_WORK) & (items > 1) & (items <= abi.MOST_SHARED_ITEMS)
        return Table(self, words, arena_bytes, max((numbers[number] for number in self._scratch), default=0))

    def _load(self, kernel: KernelCode, names: tuple[str, ...]) -> tuple[int, Dim, Dim, Dim]:
        """The kernel's address, and its items, work and scratch in the plan's sizes."""
        if (kernel, names) not in self._kernels:
            assert isinstance(kernel.target, target.CpuTarget)
            if missing := kernel.target.missing_on(target.host()):
                raise DeviceError(
                    f"this machine cannot run code for {kernel.target.name}: it lacks {' '.join(missing)}"
                )
            binary, self.launcher = kernel.binary, kernel.launcher
            self._libraries.append(loader.load(binary.code, "kernel"))
            renaming: dict[dims.Atom, Dim] = dict(zip(map(dims.Symbol, kernel.signature.sizes), map(dims.size, names)))
            items, work, scratch = (dims.substitute(x, renaming) for x in (binary.items, binary.work, binary.scratch))
            self._kernels[kernel, names] = self._libraries[-1].address("kernel"), items, work, scratch
        return self._kernels[kernel, names]

    def _number(self, dim: Dim) -> int:
        return self._dims.setdefault(dim, len(self._dims))


class Table:
    """A stage at known sizes."""

    def __init__(self, template: TableTemplate, words: Array, arena_bytes: int, scratch_bytes: int) -> None:
        self.stage, self.launcher, self.argument_count = template.stage, template.launcher, template.argument_count
        self.arena_bytes, self.scratch_bytes = arena_bytes, scratch_bytes
        self.address = words.ctypes.data
        self.team: object = None  # The last that made room for it.
        self._kept_alive = template, words
