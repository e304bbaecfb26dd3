"""The GPU's solvers for the sparse primitives. Each is named after its counterpart on the CPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from niello.compiler.backends.solver import PerformanceConfig, Solver
from niello.compiler.loops.nest import is_nest
from niello.compiler.loops.sweep import sweep_kind
from niello.ir.primitives import EntryRows, ProductColumns, ProductCounts, Push, RowReduce
from niello.ir.primitives.traversals import whole
from niello.ir.signature import Signature
from niello.runtime.devices.gpu.target import GpuTarget

_TILES = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class RowsConfig(PerformanceConfig):
    tile: int  # How many entries of a long row one thread reduces.


def _reduces_rows(signature: Signature) -> bool:
    return any(isinstance(node.op, RowReduce) for node in signature.nodes)


def _kind(signature: Signature) -> str | None:
    root = whole(signature.outputs[0]).op
    if isinstance(root, Push | EntryRows):
        return "push" if isinstance(root, Push) else "entry_rows"
    if isinstance(root, ProductCounts | ProductColumns):
        return "mxm_push_pattern"
    is_elementwise = is_nest(signature) and not root.is_sequential
    return sweep_kind(signature) or ("spmm_pull" if is_elementwise and _reduces_rows(signature) else None)


class _GpuSparseSolver(Solver):
    device = "gpu"
    generator = "niello.compiler.backends.gpu.kernels.sparse.sweeps:generate"
    config_type = RowsConfig

    def is_applicable(self, signature: Signature, target: GpuTarget) -> bool:
        return self.name == f"gpu_{_kind(signature)}"

    def accepts(self, signature: Signature, target: GpuTarget, config: RowsConfig) -> bool:
        return _reduces_rows(signature) and config.tile in _TILES

    def search_space(self, signature: Signature, target: GpuTarget) -> Iterator[PerformanceConfig]:
        return map(RowsConfig, _TILES if _reduces_rows(signature) else ())


class GpuSweepSolver(_GpuSparseSolver):
    name = "gpu_sweep"


class GpuListSweepSolver(_GpuSparseSolver):
    name = "gpu_list_sweep"


class GpuPullSolver(_GpuSparseSolver):
    name = "gpu_pull"


class GpuDotsSolver(_GpuSparseSolver):
    name = "gpu_mxm_pull_dots"


class GpuPushSolver(_GpuSparseSolver):
    name = "gpu_push"
    generator = "niello.compiler.backends.gpu.kernels.sparse.push:generate"


class GpuSpmmSolver(_GpuSparseSolver):
    """A thread for each feature of each row: message passing, and the maxima and sums of an edge softmax."""

    name = "gpu_spmm_pull"
    generator = "niello.compiler.backends.gpu.kernels.sparse.rows:generate_nest"


class GpuEntryRowsSolver(_GpuSparseSolver):
    name = "gpu_entry_rows"
    generator = "niello.compiler.backends.gpu.kernels.sparse.rows:generate_entry_rows"


class GpuProductPatternSolver(_GpuSparseSolver):
    name = "gpu_mxm_push_pattern"
    generator = "niello.compiler.backends.gpu.kernels.sparse.patterns:generate"
