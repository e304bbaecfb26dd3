"""The blobs of a saved model. A weight that both the graph and the code need is stored once, in the code's layout."""

from __future__ import annotations

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from niello.ir import dtypes
from niello.ir.dtypes import Array, DType
from niello.runtime.storage.container import Blob

_MOST_PERMUTED_AXES = 5
_TYPES = {dtype.name: dtype for dtype in dtypes.SUPPORTED}


class Store:
    def __init__(self) -> None:
        self.blobs: list[Array] = []
        self._numbers: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        self._packed: defaultdict[tuple[DType, int], list[Array]] = defaultdict(list)

    def add(self, blob: Blob) -> int:
        """The number of the blob with these contents."""
        data = np.frombuffer(blob, np.uint8) if isinstance(blob, bytes) else blob.ravel().view(np.uint8)
        alike = self._numbers[len(data), zlib.crc32(data.data)]
        for number in alike:
            if np.array_equal(self.blobs[number], data):
                return number
        alike.append(len(self.blobs))
        self.blobs.append(data)
        return alike[-1]

    def offer(self, constants: Iterable[Array]) -> None:
        """Note the arrays that may be the graph's tensors packed as panels."""
        for constant in constants:
            if constant.ndim >= 3 and constant.size:
                self._packed[_fingerprint(constant)].append(constant)

    def add_tensor(self, tensor: Array) -> dict[str, Any]:
        """The entry from which `read_tensor` gives it back, bit for bit."""
        entry = {"dtype": tensor.dtype.name, "shape": tensor.shape}
        if 2 <= tensor.ndim <= _MOST_PERMUTED_AXES:
            for panels in self._packed.get(_fingerprint(tensor), ()):
                if layout := _layout_in(panels, tensor):
                    return {**entry, "blob": self.add(panels), "panels": layout}
        return {**entry, "blob": self.add(tensor)}


def read_tensor(entry: Mapping[str, Any], blobs: Sequence[Array]) -> Array:
    elements, shape = blobs[entry["blob"]].view(_TYPES[entry["dtype"]]), entry["shape"]
    if (layout := entry.get("panels")) is None:
        return elements.reshape(shape)
    matrices = _matrices(elements.reshape(layout["shape"]), layout["columns"])
    permuted = matrices.reshape([shape[axis] for axis in layout["axes"]])
    return np.ascontiguousarray(permuted.transpose(np.argsort(layout["axes"])))


def _matrices(panels: Array, columns: int) -> Array:
    # Not the IR's `Unpack`, which is free to change.
    batch, count, rows, width = panels.shape
    return panels.swapaxes(1, 2).reshape(batch, rows, count * width)[..., :columns]


def _layout_in(panels: Array, tensor: Array) -> dict[str, Any] | None:
    shape = math.prod(panels.shape[:-3]), *panels.shape[-3:]
    columns, rest = divmod(tensor.size, shape[0] * shape[2])
    if rest or not 0 < columns <= shape[1] * shape[3]:
        return None
    stored = _bits(_matrices(panels.reshape(shape), columns)).ravel()
    for axes in itertools.permutations(range(tensor.ndim)):
        permuted = _bits(tensor).transpose(axes)
        if np.array_equal(permuted.flat[:64], stored[:64]) and np.array_equal(permuted, stored.reshape(permuted.shape)):
            return {"shape": shape, "columns": columns, "axes": axes}
    return None


def _fingerprint(array: Array) -> tuple[DType, int]:
    """Neither reordering the elements nor padding them with zeros changes it."""
    return array.dtype, int(_bits(array).sum(dtype=np.uint64))


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")
