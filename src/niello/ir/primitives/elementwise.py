"""Primitives whose operands all have the result's shape. Broadcasting is a view of its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from niello.ir import dtypes, terms
from niello.ir.dims import Shape
from niello.ir.dtypes import Array, DType
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.scalar import ScalarOp
from niello.ir.terms import Term


@dataclass(frozen=True)
class Elementwise(Primitive):
    pass


@dataclass(frozen=True)
class Map(Elementwise):
    function: ScalarOp

    def describe(self) -> list[str]:
        return [self.function.name]

    def infer(self, *operands: Node) -> Type:
        return self.function.result_type(*(operand.dtype for operand in operands)), operands[0].shape

    def reference(self, *operands: Array) -> Array:
        dtype = self.function.result_type(*(operand.dtype for operand in operands))
        return np.asarray(self.function.reference(*operands)).astype(dtype, copy=False)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.apply(self.function, *(read(operand, index) for operand in node.inputs))


@dataclass(frozen=True)
class Cast(Elementwise):
    dtype: DType

    def infer(self, *operands: Node) -> Type:
        return self.dtype, operands[0].shape

    def reference(self, x: Array) -> Array:
        return dtypes.convert(x, self.dtype)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.convert(read(node.inputs[0], index), self.dtype)


@dataclass(frozen=True)
class Bitcast(Elementwise):
    """The same bits as a number of another type that is equally wide."""

    dtype: DType

    def infer(self, *operands: Node) -> Type:
        return self.dtype, operands[0].shape

    def reference(self, x: Array) -> Array:
        return x.view(self.dtype)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.Reinterpret(self.dtype, read(node.inputs[0], index))


@dataclass(frozen=True)
class Copy(Elementwise):
    """The same values in a buffer of their own. The compiler adds it where a buffer may not be shared."""

    def infer(self, *operands: Node) -> Type:
        return operands[0].dtype, operands[0].shape

    def reference(self, x: Array) -> Array:
        return x.copy()

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return read(node.inputs[0], index)


@dataclass(frozen=True)
class Keep(Copy):
    """A copy that a plan uses again for as long as the inputs that it comes from have the same contents."""
