"""The solver of float32 convolutions in which each channel, or each group of a few, has a filter of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.solver import PerformanceConfig, Solver
from niello.compiler.loops.products import find_product
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


@dataclass(frozen=True)
class SlidingConfig(PerformanceConfig):
    run: int  # How many neighbouring outputs are computed together.


class SlidingDepthwiseSolver(Solver):
    name = "sliding_depthwise"
    generator = "niello.compiler.backends.cpu.kernels.depthwise:generate"
    config_type = SlidingConfig

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        node = find_product(signature)
        return node is not None and tiling.slides(node) and len(signature.outputs) == 1

    def accepts(self, signature: Signature, target: CpuTarget, config: SlidingConfig) -> bool:
        return 1 <= config.run <= 16

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        return map(SlidingConfig, (4, 6, 7, 8, 12, 14))
