"""The GPU device."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from niello.errors import DeviceError, IndexRangeError, NielloError
from niello.ir.dtypes import Array, DType
from niello.runtime.devices.gpu import abi
from niello.runtime.devices.gpu.abi import Fault
from niello.runtime.devices.gpu.buffers import GpuBuffer
from niello.runtime.devices.gpu.memory import BYTE, GpuMemory
from niello.runtime.devices.gpu.programs import LoadedStage, name_of
from niello.runtime.devices.gpu.submissions import Submission
from niello.runtime.plan import Job, Stage

_LARGEST_AWAITED_BYTES = 8 << 20  # Beside the copy of a larger result, a second submission costs nothing.


class GpuDevice(GpuMemory):
    """Its buffers stay on the GPU. A submission returns at once, unless it is timed, can fault, or has results."""

    def __init__(self) -> None:
        super().__init__()
        self._arena: dict[Hashable, GpuBuffer] = {}  # Its programs run one at a time, so they share this.

    def allocate_result(self, shape: tuple[int, ...], dtype: DType) -> GpuBuffer:
        """A buffer that will be downloaded next. The submission that writes it then brings its contents along."""
        buffer = self.allocate(shape, dtype)
        buffer.is_awaited = 0 < buffer.nbytes <= _LARGEST_AWAITED_BYTES
        return buffer

    def when_lost(self, method: Callable[[str], None]) -> None:
        """Have a method called with a message if the GPU is lost while the method's object lives."""
        with self.connection.use():
            self.connection.watchers = [*(x for x in self.connection.watchers if x()), weakref.WeakMethod(method)]

    def load(self, stage: Stage, constants: Sequence[Array]) -> LoadedStage:
        return LoadedStage(self, stage, constants)

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        connection = self.connection
        with connection.use():
            for program, _ in jobs:
                for name, count in program.arena.items():
                    if name not in self._arena or self._arena[name].block.size < count:
                        self._arena[name] = self._take(count, (), BYTE)
                    elif self._checks:
                        self._spoil(self._arena[name].block)
            submission = Submission(self, self._arena, is_timed=seconds is not None)
            for program, buffers in jobs:
                submission.add(program, buffers)
            results = [buffers[k] for program, buffers in jobs for k in program.loaded.tensors if buffers[k].is_awaited]
            may_fault = any(job.program.may_fault for job in jobs)
            wanted = [(x.block, x.nbytes) for x in results] + [(connection.faults, 4 * Fault.END)] * may_fault
            contents = submission.finish(wanted)
            for result, own in zip(results, contents):
                result.contents = own
            if submission.clock and seconds is not None:
                seconds += submission.clock.read()
            fault = self._fault(jobs, np.frombuffer(contents[-1], np.int32)) if may_fault else None
        if fault:
            raise fault

    def _fault(self, jobs: Sequence[Job], record: Array) -> NielloError | None:
        if not record[Fault.IS_SET]:
            return None
        self.connection.queue.write_buffer(self.connection.faults.handle, 0, np.zeros_like(record))
        stages = (job.program.loaded for job in jobs)
        steps = {serial: step for loaded in stages for serial, step in zip(loaded.serials, loaded.stage.steps)}
        if (step := steps.get(record[Fault.STEP])) is None:
            return None  # It is from a submission that was interrupted before it could look.
        if record[Fault.CHECK] == abi.LOOP_LIMIT:
            target = self.connection.target
            limit = f"{target.name} ends a thread's loops after {target.loop_limit:,} iterations"
            return DeviceError(f"{name_of(step)} is too long: {limit}")
        index = record[Fault.INDEX :].view(np.int64).item()
        return IndexRangeError.at(step.checks[record[Fault.CHECK]], index, int(record[Fault.EXTENT]))
