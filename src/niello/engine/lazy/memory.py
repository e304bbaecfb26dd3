"""Where the buffers of lazy values live: on the host, or on a device that has memory of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from niello.ir.dtypes import BOOL, Array, DType
from niello.runtime.devices import Device
from niello.runtime.devices.host import HostMemory, zeroed


class Memory:
    """The host's, which all devices whose buffers are arrays share."""

    def __init__(self, device: Device | HostMemory) -> None:
        self.upload, self.write, self.download = device.upload, device.write, device.download

    def allocate(self, length: int, *types: DType) -> list[Any]:
        """A buffer of each type. Those of bools are all false."""
        return zeroed(*((length, dtype) for dtype in types))

    def clear(self, bitmap: Any, length: int) -> None:
        bitmap.fill(False)


class _DeviceMemory(Memory):
    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._device = device

    def allocate(self, length: int, *types: DType) -> list[Any]:
        buffers = [self._device.allocate((length,), dtype) for dtype in types]
        for buffer, dtype in zip(buffers, types):
            if dtype == BOOL:
                self.clear(buffer, length)
        return buffers

    def clear(self, bitmap: Any, length: int) -> None:
        if clear := getattr(self._device, "clear", None):
            clear(bitmap)
        else:
            self.write(bitmap, np.zeros(length, BOOL))


HOST = Memory(HostMemory())


def memory_of(device: Device) -> Memory:
    return HOST if isinstance(device, HostMemory) else _DeviceMemory(device)


class Frozen:
    """A one-dimensional tensor that never changes, so each memory that has needed it keeps its copy."""

    __slots__ = ("_copies", "length")

    def __init__(self, buffer: Any, length: int, memory: Memory = HOST) -> None:
        self._copies, self.length = {memory: buffer}, length

    @property
    def array(self) -> Array:
        if HOST not in self._copies:
            memory, buffer = next(iter(self._copies.items()))
            self._copies[HOST] = memory.download(buffer)
        array: Array = self._copies[HOST]
        return array

    def within(self, memory: Memory) -> Any:
        if memory not in self._copies:
            self._copies[memory] = memory.upload(self.array)
        return self._copies[memory]
