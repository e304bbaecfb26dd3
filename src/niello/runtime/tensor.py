"""Data that stays on a device."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from niello.errors import ArgumentError
from niello.ir import dtypes
from niello.ir.dtypes import Array, DType
from niello.runtime import devices
from niello.runtime.devices import Device

Shape = tuple[int, ...]


class Contents(NamedTuple):
    """The elements are the front of a buffer whose shape is `room`, which may be longer along one axis."""

    buffer: Any
    shape: Shape
    room: Shape


class Tensor:
    """A copy of `array` in a device's memory. `Model.run` reads it there, and writes it if it is among `into`."""

    __slots__ = ("_contents", "_device", "dtype")

    def __init__(self, array: npt.ArrayLike, device: str = "cpu") -> None:
        self._device, given = devices.create(device), np.asarray(array)
        self.dtype = dtypes.supported(given.dtype.newbyteorder("="))
        self._contents = self._holding(given.astype(self.dtype, copy=False), given.shape)

    @classmethod
    def _around(cls, device: Device, buffer: Any, shape: Shape, dtype: DType) -> Self:
        """One whose elements are those of a buffer that exists already."""
        tensor = object.__new__(cls)
        tensor._device, tensor.dtype, tensor._contents = device, dtype, Contents(buffer, shape, shape)
        return tensor

    @property
    def shape(self) -> Shape:
        return self._contents.shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def numpy(self) -> Array:
        """A copy of its elements."""
        return np.array(self._elements(self._contents))

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a Tensor's elements can only be read as a copy")
        return np.asarray(self.numpy(), dtype)

    def __copy__(self) -> Self:
        """Two tensors never share a buffer, since either may be updated in place."""
        contents = self._contents
        return self._around(self._device, self._with_room(contents, contents.shape).buffer, contents.shape, self.dtype)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> Any:
        raise ArgumentError("a Tensor stays on its device and cannot be pickled; pickle its numpy()")

    def __repr__(self) -> str:
        return f"<niello.Tensor {self.dtype}{list(self.shape)}>"

    def _with_room(self, contents: Contents, room: Shape) -> Contents:
        return self._holding(self._elements(contents), room)

    def _elements(self, contents: Contents) -> Array:
        whole = self._device.download(contents.buffer)
        return whole if contents.shape == contents.room else whole[tuple(map(slice, contents.shape))]

    def _holding(self, array: Array, room: Shape) -> Contents:
        buffer, whole = self._device.allocate(room, self.dtype), array
        if room != array.shape:
            whole = np.zeros(room, self.dtype)
            whole[tuple(map(slice, array.shape))] = array
        self._device.write(buffer, whole)
        return Contents(buffer, array.shape, room)
