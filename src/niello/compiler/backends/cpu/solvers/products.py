"""Solvers that run a product on tiles of accumulators held in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.solver import PerformanceConfig, Solver
from niello.compiler.loops.products import are_gates, find_product
from niello.ir.primitives import Contract, Conv, OuterSums
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


@dataclass(frozen=True)
class ProductConfig(PerformanceConfig):
    block_depth: int  # At most this much of a panel passes all of a block's tiles before the next part does.
    block_rows: int  # At most this many rows stay in L2 while the panels pass them.
    tile_rows: int
    unroll: int  # Of the loop over the depth.


class _TileSolver(Solver):
    generator = "niello.compiler.backends.cpu.kernels.products:generate"
    config_type = ProductConfig
    primitive: ClassVar[type]

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        node = find_product(signature)
        is_alone = len(signature.outputs) == 1 and sum(x.op.is_product for x in signature.nodes) == 1
        return node is not None and is_alone and isinstance(node.op, self.primitive) and tiling.runs_on_tiles(node)

    def accepts(self, signature: Signature, target: CpuTarget, config: ProductConfig) -> bool:
        fits = 1 <= config.tile_rows <= tiling.most_tile_rows(target, _vectors(signature, target))
        has_blocks = config.tile_rows <= config.block_rows <= 1 << 16 and 0 < config.block_depth <= 1 << 16
        return fits and has_blocks and config.unroll in (1, 2, 4, 8)

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        heights = tiling.tile_heights(target, _vectors(signature, target))
        choices = (128, 256, 512, 1024, 4096), (24, 48, 96, 192, 384), heights, (2, 4, 8)
        return itertools.starmap(ProductConfig, itertools.product(*choices))


def _vectors(signature: Signature, target: CpuTarget) -> int:
    node = find_product(signature)
    assert node is not None
    return tiling.panel_width(target, node.dtype, node.shape[-1]) // target.lanes(node.dtype.itemsize)


class MatmulSolver(_TileSolver):
    name = "matmul"
    primitive = Contract


class ConvSolver(_TileSolver):
    """The pixels' patches are the rows of a product. They are read tap by tap, or gathered into scratch memory."""

    name = "conv"
    primitive = Conv


@dataclass(frozen=True)
class OuterConfig(PerformanceConfig):
    block_depth: int  # So many steps of both operands are packed at a time.
    block_tiles: int  # At most so many tiles of rows...
    block_panels: int  # ...by so many panels of columns are one work item, whose sums stay in L2.


class OuterSolver(Solver):
    name = "outer_sums"
    generator = "niello.compiler.backends.cpu.kernels.outer_sums:generate"
    config_type = OuterConfig

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        node = find_product(signature)
        return node is not None and isinstance(node.op, OuterSums)

    def accepts(self, signature: Signature, target: CpuTarget, config: OuterConfig) -> bool:
        return 0 < config.block_depth <= 1024 and 0 < config.block_tiles <= 256 and 0 < config.block_panels <= 64

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        return itertools.starmap(OuterConfig, itertools.product((64, 128, 256), (16, 32, 64), (2, 4, 8, 16)))


@dataclass(frozen=True)
class GatesConfig(PerformanceConfig):
    tile_rows: int
    unroll: int


class GatesSolver(Solver):
    """Several products of one shape and the maps that combine them, such as the whole of a recurrent cell."""

    name = "gates"
    generator = "niello.compiler.backends.cpu.kernels.gates:generate"
    config_type = GatesConfig

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return are_gates(signature)

    def accepts(self, signature: Signature, target: CpuTarget, config: GatesConfig) -> bool:
        fits = 1 <= config.tile_rows <= tiling.most_tile_rows(target, _vectors(signature, target))
        return fits and config.unroll in (1, 2, 4, 8)

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        choices = tiling.tile_heights(target, _vectors(signature, target)), (2, 4, 8)
        return itertools.starmap(GatesConfig, itertools.product(*choices))
