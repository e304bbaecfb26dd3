"""Solvers that run a signature as one nest of loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.solver import FixedSolver, PerformanceConfig, Solver
from niello.compiler.loops import totals
from niello.compiler.loops.nest import is_dense_nest, is_nest
from niello.ir.primitives import Attention, Contract, Conv, OuterSums, Reduce, RowReduce, Search
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


@dataclass(frozen=True)
class NestConfig(PerformanceConfig):
    vectors: int  # How many native vectors each step of an inner loop handles.
    block: int  # How many elements of a long inner loop make one work item.


class GeneralSolver(FixedSolver):
    """Plain scalar loops. It applies to every nest, so the others may be narrow."""

    name = "general"
    is_last_resort = True
    generator = "niello.compiler.backends.cpu.kernels.nests:generate_scalar"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return is_nest(signature)


class _VectorSolver(Solver):
    generator = "niello.compiler.backends.cpu.kernels.nests:generate_vectorized"
    config_type = NestConfig

    def accepts(self, signature: Signature, target: CpuTarget, config: NestConfig) -> bool:
        step = config.vectors * target.lanes(4)
        return config.vectors in (1, 2, 4, 8) and 0 < config.block <= 1 << 30 and config.block % step == 0

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        return itertools.starmap(NestConfig, itertools.product((1, 2, 4, 8), (512, 4096)))


def _has(signature: Signature, *primitives: type) -> bool:
    return any(isinstance(node.op, primitives) for node in signature.nodes)


class ElementwiseSolver(_VectorSolver):
    """Chains of maps and data movement, vectorised along the output's rows."""

    name = "elementwise"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return is_dense_nest(signature) and not _has(signature, Attention, Reduce, Contract, Conv, OuterSums)


class ReductionSolver(_VectorSolver):
    """Reductions with the maps around them, such as softmax, a row at a time. Also products too thin for tiles."""

    name = "row_reduction"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return (
            is_dense_nest(signature)
            and _has(signature, Reduce, Contract)
            and not any(map(tiling.runs_on_tiles, signature.nodes))
        )


class TotalsSolver(_VectorSolver):
    """Reductions of many elements to a few, in parts that threads share."""

    name = "split_reduction"
    generator = "niello.compiler.backends.cpu.kernels.totals:generate"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return not any(node.op.is_product for node in signature.nodes) and totals.split(signature) is not None


class SpmmSolver(_VectorSolver):
    """Reductions over a pattern's rows with their messages and the maps after them, vectorised along the features."""

    name = "spmm_pull"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        ranks = [node.rank for node in signature.nodes if isinstance(node.op, RowReduce)]
        return is_nest(signature) and max(ranks, default=0) > 1 and not _has(signature, Reduce, Search)


class DepthwiseSolver(_VectorSolver):
    """Convolutions with few outputs in each group, vectorised across the groups."""

    name = "depthwise_conv"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return _has(signature, Conv) and not any(map(tiling.runs_on_tiles, signature.nodes))
