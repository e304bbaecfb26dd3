"""Which products run on register tiles, and the panel width that their right operands are laid out in."""

from __future__ import annotations

from typing import NamedTuple

from niello.compiler.loops.products import is_thin
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import BFLOAT16, FLOAT32, FLOAT64, INT8, INT16, UINT8, DType
from niello.ir.node import Node
from niello.ir.primitives import Contract, Conv, UnpackIntegers, UnpackPairs, Widened
from niello.runtime.devices.cpu.target import CpuTarget

_FEWEST_SLIDING_CHANNELS = 8
_MOST_GREY_TAPS = 64


class Dot(NamedTuple):
    """A step that multiplies the fields of two 32-bit words, and adds all the products to one sum."""

    left: DType  # Of the left operand's fields.
    instruction: str
    matrix_instruction: str = ""  # One that takes two steps for two rows and two columns at once.

    @property
    def fields(self) -> int:
        return 4 // self.left.itemsize


FMA = Dot(FLOAT32, "fma")


def runs_on_tiles(node: Node) -> bool:
    if not isinstance(node.op, Contract | Conv) or is_thin(node) or slides(node):
        return False
    return node.dtype in (FLOAT32, FLOAT64) or isinstance(node.inputs[0].op, Widened)


def slides(node: Node) -> bool:
    """Whether it is a convolution that suits no tile: its groups fill no vector, or its image has one channel."""
    match node:
        case Node(Conv(window), [_, filter_]) if node.dtype == FLOAT32:
            groups, depth, outputs = filter_.shape
            if groups == 1 and depth == dims.product(window):
                return dims.at_most(depth, _MOST_GREY_TAPS) and not is_thin(node)
            is_small = outputs in (1, 2, 4, 8) and depth // dims.product(window) in (1, outputs) and groups != 1
            return is_small and dims.at_most(_FEWEST_SLIDING_CHANNELS, groups * outputs)
    return False


def multiplies_bfloat16(target: CpuTarget) -> bool:
    return not target.enabled.isdisjoint(["avx512bf16", "bf16"])


def dot_for(node: Node, target: CpuTarget) -> Dot | None:
    """How a product on tiles multiplies its operands, if they are narrower than its sums."""
    match node.inputs[1].op:
        case UnpackPairs() if "bf16" in target.enabled:
            return Dot(BFLOAT16, "bfdot", "bfmmla")
        case UnpackPairs():
            return Dot(BFLOAT16, "dpbf16ps" if multiplies_bfloat16(target) else "bfloat16 by fields")
        case UnpackIntegers(group=4, is_small=is_small):
            return byte_dot(target, is_small)
    if not isinstance(node.inputs[0].op, Widened):
        return None
    if target.architecture != "x86_64":
        return Dot(INT16, "int16 by fields")
    return Dot(INT16, "vpdpwssd" if _has_vnni(target) else "pmaddwd")


def byte_dot(target: CpuTarget, has_small_weights: bool) -> Dot | None:
    """The weights are signed bytes. pmaddubsw saturates at 16 bits, which only small ones never reach."""
    if "dotprod" in target.enabled:
        return Dot(INT8, "sdot", "smmla" if "i8mm" in target.enabled else "")
    if _has_vnni(target):
        return Dot(UINT8, "vpdpbusd")
    return Dot(UINT8, "pmaddubsw") if has_small_weights and target.architecture == "x86_64" else None


def code_dot(target: CpuTarget) -> Dot:
    """How the codes of a narrow matrix meet signed bytes."""
    return byte_dot(target, has_small_weights=True) or Dot(UINT8, "bytes by fields")


def _has_vnni(target: CpuTarget) -> bool:
    return ("avx512vnni" if "avx512f" in target.enabled else "avxvnni") in target.enabled


def most_tile_rows(target: CpuTarget, vectors: int) -> int:
    """Besides the accumulators, a tile needs one row of the panel and a broadcast in registers."""
    return (target.registers - vectors - 1) // vectors


def usual_tile_rows(target: CpuTarget, vectors: int) -> int:
    """Beyond eight rows there are too few integer registers for their addresses."""
    return min(most_tile_rows(target, vectors), 8)


def tile_heights(target: CpuTarget, vectors: int) -> list[int]:
    """Those that are worth timing."""
    return [rows for rows in (4, 5, 6, 7, 8) if rows <= most_tile_rows(target, vectors)]


def panel_width(target: CpuTarget, dtype: DType, columns: Dim) -> int:
    """It follows from the target, the type and the static sizes alone, so all kernels of a signature agree on it."""
    lanes = target.lanes(dtype.itemsize)
    if not isinstance(columns, int):
        return 2 * lanes
    # The relative speed of a tile that is so many vectors wide: a narrow one loads more for each FMA.
    speeds = {4: 1.0, 2: 0.9, 1: 0.5} if target.registers >= 32 else {2: 1.0, 1: 0.6}
    if lanes == 16:
        speeds[3] = 0.89  # So it is taken only where it pads less.
    return lanes * min(
        speeds, key=lambda vectors: dims.evaluate(dims.round_up(columns, vectors * lanes), {}) / speeds[vectors]
    )
