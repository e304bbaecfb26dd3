"""Primitives that move elements by a condition on the index, or by indices that arrive as data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from niello.errors import IndexRangeError
from niello.ir import terms
from niello.ir.dims import Dim, Shape, concrete
from niello.ir.dtypes import Array
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.scalar import ScalarOp
from niello.ir.terms import Term


def read_padded(read: Reader, source: Node, index: Sequence[Dim], before: Shape, after: Shape, fill: Term) -> Term:
    """An element of `source` as it would be with `fill` around it."""
    inner = [position - low for position, low in zip(index, before)]
    margins = [position for position, low in zip(inner, before) if low != 0]
    margins += [extent - 1 - position for position, extent, high in zip(inner, source.shape, after) if high != 0]
    return terms.within(margins, read(source, inner), fill)


@dataclass(frozen=True)
class Pad(Primitive):
    """Surrounds the first operand with the second, a scalar."""

    before: Shape
    after: Shape
    branches = True

    def infer(self, *operands: Node) -> Type:
        x = operands[0]
        return x.dtype, tuple(low + extent + high for low, extent, high in zip(self.before, x.shape, self.after))

    def reference(self, x: Array, fill: Array) -> Array:
        before, after = concrete(self.before), concrete(self.after)
        padded = np.full([sum(parts) for parts in zip(before, x.shape, after)], fill, x.dtype)
        padded[tuple(slice(low, low + extent) for low, extent in zip(before, x.shape))] = x
        return padded

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        x, fill = node.inputs
        return read_padded(read, x, index, self.before, self.after, read(fill, ()))


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int
    branches = True

    def infer(self, *operands: Node) -> Type:
        shape = list(operands[0].shape)
        shape[self.axis] = sum(operand.shape[self.axis] for operand in operands)
        return operands[0].dtype, tuple(shape)

    def reference(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        def search(parts: tuple[Node, ...], position: Dim) -> Term:
            if len(parts) == 1:
                return read(parts[0], (*index[: self.axis], position, *index[self.axis + 1 :]))
            front, back = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            beyond = position - sum(part.shape[self.axis] for part in front)
            return terms.within([beyond], search(back, beyond), search(front, position))

        return search(node.inputs, index[self.axis])


def _check_indices(indices: Sequence[Array], shape: tuple[int, ...]) -> None:
    for index, extent in zip(indices, shape):
        outside = (index < 0) | (index >= extent)
        if outside.any():
            raise IndexRangeError.at("", int(index[outside][0]), extent)


@dataclass(frozen=True)
class Gather(Primitive):
    """`data[indices]`, with one integer tensor of the result's shape for each axis of `data`.

    Iotas stand for the axes that are not looked up, and cost nothing. An index `outside` its axis is an "error",
    gives "zero", or is "impossible" and so not checked.
    """

    outside: Literal["error", "zero", "impossible"] = "error"
    checks_indices = True

    def infer(self, *operands: Node) -> Type:
        return operands[0].dtype, operands[1].shape

    def reference(self, data: Array, *indices: Array) -> Array:
        if self.outside == "zero":
            inside = np.all([(index >= 0) & (index < extent) for index, extent in zip(indices, data.shape)], axis=0)
            result = np.zeros(inside.shape, data.dtype)
            result[inside] = data[tuple(index[inside] for index in indices)]
            return result
        _check_indices(indices, data.shape)
        return np.asarray(data[indices], data.dtype)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        data, *indices = node.inputs
        return read.lookup(node, [read(along, index) for along in indices], data.shape, lambda at: read(data, at))


@dataclass(frozen=True)
class Scatter(Primitive):
    """The first operand with `updates` written at `indices`, which are as in `Gather` and have the updates' shape.

    Updates apply in row-major order. Without `combine`, the last one to reach an element wins.
    """

    combine: ScalarOp | None = None
    checks_indices = is_sequential = True
    overwrites = 1

    def infer(self, *operands: Node) -> Type:
        return operands[0].dtype, operands[0].shape

    def reference(self, base: Array, updates: Array, *indices: Array) -> Array:
        _check_indices(indices, base.shape)
        result = np.array(base)
        flat = tuple(index.ravel() for index in indices)
        if self.combine is None:
            result[flat] = updates.ravel()
        else:
            self.combine.reference.at(result, flat, updates.ravel())  # type: ignore[attr-defined]
        return result


@dataclass(frozen=True)
class DistinctScatter(Scatter):
    """One whose maker promises that no two updates reach the same element."""

    is_unordered = True
