"""Rounds a block of float32 to bytes, as `RoundBlocks` says."""

from __future__ import annotations

from niello.compiler.emit.emitter import Scope, emit_loop
from niello.compiler.emit.registers import constant, pack
from niello.ir import scalar
from niello.ir.dtypes import FLOAT32, INT8, INT32
from niello.ir.narrow import CHUNK
from niello.ir.primitives.narrow import LARGEST_BYTE, LEAST_MAGNITUDE, SCALE, StoreRounded
from niello.ir.terms import Load

_ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in the low bits.


@emit_loop.register
def _store_rounded(term: StoreRounded, scope: Scope) -> None:
    scope.lift([term])
    x = scope.vector(term.variable, constant(0), CHUNK, is_whole=True).value(term.body).spread(CHUNK)
    # As integers, magnitudes keep their order, and NaN is the largest.
    magnitudes = abs(x).bits_as(INT32).reduce(scalar.MAX)
    largest = magnitudes.max(constant(LEAST_MAGNITUDE, FLOAT32).bits_as(INT32)).bits_as(FLOAT32)
    shifted = x * (LARGEST_BYTE / largest) + _ROUNDER
    rounded, half = shifted - _ROUNDER, CHUNK // 2
    low, high = (rounded.shuffle(rounded, range(first, first + half)).reduce(scalar.ADD) for first in (0, half))
    block = scope.pointer(Load(term.dtype, term.buffer, term.offset))
    block.cast(INT8).store(shifted.bits_as(INT32).to(INT8))
    (block + SCALE).cast(FLOAT32).store(pack([largest * (1 / LARGEST_BYTE), low + high, low, high]))
