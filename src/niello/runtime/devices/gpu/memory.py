"""Tensors in the GPU's memory."""

from __future__ import annotations

import math
import weakref

import numpy as np

from niello import settings
from niello.errors import DeviceError
from niello.ir.dtypes import Array, DType
from niello.runtime.devices import garbage
from niello.runtime.devices.gpu import abi, adapter
from niello.runtime.devices.gpu.buffers import Block, GpuBuffer

BYTE = np.dtype(np.uint8)


class GpuMemory:
    def __init__(self) -> None:
        self.connection = adapter.connect()
        self.target = self.connection.target
        self._constants: weakref.WeakValueDictionary[int, GpuBuffer] = weakref.WeakValueDictionary()
        self._checks = settings.checks()

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> GpuBuffer:
        count = math.prod(shape) * abi.stored(dtype).itemsize
        self.check_size(count, f"a tensor of {dtype}{list(shape)}")
        return self._take(count, shape, dtype)

    def upload(self, array: Array) -> GpuBuffer:
        buffer = self.allocate(array.shape, array.dtype)
        self.write(buffer, array)
        return buffer

    def write(self, buffer: GpuBuffer, array: Array) -> None:
        if array.size:
            stored = np.ascontiguousarray(array, abi.stored(buffer.dtype)).reshape(-1).view(BYTE)
            with self.connection.use():
                self.connection.queue.write_buffer(buffer.block.handle, 0, stored)

    def clear(self, buffer: GpuBuffer) -> None:
        with self.connection.use():
            encoder = self.connection.device.create_command_encoder()
            encoder.clear_buffer(buffer.block.handle)
            self.connection.queue.submit([encoder.finish()])

    def download(self, buffer: GpuBuffer) -> Array:
        if not buffer.nbytes:
            return np.empty(buffer.shape, buffer.dtype)
        with self.connection.use():
            contents = self.connection.queue.read_buffer(buffer.block.handle, 0, buffer.nbytes)
        stored = np.frombuffer(contents, abi.stored(buffer.dtype)).reshape(buffer.shape)
        with np.errstate(all="ignore"):  # What was never written may be anything.
            return stored.astype(buffer.dtype, copy=not stored.flags.writeable)

    def constant(self, array: Array) -> GpuBuffer:
        """`upload`, but only once for all the stages that use the array."""
        if (buffer := self._constants.get(id(array))) is None:
            buffer = self._constants[id(array)] = self.upload(array)
            buffer.source = array
        return buffer

    def check_size(self, count: int, what: str) -> None:
        if count > self.target.buffer_bytes:
            raise DeviceError(
                f"{what} takes {count:,} bytes on the GPU, "
                f"and {self.target.name} limits a buffer to {self.target.buffer_bytes:,}"
            )

    def _take(self, count: int, shape: tuple[int, ...], dtype: DType) -> GpuBuffer:
        with self.connection.use():
            buffer = GpuBuffer(self.connection.pool, self.connection.pool.take(count), shape, dtype)
            if self._checks:
                self._spoil(buffer.block)
        return buffer

    def _spoil(self, block: Block) -> None:
        self.connection.queue.write_buffer(block.handle, 0, garbage.spoil(np.empty(block.size, BYTE)))
