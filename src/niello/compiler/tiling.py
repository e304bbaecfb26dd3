"""Which products run on register tiles, and the panel width that their right operands are laid out in."""

from __future__ import annotations

from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, FLOAT64, DType
from niello.ir.node import Node
from niello.ir.primitives import Attention, Contract, Conv
from niello.runtime.target import Target

_FEWEST_COLUMNS = 4


def is_product(node: Node) -> bool:
    return isinstance(node.op, Attention | Contract | Conv)


def runs_on_tiles(node: Node) -> bool:
    """With fewer columns, as in a depthwise convolution, most of each vector would be padding."""
    if not isinstance(node.op, Contract | Conv) or node.dtype not in (FLOAT32, FLOAT64):
        return False
    return not dims.at_most(node.shape[-1], _FEWEST_COLUMNS - 1)


def multiplies_bfloat16(target: Target) -> bool:
    return "avx512bf16" in target.enabled


def most_tile_rows(target: Target, vectors: int) -> int:
    """Besides the accumulators, a tile needs one row of the panel and a broadcast in registers."""
    return (target.registers - vectors - 1) // vectors


def usual_tile_rows(target: Target, vectors: int) -> int:
    """Beyond eight rows there are too few integer registers for their addresses."""
    return min(most_tile_rows(target, vectors), 8)


def tile_heights(target: Target, vectors: int) -> list[int]:
    """Those that are worth timing."""
    return [rows for rows in (4, 5, 6, 7, 8) if rows <= most_tile_rows(target, vectors)]


def panel_width(target: Target, dtype: DType, columns: Dim) -> int:
    """It follows from the target, the type and the static sizes alone, so all kernels of a signature agree on it."""
    lanes = target.lanes(dtype.itemsize)
    if not isinstance(columns, int):
        return 2 * lanes
    # The relative speed of a tile that is so many vectors wide: a narrow one loads more for each FMA.
    speeds = {4: 1.0, 2: 0.9, 1: 0.5} if target.registers >= 32 else {2: 1.0, 1: 0.6}
    return lanes * min(
        speeds, key=lambda vectors: dims.evaluate(dims.round_up(columns, vectors * lanes), {}) / speeds[vectors]
    )
