"""The GPU's passes, solvers and code generator."""

from __future__ import annotations

from niello.compiler.backends.backend import Backend
from niello.compiler.backends.gpu import half_weights, parallel_patterns, unions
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
        rounding = [half_weights.multiply_in_halves] if graph.allows_bfloat16 and target.has("float16") else []
        rules = [*parallel_patterns.RULES, *unions.RULES, *rounding, *splitting_rules(target), *simplify.RULES]
        return half_weights.store_as_halves(rewrite(half_weights.share_tables(graph), rules))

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
    sparse.GpuProductPatternSolver(),
    dense.GpuAttentionSolver(),
    dense.GpuMatvecSolver(),
    dense.GpuMatmulSolver(),
    dense.GpuConvSolver(),
    dense.GpuRowSolver(),
    dense.GpuSortSolver(),
    dense.GpuGeneralSolver(),
)
