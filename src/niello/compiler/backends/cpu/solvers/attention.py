"""The solver that runs both products of an attention on register tiles, with the softmax in the cache between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.solver import PerformanceConfig, Solver
from niello.compiler.loops.products import find_product
from niello.ir.primitives import Attention
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


@dataclass(frozen=True)
class AttentionConfig(PerformanceConfig):
    tile_rows: int
    tile_vectors: int  # The width of a tile, in native vectors.
    block_tiles: int  # How many tiles of queries meet each panel of keys before the next is read.


class AttentionSolver(Solver):
    name = "attention"
    generator = "niello.compiler.backends.cpu.kernels.attention:generate"
    config_type = AttentionConfig

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        node = find_product(signature)
        return node is not None and isinstance(node.op, Attention)

    def accepts(self, signature: Signature, target: CpuTarget, config: AttentionConfig) -> bool:
        if config.tile_vectors not in (1, 2, 4) or not 1 <= config.block_tiles <= 64:
            return False
        return 1 <= config.tile_rows <= tiling.most_tile_rows(target, config.tile_vectors)

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        for vectors in (2, 4):
            for rows in tiling.tile_heights(target, vectors):
                yield from (AttentionConfig(rows, vectors, tiles) for tiles in (1, 2, 4, 8))
