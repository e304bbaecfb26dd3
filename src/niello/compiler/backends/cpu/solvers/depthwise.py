"""The solver of float32 convolutions in which each channel has a filter of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from niello.compiler.backends.solver import PerformanceConfig, Solver
from niello.compiler.loops.products import find_product
from niello.ir import dims
from niello.ir.dtypes import FLOAT32
from niello.ir.node import Node
from niello.ir.primitives import Conv
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget

_FEWEST_CHANNELS = 8
_WIDEST_WINDOW = 16


@dataclass(frozen=True)
class SlidingConfig(PerformanceConfig):
    run: int  # How many neighbouring outputs are computed together.


class SlidingDepthwiseSolver(Solver):
    name = "sliding_depthwise"
    generator = "niello.compiler.backends.cpu.kernels.depthwise:generate"
    config_type = SlidingConfig

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        match node := find_product(signature):
            case Node(Conv((*_, taps) as window), [image, filter_]) if node.dtype == FLOAT32:
                is_depthwise = filter_.shape[1:] == (dims.product(window), 1) and len(signature.outputs) == 1
                is_worth_it = dims.at_most(_FEWEST_CHANNELS, image.shape[-1]) and taps <= _WIDEST_WINDOW
                return is_depthwise and is_worth_it
        return False

    def accepts(self, signature: Signature, target: CpuTarget, config: SlidingConfig) -> bool:
        return 1 <= config.run <= 16

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        return map(SlidingConfig, (4, 6, 7, 8, 12, 14))
