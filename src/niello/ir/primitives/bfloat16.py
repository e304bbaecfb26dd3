"""The operands of a product at bfloat16 precision. Those that are views are fused into that product."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from niello.ir import scalar, terms
from niello.ir.dims import Shape
from niello.ir.dtypes import BFLOAT16, FLOAT32, Array, DType
from niello.ir.node import Node, Reader, Type
from niello.ir.primitives.elementwise import Cast
from niello.ir.primitives.views import Unpack, View
from niello.ir.terms import Convert, Reinterpret, Term

WORD = np.dtype(np.uint32)
_HIGH_HALF, _NAN = 0xFFFF0000, 0x7FC00000


@dataclass(frozen=True)
class Rounded(View):
    """float32 values as the nearest bfloat16, which is the high half of a float32. Ties go to even."""

    def result_shape(self, source: Shape) -> Shape:
        return source

    def reference(self, x: Array) -> Array:
        bits = x.view(WORD)
        return np.where(np.isnan(x), _NAN, (bits + (0x7FFF + (bits >> 16 & 1))) & _HIGH_HALF).view(FLOAT32)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.convert(terms.convert(read(node.inputs[0], index), BFLOAT16), FLOAT32)


@dataclass(frozen=True)
class NativeCast(Cast):
    """To bfloat16 by AVX-512's instruction. That may flush subnormal numbers to 0, but so do its products."""

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return Convert(self.dtype, read(node.inputs[0], index), is_native=True)


@dataclass(frozen=True)
class UnpackPairs(Unpack):
    """Panels in which each word holds two rows as bfloat16, the earlier one in its low half."""

    rows: int

    @staticmethod
    def pack(matrix: Array, width: int, allocate: Callable[[tuple[int, ...], DType], Array] = np.empty) -> Array:
        bits = Rounded().reference(matrix).view(WORD)
        words = bits[..., ::2, :] >> 16
        words[..., : matrix.shape[-2] // 2, :] |= bits[..., 1::2, :]
        return Unpack.pack(words, width, allocate)

    def infer(self, *operands: Node) -> Type:
        return FLOAT32, (*operands[0].shape[:-3], self.rows, self.columns)

    def reference(self, x: Array) -> Array:
        *batch, pairs, columns = (words := super().reference(x)).shape
        halves = np.stack([words << 16, words & _HIGH_HALF], -2).reshape(*batch, 2 * pairs, columns)
        return halves[..., : self.rows, :].view(FLOAT32)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        *batch, row, column = index
        word = read(node.inputs[0], self.source_index((*batch, row // 2, column), node.inputs[0].shape))
        shift = terms.convert(terms.position(16 - row % 2 * 16), WORD)
        return Reinterpret(FLOAT32, terms.apply(scalar.SHL, word, shift) & _HIGH_HALF)
