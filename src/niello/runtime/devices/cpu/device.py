"""The CPU device."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from niello import settings
from niello.errors import ArgumentError
from niello.ir.dtypes import Array, DType
from niello.ir.specs import TensorSpec
from niello.runtime.devices import garbage
from niello.runtime.devices.cpu import abi, cores, recycling, target
from niello.runtime.devices.cpu.control import LoadedControl
from niello.runtime.devices.cpu.launching import Clock, address_of, encode, launch
from niello.runtime.devices.cpu.script import Script
from niello.runtime.devices.cpu.table import LoadedStage
from niello.runtime.devices.cpu.team import Crew, Lender
from niello.runtime.devices.host import HostMemory, check_room
from niello.runtime.plan import ALIGNMENT, Code, Control, Job, Stage

MOST_THREADS = 1024
_FEWEST_ALIGNED_BYTES = 1024
_BYTE = np.dtype(np.uint8)


def default_threads() -> int:
    return settings.threads() or cores.available()


class CpuDevice(HostMemory):
    def __init__(self, threads: int | None = None, lender: Lender | None = None) -> None:
        self.target = target.current()
        self.threads = threads or default_threads()
        if self.threads > MOST_THREADS:
            raise ArgumentError(f"{self.threads} threads are too many; the limit is {MOST_THREADS}")
        self._crew = Crew(self.threads, lender)
        self._recycler = recycling.Recycler()
        self._checks = settings.checks()

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Array:
        array = HostMemory.allocate(self, shape, dtype)
        if array.nbytes >= recycling.SMALLEST_BYTES:
            check_room(array.nbytes)
            array = self._recycler.replace(array)
        return garbage.spoil(array) if self._checks else array

    def allocate_aligned(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """For a tensor that no caller sees. Vectors that straddle cache lines take twice as long to read."""
        count = math.prod(shape) * dtype.itemsize
        if not _FEWEST_ALIGNED_BYTES <= count <= abi.LARGEST_WORD // 2:
            return self.allocate(shape, dtype)
        spare = self.allocate((count + ALIGNMENT,), _BYTE)
        return np.ndarray(shape, dtype, spare, -address_of(spare) % ALIGNMENT)

    def load(self, stage: Stage, constants: Sequence[Array]) -> LoadedStage:
        return LoadedStage(stage, constants)

    def load_control(self, control: Control, tensors: Sequence[TensorSpec], known: Collection[str]) -> LoadedControl:
        """A branch or a loop that runs with no help from the host. The sizes in `known` are given when it is bound."""
        return LoadedControl(control, tensors, known, self._crew)

    def script(self, launcher: Code) -> Script:
        """For a loop whose kernels are chosen as it runs."""
        return Script(self._crew, launcher)

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        if seconds is None:
            launch(self._crew, *encode(jobs), [])
            return
        clock = Clock(sum(len(job.program.stage.steps) for job in jobs))
        launch(self._crew, *encode(jobs), [], clock.pointer)
        seconds += clock.seconds

    def prepare(self, job: Job) -> Callable[[list[bool]], object]:
        """A quicker way to submit `job` again and again. It holds only the buffers' addresses.

        It takes a list, and appends to it once the kernels have run, even if an interrupt is then raised.
        """
        return functools.partial(launch, self._crew, *encode([job]))
