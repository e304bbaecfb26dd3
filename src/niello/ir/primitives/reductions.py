"""Primitives that combine many elements into each of theirs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from niello.ir import dims, scalar, terms
from niello.ir.dims import Shape, concrete
from niello.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.primitives.movement import Pad, read_padded
from niello.ir.primitives.views import Windows
from niello.ir.scalar import ScalarOp
from niello.ir.terms import Term


def _total_type(function: ScalarOp, x: Array) -> DType:
    """NumPy adds one by one along every axis but the last, which drifts in float32."""
    return FLOAT64 if function is scalar.ADD and x.dtype == FLOAT32 else x.dtype


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduces `axes`, which are in order and stay with size 1."""

    function: ScalarOp
    axes: tuple[int, ...]

    def infer(self, *operands: Node) -> Type:
        (x,) = operands
        shape = tuple(1 if axis in self.axes else extent for axis, extent in enumerate(x.shape))
        return self.function.result_type(x.dtype, x.dtype), shape

    def reference(self, x: Array) -> Array:
        ufunc: Any = self.function.reference
        start = self.function.start(x.dtype)
        return np.asarray(
            ufunc.reduce(x, self.axes, _total_type(self.function, x), keepdims=True, initial=start), x.dtype
        )

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        (x,) = node.inputs
        reduced = read.variables([x.shape[axis] for axis in self.axes])
        along = dict(zip(self.axes, reduced))
        return terms.fold(self.function, reduced, read(x, [along.get(axis, at) for axis, at in enumerate(index)]))


@dataclass(frozen=True)
class Scan(Primitive):
    """The running reduction along `axis`, each element included in its own."""

    function: ScalarOp
    axis: int
    is_sequential = True

    def infer(self, *operands: Node) -> Type:
        (x,) = operands
        return self.function.result_type(x.dtype, x.dtype), x.shape

    def reference(self, x: Array) -> Array:
        ufunc: Any = self.function.reference
        return np.asarray(ufunc.accumulate(x, self.axis, _total_type(self.function, x)), x.dtype)


@dataclass(frozen=True)
class Contract(Primitive):
    """The matrix product of [*batch, rows, depth] and [*batch, depth, columns]."""

    repeats = is_product = True

    def infer(self, *operands: Node) -> Type:
        a, b = operands
        return scalar.MUL.result_type(a.dtype, b.dtype), (*a.shape[:-1], b.shape[-1])

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        a, b = node.inputs
        *batch, row, column = index
        (depth,) = read.variables(a.shape[-1:])
        return terms.fold(scalar.ADD, (depth,), read(a, (*batch, row, depth)) * read(b, (*batch, depth, column)))


@dataclass(frozen=True)
class Gate(Contract):
    """A product in a loop, of dense rows and a packed matrix, as a recurrent cell has for each of its gates."""

    is_cached: bool  # Whether the matrix stays in the processor's cache from round to round.
    is_gate = True


@dataclass(frozen=True)
class HalfContract(Contract):
    """One of float16 numbers, so small that runs of `longest_run` products may be summed in float16."""

    longest_run: ClassVar[int] = 16


@dataclass(frozen=True)
class OuterSums(Primitive):
    """A `Contract` with its depth cut into `runs`, which are a new first axis of the result and add up to the product.

    It suits operands that are stored a step of the depth at a time, as those of a weight's gradient are.
    """

    runs: dims.Dim
    repeats = is_product = True

    def run_length(self, depth: dims.Dim) -> dims.Dim:
        return dims.ceil_div(depth, self.runs)

    def infer(self, *operands: Node) -> Type:
        dtype, shape = Contract().infer(*operands)
        return dtype, (self.runs, *shape)

    def reference(self, a: Array, b: Array) -> Array:
        runs, length = concrete([self.runs, self.run_length(a.shape[-1])])
        spans = (slice(run * length, (run + 1) * length) for run in range(runs))
        return np.stack([a[..., span] @ b[..., span, :] for span in spans])

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        a, b = node.inputs
        run, *batch, row, column = index
        depth = a.shape[-1]
        (step,) = read.variables([self.run_length(depth)])
        at = run * self.run_length(depth) + step
        product = read(a, (*batch, row, at)) * read(b, (*batch, at, column))
        return terms.fold(scalar.ADD, (step,), terms.within([depth - 1 - at], product, terms.literal(0, node.dtype)))


@dataclass(frozen=True)
class Conv(Primitive):
    """A convolution with channels last, in any number of spatial axes.

    The image is [batch, *space, channels]. The filter is one matrix for each group, [groups, depth, outputs], whose
    depth runs over the window and then the group's channels. The result is [batch, *positions, groups, outputs].
    """

    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    repeats = is_product = True

    @property
    def _padding(self) -> Pad:
        return Pad((0, *self.before, 0), (0, *self.after, 0))

    @property
    def _windows(self) -> Windows:
        return Windows(self.window, self.strides, self.dilations)

    def infer(self, *operands: Node) -> Type:
        image, filter_ = operands
        windows = self._windows.result_shape(self._padding.infer(image)[1])
        shape = (*windows[: image.rank - 1], filter_.shape[0], filter_.shape[2])
        return scalar.MUL.result_type(image.dtype, filter_.dtype), shape

    def reference(self, image: Array, filter_: Array) -> Array:
        groups, depth, outputs = filter_.shape
        windows = self._windows.reference(self._padding.reference(image, np.zeros((), image.dtype)))
        pixels = windows.shape[: image.ndim - 1]
        count, taps = concrete([dims.product(pixels), dims.product(self.window)])
        patches = windows.reshape(count, taps, groups, depth // taps).transpose(2, 0, 1, 3)
        products = patches.reshape(groups, count, depth) @ filter_
        return np.asarray(products.swapaxes(0, 1).reshape(*pixels, groups, outputs))

    def patch(self, node: Node, pixel: Shape, group: dims.Dim, taps: Shape, channel: dims.Dim, read: Reader) -> Term:
        """The element of the padded image that the filter's (`taps`, `channel`) meets at an output `pixel`."""
        image = node.inputs[0]
        index = self._windows.source_index((*pixel, *taps, group * self.group_channels(node) + channel), ())
        padding = self._padding
        return read_padded(read, image, index, padding.before, padding.after, terms.literal(0, image.dtype))

    def group_channels(self, node: Node) -> dims.Dim:
        return node.inputs[1].shape[1] // dims.product(self.window)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        *pixel, group, output = index
        extents = (*self.window, self.group_channels(node))
        reduced = read.variables(extents)
        value = self.patch(node, tuple(pixel), group, reduced[:-1], reduced[-1], read)
        weight = read(node.inputs[1], (group, dims.flatten(reduced, extents), output))
        return terms.fold(scalar.ADD, reduced, value * weight)


@dataclass(frozen=True)
class DirectConv(Conv):
    """One that must multiply each tap with its own pixel, so that a tap of 0 leaves no trace of that pixel."""


@dataclass(frozen=True)
class StrictConv(DirectConv):
    """One that must multiply the padding too, since a tap may be infinite or NaN."""
