"""The solver API: what a kernel computes, and every way that Niello has of computing it."""

from niello.compiler import kernels
from niello.compiler.backends.solver import HEURISTIC_INIT_REQUEST, PerformanceConfig, Solution, Solver
from niello.compiler.search.perfdb import PerfDb
from niello.ir.signature import Signature
from niello.runtime import devices
from niello.runtime.kernel import Kernel, RunResult, StreamConfig

__all__ = [
    "HEURISTIC_INIT_REQUEST",
    "Kernel",
    "PerfDb",
    "PerformanceConfig",
    "RunResult",
    "Signature",
    "Solution",
    "Solver",
    "StreamConfig",
    "kernels_for",
]


def kernels_for(signature: Signature, device: str = "cpu") -> list[Kernel]:
    """A Kernel from each solver that applies, in order of preference, and last the NumPy reference."""
    return kernels.all_kernels(signature, devices.create(device).target)
