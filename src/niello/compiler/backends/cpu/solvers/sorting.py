"""The solver for sorts."""

from __future__ import annotations

from niello.compiler.backends.solver import FixedSolver
from niello.compiler.loops.nest import is_dense_nest, lower
from niello.ir import dims, scalar
from niello.ir.node import Node
from niello.ir.primitives import Scatter, Sort
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget

_MOST_ON_ONE_THREAD = 1 << 16


class MergeSortSolver(FixedSolver):
    """A merge sort of each row, with the maps that make its keys fused in."""

    name = "merge_sort"
    generator = "niello.compiler.backends.cpu.kernels.sorting:generate"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return isinstance(signature.outputs[0].op, Sort)


class HistogramSolver(FixedSolver):
    """Many integers added to a vector at indices that arrive as data."""

    name = "histogram"
    generator = "niello.compiler.backends.cpu.kernels.counting:generate_histogram"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        match signature.outputs:
            case [Node(Scatter(scalar.ADD), [base, updates, _]) as root] if root.dtype.kind in "iu":
                is_long = base.rank == updates.rank == 1 and not dims.at_most(updates.size, _MOST_ON_ONE_THREAD)
                return is_long and is_dense_nest(signature) and bool(lower(signature).ordered)
        return False
