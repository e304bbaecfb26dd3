"""The CPU's passes, solvers and code generator."""

from __future__ import annotations

from niello.compiler.backends.backend import Backend
from niello.compiler.backends.cpu.passes.bfloat16 import store_rounded
from niello.compiler.backends.cpu.passes.codes import join_codes, pool_codes
from niello.compiler.backends.cpu.passes.gates import mark_gates, prepare_loop
from niello.compiler.backends.cpu.passes.narrow import multiply_as_packed
from niello.compiler.backends.cpu.passes.packing import packing_rules
from niello.compiler.backends.cpu.passes.results import transpose_before_resampling, transpose_images_apart
from niello.compiler.backends.cpu.passes.scans import sum_in_float64
from niello.compiler.backends.cpu.passes.sorting import sort_partly
from niello.compiler.backends.cpu.passes.varying import varying_rules
from niello.compiler.backends.cpu.solvers import (
    attention,
    depthwise,
    narrow,
    nests,
    products,
    sorting,
    sparse,
    winograd,
)
from niello.compiler.passes.dense.attention import fuse_weights
from niello.compiler.passes.rewrite import rewrite
from niello.ir.graph import Graph
from niello.runtime.devices.cpu.target import CpuTarget


class CpuBackend(Backend):
    device = "cpu"
    codegen = "niello.compiler.backends.cpu.codegen"
    launcher = "niello.compiler.backends.cpu.kernels.launcher:generate"

    def match_patterns(self, graph: Graph) -> Graph:
        return fuse_weights(graph)

    def specialize(self, graph: Graph, target: CpuTarget) -> Graph:
        if graph.regions:
            graph = graph.map_nodes(lambda node: prepare_loop(node, target))
        graph = transpose_before_resampling(graph)
        rules = [sum_in_float64, sort_partly, pool_codes, join_codes, multiply_as_packed]
        graph = rewrite(graph, [*rules, *packing_rules(target, graph.allows_bfloat16)])
        graph = store_rounded(graph, target) if graph.allows_bfloat16 else graph
        graph = mark_gates(graph, target) if graph.is_repeated else graph
        return transpose_images_apart(rewrite(graph, varying_rules(target)))


BACKEND = CpuBackend(
    attention.AttentionSolver(),
    narrow.NarrowSolver(),
    products.GatesSolver(),
    products.MatmulSolver(),
    products.OuterSolver(),
    winograd.WinogradSolver(),
    products.ConvSolver(),
    depthwise.SlidingDepthwiseSolver(),
    nests.DepthwiseSolver(),
    sorting.HistogramSolver(),
    nests.TotalsSolver(),
    nests.ReductionSolver(),
    nests.ElementwiseSolver(),
    sorting.MergeSortSolver(),
    nests.SpmmSolver(),
    sparse.PullSolver(),
    sparse.PushSolver(),
    sparse.SweepSolver(),
    sparse.ListSweepSolver(),
    sparse.DotsSolver(),
    sparse.RowSumsSolver(),
    sparse.ClosureSolver(),
    sparse.LinkSolver(),
    sparse.TrianglesSolver(),
    sparse.LocalMovesSolver(),
    sparse.ProductPatternSolver(),
    sparse.PatternSolver(),
    nests.GeneralSolver(),
)
