"""The solvers, in order of preference."""

from niello.compiler.solvers.attention import AttentionSolver
from niello.compiler.solvers.base import Solver
from niello.compiler.solvers.gpu import GPU_SOLVERS
from niello.compiler.solvers.gpu_sparse import GPU_SPARSE_SOLVERS
from niello.compiler.solvers.nests import DepthwiseSolver, ElementwiseSolver, GeneralSolver, ReductionSolver, SpmmSolver
from niello.compiler.solvers.products import ConvSolver, MatmulSolver
from niello.compiler.solvers.sorting import MergeSortSolver
from niello.compiler.solvers.sparse import SPARSE_SOLVERS
from niello.compiler.solvers.winograd import WinogradSolver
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
