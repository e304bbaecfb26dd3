"""The GPU's solvers for dense work."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from niello.compiler.backends.gpu import fission
from niello.compiler.backends.solver import FixedSolver, PerformanceConfig, Solver
from niello.compiler.loops import nest
from niello.compiler.loops.nest import is_dense_nest, is_nest
from niello.compiler.loops.products import find_product, is_thin
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32
from niello.ir.node import Node
from niello.ir.primitives import Attention, Contract, Conv, Dequantize, Reduce, Sort
from niello.ir.signature import Signature
from niello.runtime.devices.gpu.target import GpuTarget

_MOST_SUMS = 64  # For one thread to keep in registers.
_FEW_ROWS = 4  # An estimate: up to so many, reading a matrix from the cache for each row beats a tile's padding.


def has_few_rows(product: Node) -> Dim:
    """1 or 0."""
    return 1 - dims.minimum(product.shape[-2] // (_FEW_ROWS + 1), 1)


def suits_matvec(product: Node) -> bool:
    right = product.inputs[1]
    if (
        not isinstance(product.op, Contract)
        or product.dtype != FLOAT32
        or right.rank != 2
        or not dims.is_static(right.shape)
    ):
        return False
    depth, columns = dims.concrete(right.shape)
    is_in_quads = depth % 4 == 0 and (columns % 4 == 0 or isinstance(right.op, Dequantize))
    return is_in_quads and 32 <= depth <= 1 << 16 and columns >= 32


@dataclass(frozen=True)
class TileConfig(PerformanceConfig):
    """A workgroup of `down` by `across` threads computes a block, of which each thread holds a tile."""

    tile_rows: int
    tile_columns: int
    depth: int  # This much of each operand is in workgroup memory at a time.
    down: int
    across: int
    unroll: int  # Of the loop over that depth, which takes at least four steps at a time.

    @property
    def staged_depth(self) -> int:
        return max(self.depth, 4)

    @property
    def threads(self) -> int:
        return self.down * self.across

    @property
    def shared_elements(self) -> int:
        return self.staged_depth * (self.tile_rows * self.down + self.tile_columns * self.across + 2)

    @property
    def sums(self) -> int:
        return self.tile_rows * self.tile_columns


@dataclass(frozen=True)
class GpuProductConfig(TileConfig):
    splits: int  # So many workgroups share the depth of one block.


@dataclass(frozen=True)
class GpuAttentionConfig(TileConfig):
    tile_keys: int  # Each thread also holds a tile of scores.

    @property
    def shared_elements(self) -> int:
        rows, keys = self.tile_rows * self.down, self.tile_keys * self.across
        return super().shared_elements + self.staged_depth * (keys + 1) + (keys + self.across) * (rows + 1)

    @property
    def sums(self) -> int:
        return super().sums + self.tile_rows * self.tile_keys


@dataclass(frozen=True)
class RowConfig(PerformanceConfig):
    lanes: int  # How many threads share a row.
    rows: int  # In a workgroup.

    @property
    def threads(self) -> int:
        return self.lanes * self.rows


@dataclass(frozen=True)
class MatvecConfig(PerformanceConfig):
    lanes: int  # How many threads share the depth of a column.
    columns: int  # In a workgroup. A thread has four.

    @property
    def threads(self) -> int:
        return self.lanes * self.columns // 4


class _TunableSolver(Solver):
    """Every number in its config is a power of two."""

    device = "gpu"
    choices: ClassVar[tuple[tuple[int, ...], ...]]  # For each field.

    def accepts(self, signature: Signature, target: GpuTarget, config: Any) -> bool:
        numbers = dataclasses.astuple(config)
        return all(0 < x <= 1024 and x.bit_count() == 1 for x in numbers) and config.threads <= target.threads

    def search_space(self, signature: Signature, target: GpuTarget) -> Iterator[PerformanceConfig]:
        configs = itertools.starmap(self.config_type, itertools.product(*self.choices))
        return (config for config in configs if self.accepts(signature, target, config))


class _TileSolver(_TunableSolver):
    primitive: ClassVar[type]

    def is_applicable(self, signature: Signature, target: GpuTarget) -> bool:
        node = find_product(signature)
        if node is None or not isinstance(node.op, self.primitive) or node.dtype.itemsize < 4:
            return False
        return self.primitive is Attention or not is_thin(node)

    def accepts(self, signature: Signature, target: GpuTarget, config: Any) -> bool:
        node = find_product(signature)
        assert node is not None
        fits = config.shared_elements * node.dtype.itemsize <= target.shared_bytes and config.sums <= _MOST_SUMS
        return fits and config.unroll <= config.depth and super().accepts(signature, target, config)


class GpuMatmulSolver(_TileSolver):
    name = "gpu_matmul"
    generator = "niello.compiler.backends.gpu.kernels.products:generate"
    config_type = GpuProductConfig
    primitive: ClassVar[type] = Contract
    choices = (2, 4, 8), (2, 4, 8), (8, 16), (8, 16), (16,), (4, 8), (1, 4, 16)


class GpuMatvecSolver(_TunableSolver):
    """If the rows turn out to be many, it runs the default of `gpu_matmul`."""

    name = "gpu_matvec"
    generator = "niello.compiler.backends.gpu.kernels.products:generate_matvec"
    config_type = MatvecConfig
    choices = (8, 16, 32, 64, 128), (8, 16, 32, 64)

    def is_applicable(self, signature: Signature, target: GpuTarget) -> bool:
        if (node := find_product(signature)) is None or not suits_matvec(node):
            return False
        return has_few_rows(node) != 0 if isinstance(node.inputs[1].op, Dequantize) else has_few_rows(node) == 1

    def accepts(self, signature: Signature, target: GpuTarget, config: MatvecConfig) -> bool:
        fits = 20 * config.threads <= target.shared_bytes  # Four sums for each thread, and a word to combine them.
        return fits and min(config.lanes, config.columns) >= 4 and super().accepts(signature, target, config)


class GpuConvSolver(GpuMatmulSolver):
    """The patches are gathered on their way to workgroup memory."""

    name = "gpu_conv"
    primitive = Conv


class GpuAttentionSolver(_TileSolver):
    name = "gpu_attention"
    generator = "niello.compiler.backends.gpu.kernels.attention:generate"
    config_type = GpuAttentionConfig
    primitive = Attention
    choices = (2, 4), (2, 4, 8), (8, 16), (8, 16), (16,), (4, 8), (2, 4)

    def accepts(self, signature: Signature, target: GpuTarget, config: GpuAttentionConfig) -> bool:
        return config.staged_depth <= config.tile_keys * config.across and super().accepts(signature, target, config)


class GpuRowSolver(_TunableSolver):
    """Reductions along memory with the maps around them, such as softmax. Also products too thin for tiles."""

    name = "gpu_row_reduction"
    generator = "niello.compiler.backends.gpu.kernels.general:generate_rows"
    config_type = RowConfig
    choices = (8, 16, 32, 64, 128, 256), (1, 2, 4, 8, 16)

    def is_applicable(self, signature: Signature, target: GpuTarget) -> bool:
        kinds = {type(node.op) for node in signature.nodes}
        if not is_dense_nest(signature) or kinds & {Attention, Conv} or not kinds & {Reduce, Contract}:
            return False
        return fission.as_rows(nest.lower(signature, keeps_rows=False), signature.sizes) is not None

    def accepts(self, signature: Signature, target: GpuTarget, config: RowConfig) -> bool:
        return config.lanes >= fission.FEWEST_LANES and super().accepts(signature, target, config)


class GpuGeneralSolver(FixedSolver):
    """A thread for each element. It applies to every nest, so the others may be narrow."""

    name = "gpu_general"
    device = "gpu"
    generator = "niello.compiler.backends.gpu.kernels.general:generate"
    is_last_resort = True

    def is_applicable(self, signature: Signature, target: GpuTarget) -> bool:
        return is_nest(signature)


class GpuSortSolver(FixedSolver):
    name = "gpu_merge_sort"
    device = "gpu"
    generator = "niello.compiler.backends.gpu.kernels.sorting:generate"

    def is_applicable(self, signature: Signature, target: GpuTarget) -> bool:
        return isinstance(signature.outputs[0].op, Sort)
