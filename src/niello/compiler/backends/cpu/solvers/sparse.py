"""Solvers for the sparse primitives, and for the sweeps that they are fused into."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from niello.compiler.backends.solver import FixedSolver, PerformanceConfig, Solver
from niello.compiler.loops.sweep import sweep_kind
from niello.ir.primitives import (
    Closure,
    CountingOrder,
    EntryRows,
    KeptEntries,
    Link,
    LocalMoves,
    ProductColumns,
    ProductCounts,
    Push,
    Triangles,
    UnionCounts,
    UnionEntries,
)
from niello.ir.primitives.traversals import whole
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


@dataclass(frozen=True)
class SweepConfig(PerformanceConfig):
    grain: int  # A work item has at least this many rows and entries.


class _SweepSolver(Solver):
    generator = "niello.compiler.backends.cpu.kernels.sweeps:generate"
    config_type = SweepConfig

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return sweep_kind(signature) == self.name

    def accepts(self, signature: Signature, target: CpuTarget, config: SweepConfig) -> bool:
        return 0 < config.grain <= 1 << 30

    def search_space(self, signature: Signature, target: CpuTarget) -> Iterator[PerformanceConfig]:
        return map(SweepConfig, (1024, 8192, 65536))


class SweepSolver(_SweepSolver):
    """Maps and whole reductions over all of a vector's indices, or all of a matrix's entries."""

    name = "sweep"


class ListSweepSolver(_SweepSolver):
    """The same over the indices of a listing."""

    name = "list_sweep"


class PullSolver(_SweepSolver):
    """A sweep in which each index reduces a row of a pattern."""

    name = "pull"


class DotsSolver(_SweepSolver):
    name = "mxm_pull_dots"


class RowSumsSolver(_SweepSolver):
    name = "mxm_push_rows"


class _TraversalSolver(FixedSolver):
    primitives: ClassVar[tuple[type, ...]]

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return isinstance(whole(signature.outputs[0]).op, self.primitives)


class PushSolver(_TraversalSolver):
    name = "push"
    generator = "niello.compiler.backends.cpu.kernels.push:generate"
    primitives = (Push,)


class ClosureSolver(_TraversalSolver):
    name = "closure"
    generator = "niello.compiler.backends.cpu.kernels.closure:generate"
    primitives = (Closure,)


class LinkSolver(_TraversalSolver):
    name = "link"
    generator = "niello.compiler.backends.cpu.kernels.union_find:generate"
    primitives = (Link,)


class TrianglesSolver(_TraversalSolver):
    name = "triangles"
    generator = "niello.compiler.backends.cpu.kernels.triangles:generate"
    primitives = (Triangles,)


class LocalMovesSolver(_TraversalSolver):
    name = "local_moves"
    generator = "niello.compiler.backends.cpu.kernels.local_moves:generate"
    primitives = (LocalMoves,)


class ProductPatternSolver(_TraversalSolver):
    name = "mxm_push_pattern"
    generator = "niello.compiler.backends.cpu.kernels.patterns:generate"
    primitives = (ProductCounts, ProductColumns)


class PatternSolver(_TraversalSolver):
    name = "pattern"
    generator = "niello.compiler.backends.cpu.kernels.patterns:generate"
    primitives = (EntryRows, KeptEntries, CountingOrder, UnionCounts, UnionEntries)
