"""The solvers, in order of preference."""

from niello.compiler.backends.cpu.solvers.attention import AttentionSolver
from niello.compiler.backends.cpu.solvers.nests import (
    DepthwiseSolver,
    ElementwiseSolver,
    GeneralSolver,
    ReductionSolver,
    SpmmSolver,
)
from niello.compiler.backends.cpu.solvers.products import ConvSolver, MatmulSolver
from niello.compiler.backends.cpu.solvers.sorting import MergeSortSolver
from niello.compiler.backends.cpu.solvers.sparse import SPARSE_SOLVERS
from niello.compiler.backends.cpu.solvers.winograd import WinogradSolver
from niello.compiler.backends.gpu.solvers.dense import GPU_SOLVERS
from niello.compiler.backends.gpu.solvers.sparse import GPU_SPARSE_SOLVERS
from niello.compiler.backends.solver import Solver
from niello.ir.signature import Signature
from niello.runtime.target import AnyTarget

SOLVERS: list[Solver] = [
    AttentionSolver(),
    MatmulSolver(),
    WinogradSolver(),
    ConvSolver(),
    DepthwiseSolver(),
    ReductionSolver(),
    ElementwiseSolver(),
    MergeSortSolver(),
    SpmmSolver(),
    *SPARSE_SOLVERS,
    GeneralSolver(),
    *GPU_SPARSE_SOLVERS,
    *GPU_SOLVERS,
]


def named(name: str) -> Solver:
    return next(solver for solver in SOLVERS if solver.name == name)


def applicable(signature: Signature, target: AnyTarget) -> list[Solver]:
    return [x for x in SOLVERS if x.device == target.device and x.is_applicable(signature, target)]
