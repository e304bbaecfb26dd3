"""The solver of products with 16-bit or block-quantised matrices, and of all that fusion has joined to them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from niello.compiler.backends.solver import PerformanceConfig, Solver
from niello.ir.primitives import NarrowProduct
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


@dataclass(frozen=True)
class NarrowConfig(PerformanceConfig):
    block_rows: int  # At most this many rows stay in L2 while the panels pass them.
    tile_rows: int


class NarrowSolver(Solver):
    name = "narrow_matmul"
    generator = "niello.compiler.backends.cpu.kernels.narrow:generate"
    config_type = NarrowConfig

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return any(isinstance(node.op, NarrowProduct) for node in signature.nodes)

    def accepts(self, signature: Signature, target: CpuTarget, config: NarrowConfig) -> bool:
        return 1 <= config.tile_rows <= 12 and config.tile_rows <= config.block_rows <= 1 << 12

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        heights = (6, 8, 10) if target.registers >= 32 else (3, 4, 5, 6)
        return itertools.starmap(NarrowConfig, itertools.product((32, 64, 128, 256), heights))
