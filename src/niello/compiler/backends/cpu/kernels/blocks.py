"""Deals a product's rows into blocks of register tiles.

Tiles differ in height by at most one row, and blocks by at most one tile, so none is left with a sliver.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from niello.compiler.backends.cpu.kernels.tiles import Tile
from niello.compiler.emit.control import each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg
from niello.ir import dims
from niello.ir.dims import Dim


class RowBlocks:
    """`variants` are the tiles, none taller than `tallest`, that so many rows can need."""

    def __init__(self, rows: Dim, tallest: Tile, block_rows: int, in_pairs: bool = False) -> None:
        """`in_pairs` avoids an odd number of blocks, which would leave one thread working while the others wait."""
        self.rows = rows
        self.tiles = dims.ceil_div(rows, tallest.rows)
        heights = _heights(rows, tallest.rows)
        if in_pairs and not tallest.streams and tallest.rows > 1:
            # With its matrix in cache a shorter tile is as fast, so two threads can have as many tiles each.
            self.tiles += self.tiles % 2 * dims.minimum(dims.maximum(self.tiles - 1, 0), 1)
            heights = _heights(rows, tallest.rows, is_even=True)
        self.count = dims.ceil_div(self.tiles, block_rows // tallest.rows)
        if in_pairs:
            self.count = dims.minimum(self.count + self.count % 2 * dims.minimum(self.count - 1, 1), self.tiles)
        self.variants = list(map(tallest.shortened, heights))

    def multiply(self, height: Reg, *arguments: Pointer | Reg) -> None:
        """Call the tile of that height."""
        for variant in self.variants:
            with when(height.equals(variant.rows)):
                variant.call(*arguments)  # type: ignore[arg-type]


class Block:
    """One of the blocks, in generated code. It has the rows from `begin` up to `end`."""

    def __init__(self, blocks: RowBlocks, scope: Scope, number: Reg) -> None:
        rows, tiles, count = map(scope.index, (blocks.rows, blocks.tiles, blocks.count))
        self._least_height, self._taller_tiles = rows // tiles, rows % tiles
        self._first_tile = number * tiles // count
        self.tile_count = (number + 1) * tiles // count - self._first_tile
        self.begin, self.end = self._top(self._first_tile), self._top(self._first_tile + self.tile_count)

    def tiles(self) -> Iterator[tuple[Reg, Reg, Reg]]:
        """Loop over each tile's number in the block, its first row and the row after its last."""
        for number in each(0, self.tile_count):
            tile = self._first_tile + number
            yield number, self._top(tile), self._top(tile + 1)

    def _top(self, tile: Reg) -> Reg:
        return tile * self._least_height + tile.min(self._taller_tiles)


def _heights(rows: Dim, tallest: int, is_even: bool = False) -> list[int]:
    """Rows that are a multiple of a number, as those of a batch of images are, may never need the short tiles."""
    if isinstance(rows, int):
        counts = [rows]
    else:
        # From twice `tallest` squared on, only the two tallest occur.
        step = math.gcd(*rows.terms.values())
        counts = list(range(step, (1 + is_even) * tallest**2, step))
    heights = set() if isinstance(rows, int) else {tallest - 1, tallest}
    for count in filter(None, counts):
        tiles = -(-count // tallest)
        tiles += is_even and tiles > 1 and tiles % 2
        heights |= {count // tiles, -(-count // tiles)}
    return sorted(heights - {0})
