"""The GPU's solvers for dense work."""

from __future__ import annotations

from niello.compiler.solvers.base import Solver
from niello.compiler.solvers.nests import GeneralSolver
from niello.compiler.solvers.sorting import MergeSortSolver


class GpuGeneralSolver(GeneralSolver):
    """A thread for each element. It applies to every nest, so the others may be narrow."""

    name = "gpu_general"
    device = "gpu"
    generator = "niello.compiler.codegen.gpu.general:generate"


class GpuSortSolver(MergeSortSolver):
    name = "gpu_merge_sort"
    device = "gpu"
    generator = "niello.compiler.codegen.gpu.sorting:generate"


GPU_SOLVERS: list[Solver] = [GpuSortSolver(), GpuGeneralSolver()]
