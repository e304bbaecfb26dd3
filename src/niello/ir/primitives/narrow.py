"""A narrow matrix as a view, and what the CPU makes of a product with one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from niello.ir import dims, narrow, scalar, terms
from niello.ir.dims import Dim, Shape, Variable
from niello.ir.dtypes import FLOAT32, INT32, Array
from niello.ir.narrow import CHUNK, PANEL, STEP, STEPS, WORD, Format
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.primitives.views import View
from niello.ir.terms import Reinterpret, Term

# A rounded block is eight steps of signed bytes, and then four floats: its scale, the sum of its bytes, and those of
# its two halves.
SCALE, SUM, HALF_SUMS, BLOCK_WORDS = STEPS, STEPS + 1, STEPS + 2, STEPS + 4
LARGEST_BYTE = 127
LEAST_MAGNITUDE = 2.0**-100  # A block of smaller numbers is scaled as if this were among them, so nothing overflows.


@dataclass(frozen=True)
class Dequantize(View):
    """The float32 matrix that packed words stand for. With `allows_rounding`, a product may round its left operand."""

    format: Format
    columns: int
    allows_rounding: bool = False
    packed_operand = 0

    def infer(self, *operands: Node) -> Type:
        return FLOAT32, (operands[0].shape[1] * self.format.depth, self.columns)

    def reference(self, words: Array) -> Array:
        return narrow.unpack(self.format, words, self.columns)

    def fields(self, node: Node, index: Shape, read: Reader) -> list[Term]:
        """Each of the format's fields for one element, as float32."""
        form, (row, column), values = self.format, index, []
        for number, field in enumerate(form.fields):
            size = field.dtype.itemsize
            byte = form.start(number) + (row % form.depth // field.span * PANEL + column % PANEL) * size
            bits = terms.convert(self._bits_from(node, index, read, byte), np.dtype(f"u{size}"))
            values.append(terms.convert(Reinterpret(field.dtype, bits), FLOAT32))
        return values

    def _bits_from(self, node: Node, index: Shape, read: Reader, byte: Dim, shift: Dim = 0) -> Term:
        """Of the record that holds an element."""
        word = read(node.inputs[0], (index[1] // PANEL, index[0] // self.format.depth, byte // WORD.itemsize))
        return terms.apply(scalar.SHR, word, terms.convert(terms.position(byte % WORD.itemsize * 8 + shift), WORD))

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        form, within, lane = self.format, index[0] % self.format.depth, index[1] % PANEL
        values, code = self.fields(node, index, read), terms.literal(0, WORD) | 0
        for plane in form.planes:
            word, shift = plane.place(within // STEP % STEPS)
            byte = narrow.code_byte(form, within // CHUNK, word, lane)
            bits = self._bits_from(node, index, read, byte, within % STEP * 8 + shift)
            code = code | terms.apply(scalar.SHL, bits & plane.mask, plane.low)
        weight: Term = form.weight(terms.convert(code, FLOAT32), values)
        return weight


@dataclass(frozen=True)
class RoundBlocks(Primitive):
    """Rows of float32 as [rows, blocks, BLOCK_WORDS], where a block is 32 numbers rounded to multiples of one scale."""

    is_sequential = is_unordered = True

    def infer(self, *operands: Node) -> Type:
        rows, depth = operands[0].shape
        return INT32, (rows, depth // CHUNK, BLOCK_WORDS)

    def reference(self, x: Array) -> Array:
        blocks = x.reshape(len(x), x.shape[1] // CHUNK, CHUNK)
        largest = np.maximum(abs(blocks).max(-1, keepdims=True), np.float32(LEAST_MAGNITUDE))
        rounded = np.rint(blocks * (LARGEST_BYTE / largest))
        halves = [half.sum(-1, keepdims=True) for half in np.split(rounded, 2, -1)]
        numbers = np.concatenate([largest * np.float32(1 / LARGEST_BYTE), halves[0] + halves[1], *halves], -1)
        return np.concatenate([np.ascontiguousarray(rounded, np.int8).view(INT32), numbers.view(INT32)], -1)


@dataclass(frozen=True, eq=False, repr=False)
class StoreRounded(Term):
    """Write one block of `RoundBlocks`, whose numbers are `body` for each value of `variable`."""

    buffer: str
    offset: Dim
    variable: Variable
    body: Term

    @property
    def binds(self) -> tuple[Variable, ...]:
        return (self.variable,)


@dataclass(frozen=True)
class NarrowProduct(Primitive):
    """Dense float32 rows, or rounded blocks, times the matrix that packed words stand for."""

    format: Format
    columns: int
    repeats = is_product = has_own_loops = has_sections = True
    packed_operand = 1

    def infer(self, *operands: Node) -> Type:
        return FLOAT32, (operands[0].shape[0], self.columns)

    def depth(self, node: Node) -> int:
        return dims.evaluate(node.inputs[1].shape[1], {}) * self.format.depth

    def reference(self, left: Array, words: Array) -> Array:
        matrix = narrow.unpack(self.format, words, self.columns)
        if left.dtype == INT32:
            blocks = np.ascontiguousarray(left[..., :STEPS]).view(np.int8) * left[..., SCALE, None].view(FLOAT32)
            left = blocks.reshape(len(left), len(matrix))
        return np.asarray(left @ matrix)
