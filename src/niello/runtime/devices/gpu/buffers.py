"""Memory on the GPU."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque
from typing import Any, NamedTuple

from niello.ir.dtypes import Array, DType
from niello.runtime.devices.gpu import abi

_MOST_SPARE_BYTES = 256 << 20


class Block(NamedTuple):
    serial: int
    size: int
    handle: Any


class Pool:
    """Blocks that are no longer used wait here. The queue runs in order, so one may be reused at once."""

    def __init__(self, device: Any, largest: int) -> None:
        self._device, self._largest = device, largest
        self._serials = itertools.count()
        self._spare: defaultdict[int, list[Block]] = defaultdict(list)
        self._spare_bytes = 0
        # The garbage collector would finalise a handle together with a buffer that was its only owner.
        self._handles: dict[int, Any] = {}
        self.returned: deque[Block] = deque()  # Finalisers append to it, on any thread and at any time.

    def take(self, count: int, is_lasting: bool = False) -> Block:
        """A block of at least `count` bytes. The oldest comes first, so that each run finds its bind groups again.

        Sizes are rounded up so that blocks fit each other's uses, except for one that will not come back soon.
        """
        import wgpu

        while self.returned:
            block = self.returned.popleft()
            self._spare[block.size].append(block)
            self._spare_bytes += block.size
        grain = abi.PADDING if is_lasting else max(abi.PADDING, 1 << max(count.bit_length() - 4, 0))
        size = min(max(-(-count // grain), 1) * grain, self._largest)
        if spare := self._spare[size]:
            spare.remove(block := min(spare))
            self._spare_bytes -= size
            return block
        if self._spare_bytes > _MOST_SPARE_BYTES:
            self._free_spare()
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
        try:
            handle = self._device.create_buffer(size=size, usage=usage)
        except wgpu.GPUOutOfMemoryError:
            self._free_spare()
            handle = self._device.create_buffer(size=size, usage=usage)
        self._handles[serial := next(self._serials)] = handle
        return Block(serial, size, handle)

    def _free_spare(self) -> None:
        for block in itertools.chain.from_iterable(self._spare.values()):
            self._handles.pop(block.serial).destroy()  # A bind group may still refer to it.
        self._spare.clear()
        self._spare_bytes = 0


class GpuBuffer:
    """A tensor on the GPU. Its block goes back to the pool when it is dropped."""

    __slots__ = ("__weakref__", "_pool", "block", "contents", "dtype", "is_awaited", "shape", "source")

    def __init__(self, pool: Pool, block: Block, shape: tuple[int, ...], dtype: DType) -> None:
        self._pool, self.block, self.shape, self.dtype = pool, block, shape, dtype
        self.source: Array | None = None  # The constant that it holds, whose identity must not pass to another.
        self.is_awaited = False
        self.contents: memoryview | None = None  # What the last submission brought back, if it is awaited.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __del__(self) -> None:
        self._pool.returned.append(self.block)
