"""Matrices that stay in their own few bits: what a format is, and the one packing that every device reads.

A packed matrix is panels of 32 columns. A panel is a run of records, each for `depth` rows. A record has the format's
fields, each as an array of [values, 32], and then the codes, as [chunks, bits, 32] words. A chunk is 32 rows, or eight
steps. A step is four rows, with a code in each byte of a word, which is what a dot-product instruction takes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, Array, DType

PANEL = 32
CHUNK = 32
STEP = 4
STEPS = CHUNK // STEP
WORD = np.dtype("<u4")
EACH_BYTE = 0x01010101

_PACKED_AT_ONCE = 1 << 20  # So many weights, and what is made of them on the way, fit the cache.


@dataclass(frozen=True)
class Field:
    """A number that `span` consecutive weights of a column share."""

    dtype: DType
    span: int

    def __repr__(self) -> str:
        return f"{self.dtype}/{self.span}"


class Plane(NamedTuple):
    """`width` bits of each code, from bit `low` up. It has that many of a chunk's words, from word `low` on."""

    low: int
    width: int

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1

    def place(self, step: Any) -> tuple[Any, Any]:
        """The word of its chunk that holds a step, and how far up in each byte."""
        return step % self.width + self.low, step // self.width * self.width


@dataclass(frozen=True)
class Format:
    """A weight is `(code - zero) * product(scales) + product(offsets)`, where a code has `bits` and no sign.

    With no bits, it is just its scale, which then has a span of 1.
    """

    bits: int
    scales: tuple[Field, ...]
    zero: int | Field = 0
    offsets: tuple[Field, ...] = ()

    @staticmethod
    def plain(dtype: DType) -> Format:
        return Format(0, (Field(dtype, 1),))

    def __repr__(self) -> str:
        code = [f"(u{self.bits} - {self.zero})" if self.zero else f"u{self.bits}"] if self.bits else []
        return " + ".join(" * ".join(map(str, x)) for x in ((*code, *self.scales), self.offsets) if x)

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*self.scales, *self.offsets, *([self.zero] if isinstance(self.zero, Field) else []))

    @property
    def planes(self) -> list[Plane]:
        widths = [width for width in (8, 4, 2, 1) if self.bits & width]
        return [Plane(sum(widths[:number]), width) for number, width in enumerate(widths)]

    @property
    def depth(self) -> int:
        return max(CHUNK if self.bits else 1, *(field.span for field in self.fields))

    @property
    def record(self) -> DType:
        fields = [(f"field{k}", x.dtype, (self.depth // x.span, PANEL)) for k, x in enumerate(self.fields)]
        return np.dtype([*fields, ("codes", WORD, (self.depth // CHUNK, self.bits, PANEL))])

    def start(self, number: int) -> int:
        """The byte of a record at which a field begins. The codes follow the last."""
        return sum(self.depth // x.span * PANEL * x.dtype.itemsize for x in self.fields[:number])

    def split(self, values: Sequence[Any]) -> tuple[Any, Any, Any]:
        """The scale, the zero and the offset or None, from the fields' values as arrays, terms or registers."""
        scales, offsets = values[: len(self.scales)], values[len(self.scales) :][: len(self.offsets)]
        scale, offset = (functools.reduce(operator.mul, x) if x else None for x in (scales, offsets))
        return scale, values[-1] if isinstance(self.zero, Field) else self.zero, offset

    def weight(self, code: Any, values: Sequence[Any]) -> Any:
        scale, zero, offset = self.split(values)
        scaled = (code - zero if self.zero else code) * scale if self.bits else scale
        return scaled if offset is None else scaled + offset

    def packed_shape(self, rows: int, columns: int) -> tuple[int, int, int]:
        return -(-columns // PANEL), rows // self.depth, self.record.itemsize // WORD.itemsize


class Columns(NamedTuple):
    """Some columns of a matrix, on their way to being packed."""

    fields: Sequence[Array]  # Each is [rows / span, columns].
    steps: Array | None = None  # [rows / 4, columns] words.


def pack(form: Format, words: Array, columns: int, read: Callable[[slice], Columns]) -> Array:
    """Fill `words`, of the `packed_shape`, a few panels at a time, so that no other form of it is ever whole."""
    panels, count, _ = words.shape
    records = words.view(form.record)[..., 0]
    records[-1:].view(WORD)[...] = 0
    for first, last in _runs(panels, max(_PACKED_AT_ONCE // max(count * form.depth * PANEL, 1), 1)):
        own, part = records[first:last], read(slice(first * PANEL, min(last * PANEL, columns)))
        for number, field in enumerate(part.fields):
            _into_panels(own[f"field{number}"], field)
        if part.steps is not None:
            steps = part.steps.reshape(-1, STEPS, part.steps.shape[-1])
            _into_panels(own["codes"], steps if form.bits == 8 else _in_planes(form, steps))
    return words


def unpack(form: Format, words: Array, columns: int) -> Array:
    """The float32 matrix."""

    def matrix(panels: Array) -> Array:
        return np.moveaxis(panels, 0, -2).reshape(-1, len(panels) * PANEL)[:, :columns]

    records = np.ascontiguousarray(words).view(form.record)[..., 0]
    values = [matrix(records[f"field{k}"]).astype(FLOAT32).repeat(x.span, 0) for k, x in enumerate(form.fields)]
    if not form.bits:
        return values[0]
    chunks, step = matrix(records["codes"]).reshape(-1, form.bits, 1, columns), np.arange(STEPS, dtype=WORD)
    codes = np.zeros((len(chunks), STEPS, STEP, columns), WORD)
    for plane in form.planes:
        word, shift = plane.place(step)
        shifts = shift[:, None, None] + 8 * step[:STEP, None]
        codes |= (chunks[:, word] >> shifts & plane.mask) << plane.low
    return np.asarray(form.weight(codes.reshape(-1, columns).astype(FLOAT32), values))


def steps_of(codes: Array) -> Array:
    """From bytes of [columns, rows]."""
    return np.ascontiguousarray(np.ascontiguousarray(codes).view(WORD).T)


def code_byte(form: Format, chunk: Dim, word: Dim, lane: Dim) -> Dim:
    """Where in a record one word of one column's codes is."""
    return form.start(len(form.fields)) + ((chunk * form.bits + word) * PANEL + lane) * WORD.itemsize


def _runs(count: int, length: int) -> Iterator[tuple[int, int]]:
    return ((first, min(first + length, count)) for first in range(0, count, length))


def _in_planes(form: Format, steps: Array) -> Array:
    words = np.zeros((len(steps), form.bits, steps.shape[-1]), WORD)
    for plane in form.planes:
        bits = steps >> plane.low & plane.mask * EACH_BYTE if form.bits != plane.width else steps
        for step in range(0, STEPS, plane.width):
            word, shift = plane.place(step)
            words[:, word : word + plane.width] |= bits[:, step : step + plane.width] << shift
    return words


def _into_panels(panels: Array, matrix: Array) -> None:
    """`panels` is [panels, ..., 32], and `matrix` the same as [..., columns]."""
    whole, ragged = divmod(matrix.shape[-1], PANEL)
    matrix = matrix.reshape(*panels.shape[1:-1], matrix.shape[-1])
    panels[:whole] = np.moveaxis(matrix[..., : whole * PANEL].reshape(*matrix.shape[:-1], whole, PANEL), -2, 0)
    if ragged:
        panels[whole, ..., :ragged] = matrix[..., whole * PANEL :]
