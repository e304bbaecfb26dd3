"""A device with its timeline, and the `ml` object that makes one."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from typing import Any, Literal, Self, get_args

import numpy as np

from niello.engine.model import feeds
from niello.errors import ArgumentError, DataTypeError, ShapeError
from niello.ir.dtypes import Array
from niello.runtime import devices
from niello.runtime.context import Storage
from niello.webnn import arguments, descriptors, limits
from niello.webnn.descriptors import DataType
from niello.webnn.graph import MLGraph
from niello.webnn.limits import Record
from niello.webnn.owner import Owner
from niello.webnn.tensor import MLTensor, own_tensor

PowerPreference = Literal["default", "high-performance", "low-power"]


class MLContext(Owner):
    """Made by `ml.create_context`. Its writes, dispatches and reads take effect in call order. Threads may share one.

    A `with` block destroys it at its end.
    """

    def __init__(self, device: devices.Device, accelerated: bool) -> None:
        super().__init__(device)
        self._accelerated = accelerated
        self._lost: Future[Record] = Future()
        self._lost.set_running_or_notify_cancel()  # So that no caller can cancel it.
        if when_lost := getattr(device, "when_lost", None):
            when_lost(self._lose)

    @property
    def accelerated(self) -> bool:
        """The preference that it was made with."""
        return self._accelerated

    @property
    def lost(self) -> Future[Record]:
        """Resolves, with a `message`, when the context is destroyed or its GPU is lost."""
        return self._lost

    def create_tensor(
        self, data_type: DataType, shape: Sequence[int], *, readable: bool = False, writable: bool = False
    ) -> MLTensor:
        """A tensor of zeros on the device. Any tensor can be dispatched; the flags allow reading and writing it too."""
        self._check_alive()
        dtype = descriptors.to_dtype(data_type)
        storage = self._timeline.create(np.broadcast_to(np.zeros((), dtype), descriptors.to_shape(shape, dtype)))
        return MLTensor(self, storage, readable=bool(readable), writable=bool(writable))

    def create_constant_tensor(
        self, input_data: Any, *, data_type: DataType | None = None, shape: Sequence[int] | None = None
    ) -> MLTensor:
        """A copy of `input_data` that `MLGraphBuilder.constant` takes, in any number of builders, without another.

        The type and shape default to the data's own.
        """
        self._check_alive()
        array = descriptors.described_contents(input_data, data_type, shape).copy()
        return MLTensor(self, Storage(self._timeline.device, array.shape, array.dtype), constant=array)

    def write_tensor(self, tensor: MLTensor, input_data: Any) -> None:
        """Copy in an array of the tensor's type and size, or as many raw bytes. Earlier dispatches never see it."""
        self._check_alive()
        if not own_tensor(self, tensor, "the tensor").writable:
            raise ArgumentError(f"{tensor} was not created with writable=True")
        storage = tensor._storage
        self._timeline.write(storage, descriptors.contents(input_data, storage.dtype, storage.shape))

    def read_tensor(self, tensor: MLTensor, output_data: Any = None) -> Array:
        """Run the queued dispatches, and return a copy of the tensor. Raises DeviceError if one of them failed.

        With `output_data`, a dense array of the tensor's type or a bytearray, the copy is made at the start of that.
        """
        self._check_alive()
        if not own_tensor(self, tensor, "the tensor").readable:
            raise ArgumentError(f"{tensor} was not created with readable=True")
        storage = tensor._storage
        result = np.empty(storage.shape, storage.dtype) if output_data is None else _destination(output_data, storage)
        self._timeline.read(storage, result)
        self._check_alive()  # If another thread has just destroyed the context, the queue may never have run.
        return result

    def dispatch(self, graph: MLGraph, inputs: Mapping[str, MLTensor], outputs: Mapping[str, MLTensor]) -> None:
        """Queue a run of `graph`, with a tensor of its own for each input and output, and return at once."""
        self._check_graph(graph)
        graph._dispatch(inputs, outputs)

    def compute(self, graph: MLGraph, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Run `graph` on arrays and return its outputs by name, with no tensors to manage."""
        self._check_graph(graph)
        variants = graph._alive()
        return variants.run(feeds.to_inputs(variants.plan.inputs, inputs))

    def op_support_limits(self) -> Record:
        """The data types and ranks that each operator takes, as in `limits["conv2d"]["input"]["data_types"]`."""
        return limits.support_limits(self._timeline.device.target)

    def destroy(self) -> None:
        """Drop the queued work, and destroy the context's graphs and tensors."""
        with self._members_lock:
            if self._is_destroyed:
                return
            self._is_destroyed = True
        for member in list(self._members):
            member.destroy()
        self._timeline.abandon()
        self._lose("the context has been destroyed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def _lose(self, message: str) -> None:
        with contextlib.suppress(futures.InvalidStateError):  # The first cause stands.
            self._lost.set_result(Record(message=message))

    def _check_graph(self, graph: MLGraph) -> None:
        self._check_alive()
        if not isinstance(graph, MLGraph):
            raise ArgumentError(f"the graph must be an MLGraph, not {type(graph).__name__}")
        if graph._context is not self:
            raise ArgumentError(f"{graph._name} belongs to another context")


def _destination(output_data: Any, storage: Storage) -> Array:
    """The start of the caller's buffer, with the tensor's type and shape."""
    try:
        array = np.asarray(memoryview(output_data))
    except (TypeError, ValueError):
        raise ArgumentError(f"output_data must be an array or a bytearray, not {type(output_data).__name__}") from None
    if not array.flags.writeable or not array.flags.c_contiguous:
        raise ArgumentError("output_data must be writable and contiguous")
    if array.dtype not in (storage.dtype, np.uint8):
        raise DataTypeError(f"a tensor of {storage.dtype} cannot be read into {array.dtype}")
    if array.nbytes < storage.nbytes:
        raise ShapeError(f"the tensor has {storage.nbytes} bytes, but output_data has room for {array.nbytes}")
    return np.ndarray(storage.shape, storage.dtype, array.data)


class ML:
    """The entry point, as `navigator.ml` is in a browser."""

    def create_context(
        self,
        *,
        device_type: str = "cpu",
        power_preference: PowerPreference = "default",
        accelerated: bool = True,
        threads: int | None = None,
    ) -> MLContext:
        """A context on the device of that name: one built in, or one added with `niello.register_device`.

        `power_preference` and `accelerated` are the standard's hints, and choose nothing here. `threads` defaults to
        NIELLO_THREADS, or else to the cores available.
        """
        arguments.choice("power_preference", power_preference, get_args(PowerPreference))
        return MLContext(devices.create(device_type, threads), bool(accelerated))


ml = ML()
