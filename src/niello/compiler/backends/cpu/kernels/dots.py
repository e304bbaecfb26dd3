"""The instructions that add products of words to vectors of sums."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from mlir import ir
from mlir.dialects import llvm, vector

from niello.compiler.backends.cpu.tiling import Dot
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant, mlir_type
from niello.ir.dtypes import BFLOAT16, FLOAT32, INT8, INT16, INT32, INT64
from niello.runtime.devices.cpu.target import CpuTarget

_PMADDWD = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
_PMADDUBSW = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}
DOUBLED_LANES = 16

Sums = dict[tuple[int, int], Reg]  # By a row of the tile, and the first column of one of its vectors.


def lanes(dot: Dot, target: CpuTarget) -> int:
    """LLVM splits a vector that is too wide for the CPU, but not an intrinsic's."""
    widest = 16 if "avx512bw" in target.enabled else 8 if "avx2" in target.enabled else 4
    return target.lanes(4) if dot.instruction.endswith(("fma", "by fields")) else min(target.lanes(4), widest)


def add_steps(dot: Dot, totals: Sums, lefts: Sequence[Pointer], rights: Mapping[int, Sequence[Reg]]) -> Sums:
    """Add one step or two. `lefts` point to each row's words, and `rights` are each vector's.

    A matrix instruction keeps the sums of two rows as two squares, the left half and the right. `by_rows` sorts them.
    """
    totals, paired = dict(totals), len(lefts) // 2 * 2 if dot.matrix_instruction else 0
    (count,), field = set(map(len, rights.values())), ir.BF16Type.get() if dot.left == BFLOAT16 else mlir_type(dot.left)
    for top in range(0, paired, 2):
        pairs = [
            x.load(2) if count == 2 else _shuffle(x.load().spread(2), constant(0, INT32, 2), 0, 2)
            for x in lefts[top:][:2]
        ]
        left = _shuffle(pairs[0], pairs[1], 0, 1, 2, 3)
        for column, (first, *rest) in rights.items():
            for half in range(2):
                right = _shuffle(first, rest[0] if rest else first.like(0), *(2 * half + k for k in (0, 4, 1, 5)))
                total, name = totals[top + half, column], f"aarch64.neon.{dot.matrix_instruction}"
                totals[top + half, column] = _call(name, total, total.value, *_fields(field, left, right))
    for step, row in itertools.product(range(count), range(paired, len(lefts))):
        word = lefts[row][step].spread(next(iter(totals.values())).width)
        for column, words in rights.items():
            totals[row, column] = add_products(dot, totals[row, column], word, words[step])
    return totals


def by_rows(dot: Dot, totals: Sums) -> Sums:
    def sums(row: int, column: int) -> Reg:
        if not dot.matrix_instruction or (row | 1, column) not in totals:
            return totals[row, column]
        return _shuffle(totals[row & ~1, column], totals[row | 1, column], *(2 * (row & 1) + k for k in (0, 1, 4, 5)))

    return {cell: sums(*cell) for cell in totals}


