"""Tensors in the GPU's memory."""

from __future__ import annotations

import math
import weakref

import numpy as np

from niello import settings
from niello.errors import DeviceError
from niello.ir.dtypes import Array, DType
from niello.runtime.devices import garbage
from niello.runtime.devices.gpu import adapter
from niello.runtime.devices.gpu.buffers import Block, GpuBuffer
from niello.runtime.devices.gpu.target import LARGEST_WORD

BYTE = np.dtype(np.uint8)
_WRITTEN_AT_ONCE = 32 << 20


class GpuMemory:
    def __init__(self) -> None:
        self.connection = adapter.connect()
        self.target = self.connection.target
        self._constants: weakref.WeakValueDictionary[int, GpuBuffer] = weakref.WeakValueDictionary()
        self._staged_bytes = 0
        self._checks = settings.checks()

    def allocate(self, shape: tuple[int, ...], dtype: DType, is_lasting: bool = False) -> GpuBuffer:
        count = math.prod(shape) * dtype.itemsize
        self.check_size(count, dtype.itemsize, f"a tensor of {dtype}{list(shape)}")
        return self._take(count, shape, dtype, is_lasting)

    def upload(self, array: Array) -> GpuBuffer:
        buffer = self.allocate(array.shape, array.dtype)
        self.write(buffer, array)
        return buffer

    def write(self, buffer: GpuBuffer, array: Array) -> None:
        data = np.ascontiguousarray(array, buffer.dtype).reshape(-1).view(BYTE)
        with self.connection.use():
            buffer.contents = None
            for start in range(0, len(data), _WRITTEN_AT_ONCE):
                part = data[start : start + _WRITTEN_AT_ONCE]
                if ragged := len(part) % 4:  # Copies go by words.
                    part = np.concatenate([part, np.zeros(4 - ragged, BYTE)])
                self.connection.queue.write_buffer(buffer.block.handle, start, part)

    def clear(self, buffer: GpuBuffer) -> None:
        with self.connection.use():
            encoder = self.connection.device.create_command_encoder()
            encoder.clear_buffer(buffer.block.handle)
            self.connection.queue.submit([encoder.finish()])

    def download(self, buffer: GpuBuffer) -> Array:
        if not buffer.nbytes:
            return np.empty(buffer.shape, buffer.dtype)
        contents, buffer.contents = buffer.contents, None
        if contents is None:
            with self.connection.use():
                contents = self.connection.queue.read_buffer(buffer.block.handle, 0, buffer.nbytes + -buffer.nbytes % 4)
        return np.frombuffer(contents, BYTE, buffer.nbytes).view(buffer.dtype).reshape(buffer.shape)

    def constant(self, array: Array) -> GpuBuffer:
        """`upload`, but only once for all the stages that use the array."""
        if (buffer := self._constants.get(id(array))) is None:
            buffer = self.allocate(array.shape, array.dtype, is_lasting=True)
            self.write(buffer, array)
            self._constants[id(array)], buffer.source = buffer, array
            # wgpu keeps a second copy of what is written until the queue has run.
            self._staged_bytes += array.nbytes
            if self._staged_bytes >= _WRITTEN_AT_ONCE:
                self._staged_bytes = 0
                self.wait()
        return buffer

    def wait(self) -> None:
        """Until all that was submitted has run."""
        with self.connection.use():
            self.connection.wait()

    def check_size(self, count: int, itemsize: int, what: str) -> None:
        target = self.connection.target
        if count > target.tensor_bytes:
            raise DeviceError(
                f"{what} takes {count:,} bytes, and {target.name} limits a buffer to {target.tensor_bytes:,}"
            )
        if count // itemsize > LARGEST_WORD:
            raise DeviceError(f"{what} has {count // itemsize:,} elements, and the GPU counts in 32 bits")

    def _take(self, count: int, shape: tuple[int, ...], dtype: DType, is_lasting: bool = False) -> GpuBuffer:
        with self.connection.use():
            buffer = GpuBuffer(self.connection.pool, self.connection.pool.take(count, is_lasting), shape, dtype)
            if self._checks:
                self._spoil(buffer.block)
        return buffer

    def _spoil(self, block: Block) -> None:
        self.connection.queue.write_buffer(block.handle, 0, garbage.spoil(np.empty(block.size, BYTE)))
