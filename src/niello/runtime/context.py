"""The timeline of a context: writes, dispatches and reads take effect in the order of their calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from niello import locks
from niello.errors import DestroyedTensorError, DeviceError
from niello.ir.dtypes import Array, DType
from niello.runtime.devices import Device
from niello.runtime.executable import BoundStage, submit
from niello.runtime.plan import Job
from niello.runtime.tensor import Contents, Tensor

MOST_QUEUED_JOBS = 256
# Queued jobs keep their buffers alive, so a queue may grow only by this much new memory.
MOST_QUEUED_BYTES = 256 << 20


class Storage(Tensor):
    """A tensor that only its timeline touches. Its buffer is None once it is released."""

    __slots__ = ("failure",)

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: DType) -> None:
        self._device, self.dtype, self._contents = device, dtype, Contents(None, shape, shape)
        self.failure: _Failure | None = None  # Why it holds no result, until it is written again.

    @property
    def buffer(self) -> Any:
        return self._contents.buffer

    @buffer.setter
    def buffer(self, buffer: Any) -> None:
        self._contents = Contents(buffer, *self._contents[1:])


class _Failure:
    def __init__(self, graphs: Sequence[str], cause: BaseException) -> None:
        self.graphs, self.cause = graphs, cause

    def error(self) -> DeviceError:
        error = DeviceError(f"a dispatch of {' or '.join(self.graphs)} failed: {self.cause!r}")
        error.__cause__ = self.cause
        return error


class Timeline:
    """Jobs wait until a read needs them or the queue is full, and then go to the device as one submission."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._lock = locks.new()
        self._queue: list[tuple[Job, str, Sequence[Storage]]] = []
        self._queued_bytes = 0
        self._unreported: _Failure | None = None
        self._has_ever_failed = False

    def create(self, contents: Array) -> Storage:
        storage = Storage(self.device, contents.shape, contents.dtype)
        with self._lock:
            storage.buffer = self._allocate(storage)
            self.device.write(storage.buffer, contents)
        return storage

    def write(self, storage: Storage, contents: Array) -> None:
        with self._lock:
            _check_alive(storage)
            # Queued jobs keep the old buffer, so they neither see this write nor have to run before it.
            buffer = self._allocate(storage) if self._queue else storage.buffer
            self.device.write(buffer, contents)
            storage.buffer, storage.failure = buffer, None

    def dispatch(self, call: BoundStage, graph: str, storages: Sequence[Storage], input_count: int) -> None:
        """Run a plan on inputs and then outputs. `graph` names it if it fails. Only one with no loop can wait."""
        with self._lock:
            buffers, outputs = [], storages[input_count:]
            for storage in storages:
                if (buffer := storage._contents[0]) is None:
                    _check_alive(storage)
                buffers.append(buffer)
            if not call.is_whole:
                self._flush()
            if self._has_ever_failed:
                failure = next(filter(None, (storage.failure for storage in storages[:input_count])), None)
                for storage in outputs:
                    storage.failure = failure
                if failure:
                    return
            if not call.is_whole:
                self._run_now(call, graph, buffers, outputs)
                return
            self._queue.append((Job(call.program, buffers), graph, outputs))
            if len(self._queue) >= MOST_QUEUED_JOBS:
                self._flush()

    def read(self, storage: Storage, destination: Array) -> None:
        """Raises for a failure that no read has reported yet, and for one that `storage` depends on."""
        with self._lock:
            _check_alive(storage)
            self._flush()
            failure, self._unreported = self._unreported or storage.failure, None
            if failure:
                raise failure.error()
            destination[...] = self.device.download(storage.buffer)

    def release(self, storage: Storage) -> None:
        """The memory is freed once the jobs that use it have run."""
        with self._lock:
            storage.buffer = None

    def abandon(self) -> None:
        """Drop the queued jobs. It is for when nothing will be read any more."""
        with self._lock:
            self._queue.clear()

    def _allocate(self, storage: Storage) -> Any:
        if self._queue:
            self._queued_bytes += storage.nbytes
            if self._queued_bytes > MOST_QUEUED_BYTES:
                self._flush()
        return self.device.allocate(storage.shape, storage.dtype)

    def _run_now(self, call: BoundStage, graph: str, buffers: list[Any], outputs: Sequence[Storage]) -> None:
        given = range(len(buffers) - len(outputs), len(buffers))
        buffers += [None] * len(call.executable.plan.carried)
        try:
            call.run(buffers, given)
        except BaseException as error:
            self._fail([graph], outputs, error)
        else:
            for storage, number in zip(outputs, given):
                storage.buffer = buffers[number]

    def _flush(self) -> None:
        queue, self._queue, self._queued_bytes = self._queue, [], 0
        if not queue:
            return
        try:
            submit(self.device, [job for job, _, _ in queue])
        except BaseException as error:
            # A device does not say how far it came, so nothing that the submission writes can be trusted.
            written = (zip(outputs, job.buffers[-len(outputs) :]) for job, _, outputs in queue)
            spoilt = [storage for pairs in written for storage, buffer in pairs if storage.buffer is buffer]
            failure = self._fail(list(dict.fromkeys(graph for _, graph, _ in queue)), spoilt, error)
            if len(failure.graphs) > 1:
                failure.graphs = next(([graph] for job, graph, _ in queue if self._fails_alone(job)), failure.graphs)

    def _fail(self, graphs: Sequence[str], spoilt: Sequence[Storage], error: BaseException) -> _Failure:
        failure, self._has_ever_failed = _Failure(graphs, error), True
        for storage in spoilt:
            storage.failure = failure
        if not isinstance(error, Exception):
            raise error
        self._unreported = self._unreported or failure
        return failure

    def _fails_alone(self, job: Job) -> bool:
        """Running a job again does no harm when its outputs are already given up."""
        try:
            submit(self.device, [job])
        except Exception:
            return True
        return False


def _check_alive(storage: Storage) -> None:
    if storage.buffer is None:
        raise DestroyedTensorError(f"a tensor of {storage.dtype}{list(storage.shape)} has been destroyed")
