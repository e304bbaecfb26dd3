"""Deals a product's rows into blocks of register tiles.

Tiles differ in height by at most one row, and blocks by at most one tile, so none is left with a sliver.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator

from niello.compiler.backends.cpu.kernels.tiles import Tile
from niello.compiler.emit.control import Local, each, repeat, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.ir import dims
from niello.ir.dims import Dim


class RowBlocks:
    """`variants` are the tiles, none taller than `tallest`, that so many rows can need."""

    def __init__(self, rows: Dim, tallest: Tile, block_rows: int, is_even: bool = False) -> None:
        """`is_even` is for so few tiles that one more would leave half the threads waiting."""
        self.rows = rows
        self.tiles = dims.ceil_div(rows, tallest.rows)
        # With its matrix in cache a shorter tile is as fast.
        if is_even := is_even and not tallest.streams and tallest.rows > 1:
            self.tiles += self.tiles % 2 * dims.minimum(dims.maximum(self.tiles - 1, 0), 1)
        self.most_tiles = block_rows // tallest.rows
        self.count = dims.ceil_div(self.tiles, self.most_tiles)
        self.variants = list(map(tallest.shortened, _heights(rows, tallest.rows, is_even)))

    def runs(self, scope: Scope, panels: Reg, begin: Reg, end: Reg) -> Iterator[tuple[Reg, Reg, Block]]:
        """Loop over work items that are one tile of one panel each, in runs that share a matrix, a panel and a block.

        The items of a block come panel by panel. So a long share is whole panels for one block after another, and yet
        any number of threads get even shares.
        """
        tiles, count, cursor = scope.index(self.tiles), scope.index(self.count), Local(begin)
        with repeat() as again:
            matrix, item = cursor.get() // (tiles * panels), cursor.get() % (tiles * panels)
            whole = Block(self, scope.bind(), ((item // panels + 1) * count - 1) // tiles)
            place = item - whole.first_tile * panels
            skipped = place % whole.tile_count
            block = whole.part(skipped, (whole.tile_count - skipped).min(end - cursor.get()))
            yield matrix, place // whole.tile_count, block
            cursor.set(cursor.get() + block.tile_count)
            again.set(cursor.get() < end)

    def multiply(self, height: Reg, *arguments: Pointer | Reg) -> None:
        """Call the tile of that height."""
        for variant in self.variants:
            with when(height.equals(variant.rows)):
                variant.call(*arguments)  # type: ignore[arg-type]


class Block:
    """One of the blocks or a part of one, in generated code. It has the rows from `begin` up to `end`.

    `origin` is the whole block's first row, and `skipped` counts its tiles before this part.
    """

    def __init__(self, blocks: RowBlocks, scope: Scope, number: Reg, count: Reg | None = None) -> None:
        """`count` is for more blocks than the rows need."""
        rows, tiles, count = scope.index(blocks.rows), scope.index(blocks.tiles), count or scope.index(blocks.count)
        self._least_height, self._taller_tiles = rows // tiles, rows % tiles
        self.first_tile, self.skipped = number * tiles // count, constant(0)
        self.tile_count = (number + 1) * tiles // count - self.first_tile
        self.origin = self.begin = self._top(self.first_tile)
        self.end = self._top(self.first_tile + self.tile_count)

    def part(self, skipped: Reg, count: Reg) -> Block:
        part = copy.copy(self)
        part.first_tile, part.skipped, part.tile_count = self.first_tile + skipped, skipped, count
        part.begin, part.end = self._top(part.first_tile), self._top(part.first_tile + count)
        return part

    def tiles(self) -> Iterator[tuple[Reg, Reg, Reg]]:
        """Loop over each tile's number among these, its first row and the row after its last."""
        for number in each(0, self.tile_count):
            tile = self.first_tile + number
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
