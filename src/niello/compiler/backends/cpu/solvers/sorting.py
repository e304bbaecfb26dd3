"""The solver for sorts."""

from __future__ import annotations

from niello.compiler.backends.solver import FixedSolver
from niello.ir.primitives import Sort
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


class MergeSortSolver(FixedSolver):
    """A merge sort of each row, with the maps that make its keys fused in."""

    name = "merge_sort"
    generator = "niello.compiler.backends.cpu.kernels.sorting:generate"

    def is_applicable(self, signature: Signature, target: CpuTarget) -> bool:
        return isinstance(signature.outputs[0].op, Sort)
