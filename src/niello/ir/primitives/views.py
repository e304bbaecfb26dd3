"""Primitives that compute nothing: each maps an index of its result to an index of its operand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from niello.ir import dims, terms
from niello.ir.dims import Dim, Shape, concrete
from niello.ir.dtypes import FLOAT32, INT32, Array, DType, is_float
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.terms import Term


@dataclass(frozen=True)
class View(Primitive):
    def result_shape(self, source: Shape) -> Shape:
        raise NotImplementedError

    def source_index(self, index: Shape, source: Shape) -> Shape:
        raise NotImplementedError

    def inverse(self, source: Shape) -> View | None:
        """The view that undoes this one, if it keeps every element exactly once."""
        return None

    def infer(self, *operands: Node) -> Type:
        return operands[0].dtype, self.result_shape(operands[0].shape)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        (source,) = node.inputs
        return read(source, self.source_index(index, source.shape))


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def result_shape(self, source: Shape) -> Shape:
        return self.shape

    def reference(self, x: Array) -> Array:
        return x.reshape(concrete(self.shape))

    def inverse(self, source: Shape) -> View:
        return Reshape(source)

    def source_index(self, index: Shape, source: Shape) -> Shape:
        # Axes that the two shapes share keep their index, even where the algebra could not prove as much.
        result: list[Dim] = []
        start = source_start = 0
        for end in range(1, len(self.shape) + 1):
            count = dims.product(self.shape[start:end])
            ends = range(source_start + 1, len(source) + 1)
            source_end = next((e for e in ends if dims.product(source[source_start:e]) == count), None)
            if source_end is not None:
                offset = dims.flatten(index[start:end], self.shape[start:end])
                result += dims.unflatten(offset, source[source_start:source_end])
                start, source_start = end, source_end
        return (*result, *dims.unflatten(dims.flatten(index[start:], self.shape[start:]), source[source_start:]))


@dataclass(frozen=True)
class Transpose(View):
    permutation: tuple[int, ...]

    def result_shape(self, source: Shape) -> Shape:
        return tuple(source[axis] for axis in self.permutation)

    def reference(self, x: Array) -> Array:
        return x.transpose(self.permutation)

    def inverse(self, source: Shape = ()) -> Transpose:
        return Transpose(tuple(map(self.permutation.index, range(len(self.permutation)))))

    def source_index(self, index: Shape, source: Shape) -> Shape:
        return self.inverse().result_shape(index)


@dataclass(frozen=True)
class Broadcast(View):
    """Repeats along the operand's axes of size 1. The rank stays."""

    shape: Shape
    repeats = True

    def result_shape(self, source: Shape) -> Shape:
        return self.shape

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, concrete(self.shape))

    def source_index(self, index: Shape, source: Shape) -> Shape:
        return tuple(0 if extent == 1 else position for position, extent in zip(index, source))


@dataclass(frozen=True)
class Slice(View):
    """`shape[k]` elements along each axis, `steps[k]` apart. Steps may be negative."""

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    def result_shape(self, source: Shape) -> Shape:
        return self.shape

    def reference(self, x: Array) -> Array:
        for axis, (start, step, count) in enumerate(zip(concrete(self.starts), self.steps, concrete(self.shape))):
            earlier = (slice(None),) * axis
            x = x[(*earlier, slice(start, None, step))][(*earlier, slice(count))]
        return x

    def source_index(self, index: Shape, source: Shape) -> Shape:
        return tuple(start + step * position for start, step, position in zip(self.starts, self.steps, index))


@dataclass(frozen=True)
class Windows(View):
    """Sliding windows: [batch, *space, channels] becomes [batch, *positions, *window, channels]."""

    window: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    repeats = True

    def result_shape(self, source: Shape) -> Shape:
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(self.window, self.dilations)]
        counts = [(extent - span) // stride + 1 for extent, span, stride in zip(source[1:], spans, self.strides)]
        return (source[0], *counts, *self.window, source[-1])

    def reference(self, x: Array) -> Array:
        space = x.strides[1:-1]
        steps = [step * factor for factors in (self.strides, self.dilations) for step, factor in zip(space, factors)]
        shape = concrete(self.result_shape(x.shape))
        return np.lib.stride_tricks.as_strided(x, shape, (x.strides[0], *steps, x.strides[-1]), writeable=False)

    def source_index(self, index: Shape, source: Shape) -> Shape:
        positions, taps = index[1 : 1 + len(self.window)], index[1 + len(self.window) : -1]
        space = (p * s + t * d for p, s, t, d in zip(positions, self.strides, taps, self.dilations))
        return (index[0], *space, index[-1])


@dataclass(frozen=True)
class Widened(View):
    """8- or 16-bit numbers as int32 or float32. Unlike a cast, it is fused into the product that reads it."""

    def infer(self, *operands: Node) -> Type:
        return FLOAT32 if is_float(operands[0].dtype) else INT32, operands[0].shape

    def reference(self, x: Array) -> Array:
        return x.astype(FLOAT32 if is_float(x.dtype) else INT32)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.convert(read(node.inputs[0], index), node.dtype)


@dataclass(frozen=True)
class Unpack(View):
    """A matrix stored as column panels: [..., panels, rows, width] is read as [..., rows, columns]."""

    columns: int
    packed_operand = 0

    @staticmethod
    def pack(matrix: Array, width: int, allocate: Callable[[tuple[int, ...], DType], Array] = np.empty) -> Array:
        """The panels of `matrix`. The last is filled up with zeros."""
        *batch, rows, columns = matrix.shape
        whole, ragged = divmod(columns, width)
        panels = allocate((*batch, whole + bool(ragged), rows, width), matrix.dtype)
        panels[..., :whole, :, :] = matrix[..., : whole * width].reshape(*batch, rows, whole, width).swapaxes(-2, -3)
        if ragged:
            panels[..., whole, :, :ragged] = matrix[..., whole * width :]
            panels[..., whole, :, ragged:] = 0
        return panels

    def result_shape(self, source: Shape) -> Shape:
        return (*source[:-3], source[-2], self.columns)

    def reference(self, x: Array) -> Array:
        *batch, panels, rows, width = x.shape
        return x.swapaxes(-2, -3).reshape(*batch, rows, panels * width)[..., : self.columns]

    def source_index(self, index: Shape, source: Shape) -> Shape:
        *batch, row, column = index
        return (*batch, column // source[-1], row, column % source[-1])
