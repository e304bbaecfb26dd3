"""The GPU's passes, solvers and code generator."""

from __future__ import annotations

from niello.compiler.backends.backend import Backend
from niello.compiler.backends.gpu import parallel_patterns
from niello.compiler.backends.gpu.large_weights import splitting_rules
from niello.compiler.backends.gpu.solvers import dense, sparse
from niello.compiler.passes import simplify
from niello.compiler.passes.rewrite import rewrite
from niello.ir.graph import Graph
from niello.ir.signature import Signature
from niello.runtime.devices.cpu import target as host
from niello.runtime.devices.gpu.host_steps import is_left_to_the_host
from niello.runtime.devices.gpu.target import GpuTarget
from niello.runtime.target import Target


class GpuBackend(Backend):
    device = "gpu"
    codegen = "niello.compiler.backends.gpu.codegen"

    def specialize(self, graph: Graph, target: GpuTarget) -> Graph:
        return rewrite(graph, [*parallel_patterns.RULES, *splitting_rules(target), *simplify.RULES])

    def delegate(self, signature: Signature) -> Target | None:
        return host.current() if is_left_to_the_host(signature) else None


BACKEND = GpuBackend(
    sparse.GpuPullSolver(),
    sparse.GpuPushSolver(),
    sparse.GpuSweepSolver(),
    sparse.GpuListSweepSolver(),
    sparse.GpuDotsSolver(),
    sparse.GpuSpmmSolver(),
    sparse.GpuEntryRowsSolver(),
    dense.GpuAttentionSolver(),
    dense.GpuMatmulSolver(),
    dense.GpuConvSolver(),
    dense.GpuRowSolver(),
    dense.GpuSortSolver(),
    dense.GpuGeneralSolver(),
)
