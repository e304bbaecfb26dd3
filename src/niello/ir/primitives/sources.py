"""Primitives with no operands."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from niello.ir import terms
from niello.ir.dims import Dim, Shape, concrete, flatten
from niello.ir.dtypes import INT64, Array, DType
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.terms import Term


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """Data known at build time. One with a single element is written into the kernels that use it."""

    array: Array

    @property
    def is_in_memory(self) -> bool:
        return self.array.size > 1

    def describe(self) -> list[str]:
        return ["constant", str(self.array.tolist()) if self.array.size <= 8 else "..."]

    def _identity(self) -> object:
        # Comparing weights would cost more than sharing equal ones saves.
        small = self.array.size <= 64
        return (self.array.dtype, self.array.shape, self.array.tobytes()) if small else id(self.array)

    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._identity() == other._identity()

    def infer(self, *_: Node) -> Type:
        return self.array.dtype, self.array.shape

    def reference(self) -> Array:
        return self.array

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.literal(self.array.item() if self.array.size else 0, node.dtype)


@dataclass(frozen=True)
class Sizes(Primitive):
    """A small int64 tensor of symbolic sizes, such as the shape of another."""

    values: Shape
    shape: tuple[int, ...]

    def infer(self, *_: Node) -> Type:
        return INT64, self.shape

    def reference(self) -> Array:
        return np.array(self.values, INT64).reshape(self.shape)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        """By bisection, since Mesa's software driver miscompiles branches that nest more than 80 deep."""

        def search(values: Shape, offset: Dim) -> Term:
            if len(set(values)) == 1:
                return terms.position(values[0])
            half = len(values) // 2
            return terms.within([offset - half], search(values[half:], offset - half), search(values[:half], offset))

        return search(self.values, flatten(index, self.shape))


@dataclass(frozen=True)
class Spare(Primitive):
    """Zeros that nothing reads. Joined to an input that is updated in place, they are left as its buffer has them."""

    dtype: DType
    shape: Shape

    def infer(self, *_: Node) -> Type:
        return self.dtype, self.shape

    def reference(self) -> Array:
        return np.zeros(concrete(self.shape), self.dtype)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.literal(0, self.dtype)


@dataclass(frozen=True)
class Iota(Primitive):
    """Each element's own position along `axis`."""

    shape: Shape
    axis: int

    def infer(self, *_: Node) -> Type:
        return INT64, self.shape

    def reference(self) -> Array:
        shape = concrete(self.shape)
        along = [-1 if axis == self.axis else 1 for axis in range(len(shape))]
        return np.broadcast_to(np.arange(shape[self.axis], dtype=INT64).reshape(along), shape)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.position(index[self.axis])