def add_doubled(dot: Dot, totals: Sums, lefts: Sequence[Pointer], rights: Mapping[int, Sequence[Reg]]) -> Sums:
    """Each column has a lane for the even steps and one for the odd, so one load of two words serves two vectors.

    Of each four columns a, b, c and d, the first vector has the lanes a a b b, and the second c c d d.
    """
    first, *rest = rights[0]
    width, second = first.width, rest[0] if rest else first.like(0)
    halves = [
        _shuffle(first, second, *(k // 4 * 4 + 2 * half + k % 4 // 2 + k % 2 * width for k in range(width)))
        for half in range(2)
    ]
    totals = dict(totals)
    for row, left in enumerate(lefts):
        pair = left.cast(INT64).load() if rest else left.load().to(INT64) & 0xFFFFFFFF
        words = Reg(_fields(mlir_type(INT32), pair.spread(width // 2))[0], INT32, width)
        for column, weights in zip((0, width), halves):
            totals[row, column] = add_products(dot, totals[row, column], words, weights)
    return totals


def folded(totals: Sums) -> Sums:
    """Adds the two lanes that `add_doubled` gave each column."""
    width = DOUBLED_LANES
    evens = [k // 4 * 4 + k % 2 * 2 + k % 4 // 2 * width for k in range(width)]

    def sums(low: Reg, high: Reg) -> Reg:
        return _shuffle(low, high, *evens) + _shuffle(low, high, *(k + 1 for k in evens))

    return {(row, 0): sums(total, totals[row, width]) for (row, column), total in totals.items() if not column}


def add_products(dot: Dot, total: Reg, a: Reg, b: Reg) -> Reg:
    bits, field = 32 * total.width, mlir_type(dot.left)
    match dot.instruction:
        case "fma":
            return _call("fmuladd", total, a.bits_as(FLOAT32).value, b.bits_as(FLOAT32).value, total.value)
        case "dpbf16ps":
            return _call(f"x86.avx512bf16.dpbf16ps.{bits}", total, total.value, *_fields(ir.BF16Type.get(), a, b))
        case "vpdpbusd" | "vpdpwssd":
            return _call(f"x86.avx512.{dot.instruction}.{bits}", total, total.value, *_fields(field, a, b))
        case "bfdot":
            return _call("aarch64.neon.bfdot", total, total.value, *_fields(ir.BF16Type.get(), a, b))
        case "sdot":
            return _call("aarch64.neon.sdot", total, total.value, *_fields(field, a, b))
        case "pmaddwd":
            return total + _call(f"x86.{_PMADDWD[bits]}", total, *_fields(field, a, b))
        case "pmaddubsw":
            return total + add_pairs(dot, multiply_bytes(dot, a, b))
        case "int16 by fields":
            return total + (a >> 16) * (b >> 16) + (a << 16 >> 16) * (b << 16 >> 16)
    for x, y in [(a >> 16, b >> 16), (a, b)]:  # In the order of dpbf16ps.
        total = (x << 16).bits_as(FLOAT32).fma((y << 16).bits_as(FLOAT32), total)
    return total


def multiply_bytes(dot: Dot, unsigned: Reg, signed: Reg) -> Reg:
    """An int16 for each two neighbouring products, whose sum must fit."""
    like = constant(0, INT16, 2 * unsigned.width)
    if dot.instruction == "pmaddubsw":
        return _call(f"x86.{_PMADDUBSW[32 * unsigned.width]}", like, *_fields(mlir_type(INT8), unsigned, signed))
    a, b = (Reg(x, INT16, like.width) for x in _fields(mlir_type(INT16), unsigned, signed))
    return (a & 0xFF) * (b << 8 >> 8) + (a >> 8 & 0xFF) * (b >> 8)


def add_pairs(dot: Dot, pairs: Reg, factor: int = 1) -> Reg:
    """An int32 for each two neighbouring int16, times `factor`."""
    like = constant(0, INT32, pairs.width // 2)
    if dot.instruction == "pmaddubsw":
        return _call(f"x86.{_PMADDWD[16 * pairs.width]}", like, pairs.value, pairs.like(factor).value)
    words = Reg(llvm.bitcast(like.value.type, pairs.value), INT32, like.width)
    return ((words >> 16) + (words << 16 >> 16)) * factor


def _shuffle(a: Reg, b: Reg, *lanes: int) -> Reg:
    return Reg(vector.shuffle(a.value, b.value, list(lanes)), a.dtype, len(lanes))


def _fields(element: ir.Type, *words: Reg) -> list[ir.Value]:
    return [
        llvm.bitcast(ir.VectorType.get([8 * x.dtype.itemsize // element.width * x.width], element), x.value)
        for x in words
    ]


def _call(name: str, like: Reg, *operands: ir.Value) -> Reg:
    return Reg(llvm.call_intrinsic(like.value.type, f"llvm.{name}", list(operands), [], []), like.dtype, like.width)
