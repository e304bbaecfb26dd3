"""Tensors with several elements in a byte, the first in its lowest bits. They are unpacked only if need be."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from niello.ir import dtypes, limits
from niello.ir.builder import Builder, Value
from niello.ir.dims import Shape
from niello.ir.dtypes import UINT8, Array, DType
from niello.ir.node import Node


@dataclass(frozen=True)
class Packed:
    """Each row of the bytes `data` begins with an equal share of the elements."""

    data: Array
    dtype: DType
    shape: tuple[int, ...]
    bits: int  # That each takes.

    @staticmethod
    def of(stream: Array, dtype: DType, shape: tuple[int, ...]) -> Packed:
        """From bytes that have no gap between the rows."""
        bits = dtypes.bits(dtype)
        has_rows = shape and shape[-1] * bits % 8 == 0
        return Packed(stream.reshape(math.prod(shape[:-1]) if has_rows else 1, -1), dtype, shape, bits)

    def unpacked(self) -> Array:
        codes = self._fields(self.data)[:, : math.prod(self.shape) // len(self.data)]
        return codes.reshape(self.shape).view(self.dtype)

    def lines(self, axis: int, part: slice) -> Array:
        """Some rows or columns of a matrix, each as a row of codes. Its rows, and the part, must begin on bytes."""
        if axis == 0:
            return self._fields(self.data[part])[:, : self.shape[1]]
        some = self.data[:, part.start * self.bits // 8 : -(-part.stop * self.bits // 8)]
        return self._fields(some)[:, : part.stop - part.start].T

    def _fields(self, data: Array) -> Array:
        if (bits := self.bits) == 8:
            return data
        fields = np.empty((len(data), data.shape[1] * 8 // bits), UINT8)
        period = 8 // math.gcd(bits, 8)  # After so many, a field begins on a byte again.
        for number in range(period):
            own, (byte, shift) = fields[:, number::period], divmod(number * bits, 8)
            low, high = (data[:, first :: period * bits // 8][:, : own.shape[1]] for first in (byte, byte + 1))
            own[...] = (low >> shift | high << 8 - shift if shift + bits > 8 else low >> shift) & (1 << bits) - 1
        return fields


class PackedConstant(Value):
    """A constant that is unpacked when its node is first asked for, which a block-quantised matrix never does."""

    packed: Packed

    def __init__(self, builder: Builder, packed: Packed) -> None:
        limits.check_shape(packed.shape)
        vars(self).update(builder=builder, packed=packed)

    @functools.cached_property
    def node(self) -> Node:
        return self.builder.constant(self.packed.unpacked()).node

    @property
    def dtype(self) -> DType:
        return self.packed.dtype

    @property
    def shape(self) -> Shape:
        return self.packed.shape

    @property
    def rank(self) -> int:
        return len(self.shape)
