"""GGUF's types of tensor: the format that each has in the IR, and how its blocks are taken apart."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from niello.ir import narrow
from niello.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8, Array, DType
from niello.ir.narrow import EACH_BYTE, WORD, Columns, Field, Format

# Each field of the blocks, as [blocks along a column, values, columns]. Codes come as words, so four at a time.
Parts = dict[str, Array]
_HALF, _SUPER_HALF = Field(FLOAT16, 32), Field(FLOAT16, 256)


@dataclass(frozen=True)
class Kind:
    format: Format
    block: DType
    take_apart: Callable[[Parts], tuple[list[Array], Array | None]]

    def row_bytes(self, length: int) -> int:
        return length // self.format.depth * self.block.itemsize

    def columns(self, rows: Array) -> Columns:
        """A stored row, as bytes, is a column of the matrix that a product takes."""
        blocks = rows.view(self.block)
        parts = {name: np.ascontiguousarray(np.moveaxis(blocks[name], 0, -1)) for name in self.block.names or ()}
        fields, steps = self.take_apart(parts)
        return Columns(fields, None if steps is None else steps.reshape(-1, len(rows)))

    def floats(self, rows: Array) -> Array:
        """As they are stored, [rows, length]."""
        if not self.format.bits:
            return rows.view(self.format.scales[0].dtype).astype(FLOAT32)
        shape = self.format.packed_shape(rows.shape[1] // self.block.itemsize * self.format.depth, len(rows))
        words = narrow.pack(self.format, np.empty(shape, WORD), len(rows), lambda part: self.columns(rows[part]))
        return narrow.unpack(self.format, words, len(rows)).T


def _block(**fields: tuple[Any, int]) -> DType:
    return np.dtype([(name, dtype, (count,)) for name, (dtype, count) in fields.items()])


def _split(words: Array, run: int, bits: int = 4) -> Array:
    """Each `run` of words holds several runs of codes, the earliest in the low bits of each byte."""
    runs = words.reshape(-1, 1, run, words.shape[-1])
    return (runs >> np.arange(0, 8, bits, dtype=WORD)[:, None, None] & ((1 << bits) - 1) * EACH_BYTE).reshape(
        len(words), -1, words.shape[-1]
    )


def _five_bits(parts: Parts) -> Array:
    fifths = parts["high"] >> np.arange(0, 32, 4, dtype=WORD)[:, None] & 15
    return _split(parts["low"], 4) | (fifths * 0x00204081 & EACH_BYTE) << 4  # The product moves bit k to byte k.


def _super_fields(parts: Parts) -> list[Array]:
    """Eight scales and eight minima have six bits each. The last four of both lend their top bits to the first."""
    scales, minima, rest = np.split(parts["small"], 3, 1)
    scales, minima = (
        np.concatenate([x & 63, low | x >> 6 << 4], 1) for x, low in [(scales, rest & 15), (minima, rest >> 4)]
    )
    return [parts["scale"], scales, -parts["minimum"], minima]


def _plain(dtype: DType) -> Kind:
    return Kind(Format.plain(dtype), _block(value=(dtype, 1)), lambda x: ([x["value"]], None))


def _super_format(bits: int) -> Format:
    return Format(bits, (_SUPER_HALF, Field(UINT8, 32)), offsets=(_SUPER_HALF, Field(UINT8, 32)))


_SCALE = FLOAT16, 1
KINDS = {
    "F32": _plain(FLOAT32),
    "F16": _plain(FLOAT16),
    "BF16": _plain(BFLOAT16),
    "Q8_0": Kind(
        Format(8, (_HALF,), zero=128),
        _block(scale=_SCALE, codes=(WORD, 8)),
        lambda x: ([x["scale"]], x["codes"] ^ 128 * EACH_BYTE),
    ),
    "Q4_0": Kind(
        Format(4, (_HALF,), zero=8),
        _block(scale=_SCALE, low=(WORD, 4)),
        lambda x: ([x["scale"]], _split(x["low"], 4)),
    ),
    "Q4_1": Kind(
        Format(4, (_HALF,), offsets=(_HALF,)),
        _block(scale=_SCALE, minimum=_SCALE, low=(WORD, 4)),
        lambda x: ([x["scale"], x["minimum"]], _split(x["low"], 4)),
    ),
    "Q5_0": Kind(
        Format(5, (_HALF,), zero=16),
        _block(scale=_SCALE, high=(WORD, 1), low=(WORD, 4)),
        lambda x: ([x["scale"]], _five_bits(x)),
    ),
    "Q5_1": Kind(
        Format(5, (_HALF,), offsets=(_HALF,)),
        _block(scale=_SCALE, minimum=_SCALE, high=(WORD, 1), low=(WORD, 4)),
        lambda x: ([x["scale"], x["minimum"]], _five_bits(x)),
    ),
    "Q4_K": Kind(
        _super_format(4),
        _block(scale=_SCALE, minimum=_SCALE, small=(UINT8, 12), low=(WORD, 32)),
        lambda x: (_super_fields(x), _split(x["low"], 8)),
    ),
    "Q5_K": Kind(
        _super_format(5),
        _block(scale=_SCALE, minimum=_SCALE, small=(UINT8, 12), high=(WORD, 8), low=(WORD, 32)),
        lambda x: (_super_fields(x), _split(x["low"], 8) | _split(x["high"], 8, 1) << 4),
    ),
    "Q6_K": Kind(
        Format(6, (_SUPER_HALF, Field(INT8, 16)), zero=32),
        _block(low=(WORD, 32), high=(WORD, 16), small=(INT8, 16), scale=_SCALE),
        lambda x: ([x["scale"], x["small"]], _split(x["low"], 16) | _split(x["high"], 8, 2) << 4),
    ),
}
