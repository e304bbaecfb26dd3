"""Operators that move elements. Negative indices count from the end, and those out of range are clamped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, get_args

from niello.errors import ArgumentError, ShapeError
from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites import indexing, padding, shapes
from niello.ir.composites.elementwise import cast, clamp
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import INT64
from niello.webnn import arguments
from niello.webnn.limits import ANY, INDICES
from niello.webnn.operand import MLOperand
from niello.webnn.recording import Recorder, operator, shaped

PaddingMode = Literal["constant", "edge", "reflection"]

_MOST_PARTS = 8192
_NOT_SCALAR = ANY.from_rank(1)


class MovementOperators(Recorder):
    @operator(ANY)
    def reshape(self, input: MLOperand, new_shape: Sequence[int | str], *, label: str = "") -> MLOperand:
        """The same elements in row-major order, under another shape. No dimension is inferred."""
        return MLOperand(shapes.reshape(input._value, self._sizes("new_shape", new_shape)))

    @operator(ANY)
    def expand(self, input: MLOperand, new_shape: Sequence[int | str], *, label: str = "") -> MLOperand:
        """Broadcast to `new_shape`."""
        return MLOperand(self._ir.broadcast(input._value, self._sizes("new_shape", new_shape)))

    @operator(ANY)
    def transpose(self, input: MLOperand, *, permutation: Sequence[int] | None = None, label: str = "") -> MLOperand:
        """Axis `k` of the result is axis `permutation[k]` of the input. The default reverses the axes."""
        x = input._value
        order = range(x.rank)[::-1] if permutation is None else arguments.wholes("permutation", permutation, x.rank)
        return MLOperand(shapes.transpose(x, order))

    @operator(ANY)
    def reverse(self, input: MLOperand, *, axes: Sequence[int] | None = None, label: str = "") -> MLOperand:
        """Reverse the order of the elements along `axes`, which default to all."""
        return MLOperand(shapes.reverse(input._value, arguments.axes(axes, input._value.rank)))

    @operator(_NOT_SCALAR)
    def concat(self, inputs: Sequence[MLOperand], axis: int, *, label: str = "") -> MLOperand:
        """Join along `axis`. All other dimensions must agree."""
        arguments.whole("the number of inputs", len(inputs), 1, _MOST_PARTS)
        parts = [part._value for part in inputs]
        return MLOperand(shapes.concat(parts, arguments.axis(axis, parts[0].rank)))

    @operator(_NOT_SCALAR, outputs=_NOT_SCALAR)
    def split(
        self, input: MLOperand, splits: int | Sequence[int | str], *, axis: int = 0, label: str = ""
    ) -> list[MLOperand]:
        """Cut along `axis`, into that number of equal parts or into parts of those sizes."""
        x = input._value
        axis = arguments.axis(axis, x.rank)
        if arguments.is_list(splits):
            sizes = self._sizes("splits", splits)
        else:
            count = arguments.whole("splits", splits, 1, _MOST_PARTS)
            self._ir.require(x.shape[axis] % count, "==", 0, f"{count} equal parts cannot make up {x.shape[axis]}")
            sizes = (x.shape[axis] // count,) * count
        return [MLOperand(part) for part in shapes.split(x, axis, sizes)]

    @operator(ANY)
    def slice(
        self,
        input: MLOperand,
        starts: Sequence[int],
        sizes: Sequence[int | str],
        *,
        strides: Sequence[int] | None = None,
        label: str = "",
    ) -> MLOperand:
        """The window of `sizes` that begins at `starts`, with every `strides`-th element of it."""
        x = input._value
        steps = (1,) * x.rank if strides is None else arguments.wholes("strides", strides, x.rank, least=1)
        spans = zip(arguments.wholes("starts", starts, x.rank), self._sizes("sizes", sizes, x.rank), steps)
        for axis, (start, size, step) in enumerate(spans):
            self._ir.require(start + size, "<=", x.shape[axis], f"{size} elements from {start} on overrun axis {axis}")
            x = shapes.narrow(x, axis, start, dims.ceil_div(size, step), step)
        return MLOperand(x)

    @operator(ANY)
    def pad(
        self,
        input: MLOperand,
        beginning_padding: Sequence[int],
        ending_padding: Sequence[int],
        *,
        mode: PaddingMode = "constant",
        value: float = 0,
        label: str = "",
    ) -> MLOperand:
        """Extend each axis at both ends: with `value`, with its edge element, or with its mirror image about that."""
        x = input._value
        before = arguments.wholes("beginning_padding", beginning_padding, x.rank)
        after = arguments.wholes("ending_padding", ending_padding, x.rank)
        fill = arguments.number("value", value, x.dtype)
        if arguments.choice("mode", mode, get_args(PaddingMode)) == "constant":
            return MLOperand(shapes.pad(x, before, after, fill))
        if mode == "edge":
            return MLOperand(padding.pad_edge(x, before, after))
        for amount, extent in zip(map(max, before, after), x.shape):
            self._ir.require(amount + 1, "<=", extent, f"a dimension of {extent} is too small to reflect {amount}")
        return MLOperand(padding.pad_reflect(x, before, after))

    @operator(ANY)
    def tile(self, input: MLOperand, repetitions: Sequence[int], *, label: str = "") -> MLOperand:
        """Repeat the whole input so many times along each axis."""
        x = input._value
        return MLOperand(shapes.tile(x, arguments.wholes("repetitions", repetitions, x.rank, least=1)))

    @operator(ANY.from_rank(2))
    def triangular(self, input: MLOperand, *, upper: bool = True, diagonal: int = 0, label: str = "") -> MLOperand:
        """Keep a diagonal of the last two axes and all above it, or else below. A positive `diagonal` lies higher."""
        return MLOperand(
            indexing.triangular(input._value, arguments.whole("diagonal", diagonal, -(2**31), 2**31 - 1), upper)
        )

    @operator(_NOT_SCALAR, indices=INDICES, output=ANY)
    def gather(self, input: MLOperand, indices: MLOperand, *, axis: int = 0, label: str = "") -> MLOperand:
        """The slices at `indices` along `axis`. The dimensions of `indices` take the place of that axis."""
        x = input._value
        axis = arguments.axis(axis, x.rank)
        return MLOperand(indexing.gather(x, _clamped(indices._value, x.shape[axis]), axis))

    @operator(_NOT_SCALAR, indices=INDICES.from_rank(1))
    def gather_elements(self, input: MLOperand, indices: MLOperand, *, axis: int = 0, label: str = "") -> MLOperand:
        """One element for each index, which gives its position along `axis`. The other dimensions must agree."""
        x = input._value
        axis = arguments.axis(axis, x.rank)
        return MLOperand(indexing.gather_elements(x, _element_indices(x, indices, axis), axis))

    @operator(_NOT_SCALAR, indices=INDICES.from_rank(1), output=ANY)
    def gather_nd(self, input: MLOperand, indices: MLOperand, *, label: str = "") -> MLOperand:
        """One slice for each tuple along the last axis of `indices`, which indexes the input's leading axes."""
        return MLOperand(indexing.gather_nd(input._value, _tuple_indices(input._value, indices._value)))

    @operator(_NOT_SCALAR, indices=INDICES.from_rank(1))
    def scatter_elements(
        self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, axis: int = 0, label: str = ""
    ) -> MLOperand:
        """A copy of the input with `updates` where `gather_elements` would read. The last of equal indices wins."""
        x = input._value
        axis = arguments.axis(axis, x.rank)
        return MLOperand(indexing.scatter_elements(x, _element_indices(x, indices, axis), updates._value, axis))

    @operator(_NOT_SCALAR, indices=INDICES.from_rank(1), updates=ANY)
    def scatter_nd(self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, label: str = "") -> MLOperand:
        """A copy of the input with `updates` where `gather_nd` would read. The last of equal indices wins."""
        x = input._value
        return MLOperand(indexing.scatter_nd(x, _tuple_indices(x, indices._value), updates._value))


def _clamped(indices: Value, extents: Dim | Shape) -> Value:
    limit = indices.builder.sizes(extents)
    return clamp(cast(indices, INT64), -limit, limit - 1)


def _element_indices(x: Value, indices: MLOperand, axis: int) -> Value:
    if indices._value.rank != x.rank:
        raise ShapeError(f"indices must have the input's rank, {x.rank}")
    fitted = shaped("indices", indices, shapes.replaced(x.shape, axis, indices._value.shape[axis]))
    return _clamped(fitted, x.shape[axis])


def _tuple_indices(x: Value, indices: Value) -> Value:
    length = indices.shape[-1]
    if not isinstance(length, int) or length > x.rank:
        raise ArgumentError(f"tuples of {length} indices do not fit an input of rank {x.rank}")
    return _clamped(indices, x.shape[:length])
