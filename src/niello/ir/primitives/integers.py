"""The narrow right operand of an int32 product. It is a view, so that it is fused into that product."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from niello.ir import dims, scalar, terms
from niello.ir.dims import Shape
from niello.ir.dtypes import INT32, Array
from niello.ir.node import Node, Reader, Type
from niello.ir.primitives.views import Unpack
from niello.ir.terms import Term

# Two such weights, each times a uint8, add up to an int16.
LARGEST_SMALL_WEIGHT = 64


@dataclass(frozen=True)
class UnpackIntegers(Unpack):
    """Panels in which each int32 holds `group` rows as signed fields, the earliest in its low bits.

    `is_small` promises that no magnitude is over LARGEST_SMALL_WEIGHT.
    """

    rows: int
    group: int
    is_small: bool

    def panels(self, matrix: Array, width: int) -> Array:
        *batch, rows, columns = matrix.shape
        fields = np.zeros((*batch, -(-rows // self.group), columns, self.group), f"<i{4 // self.group}")
        for k in range(self.group):
            part = matrix[..., k :: self.group, :]
            fields[..., : part.shape[-2], :, k] = part
        return Unpack.pack(fields.view(INT32)[..., 0], width)

    def infer(self, *operands: Node) -> Type:
        return INT32, (*operands[0].shape[:-3], self.rows, self.columns)

    def reference(self, x: Array) -> Array:
        *batch, count, columns = (words := super().reference(x)).shape
        fields = [words << dims.evaluate(self._bits_above(k), {}) >> 32 - 32 // self.group for k in range(self.group)]
        return np.stack(fields, -2).reshape(*batch, count * self.group, columns)[..., : self.rows, :]

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        *batch, row, column = index
        word = read(node.inputs[0], self.source_index((*batch, row // self.group, column), node.inputs[0].shape))
        shift = terms.convert(terms.position(self._bits_above(row % self.group)), INT32)
        return terms.apply(scalar.SHR, terms.apply(scalar.SHL, word, shift), 32 - 32 // self.group)

    def _bits_above(self, field: dims.Dim) -> dims.Dim:
        return 32 // self.group * (self.group - 1 - field)
