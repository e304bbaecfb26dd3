"""The solver that runs convolutions of three taps with a fraction of the multiplications."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from niello.compiler.backends.cpu import tiling, winograd
from niello.compiler.backends.solver import PerformanceConfig, Solver
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product
from niello.ir import dims
from niello.ir.node import Node
from niello.ir.primitives import Unpack
from niello.ir.signature import Signature
from niello.ir.terms import Load
from niello.runtime.devices.cpu.target import CpuTarget


@dataclass(frozen=True)
class WinogradConfig(PerformanceConfig):
    tile_rows: int
    block_tiles: int  # At most this many tiles of patches share one transformation of the filter.
    block_depth: int  # How many channels of the filter are transformed at a time.


class WinogradSolver(Solver):
    """It takes the same buffers as the direct solver, so the search can choose between the two."""

    name = "winograd"
    generator = "niello.compiler.backends.cpu.kernels.winograd:generate"
    config_type = WinogradConfig

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        node = find_product(signature)
        if node is None or not winograd.pays(node, target):
            return False
        has_whole_vectors = node.shape[-1] % target.lanes(4) == 0 or isinstance(node.inputs[1].op, Unpack)
        return has_whole_vectors and _has_adjacent_channels(signature, node.inputs[0])

    def accepts(self, signature: Signature, target: CpuTarget, config: WinogradConfig) -> bool:
        fits = 1 <= config.tile_rows <= tiling.most_tile_rows(target, 2) and 1 <= config.block_tiles <= 64
        is_whole = 0 < config.block_depth <= 1024 and config.block_depth % target.lanes(4) == 0
        return fits and is_whole

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        choices = tiling.tile_heights(target, 2), (4, 7, 10, 16, 24, 36), (32, 64, 128)
        return itertools.starmap(WinogradConfig, itertools.product(*choices))


def _has_adjacent_channels(signature: Signature, image: Node) -> bool:
    lowering = Lowering(signature)
    channel = lowering.fresh.one(image.shape[-1])
    pixel = lowering(image, (*lowering.variables(image.shape[:-1]), channel))
    return isinstance(pixel, Load) and dims.stride(pixel.offset, channel) == 1
