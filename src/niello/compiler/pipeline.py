"""The way from a graph to a plan, top to bottom."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

from niello import settings
from niello.compiler import backends, kernels, regions, takeovers
from niello.compiler.fusion.partition import partition
from niello.compiler.fusion.vertical import Group
from niello.compiler.memory import MemoryPlan
from niello.compiler.passes import appends, buffers, invariants, simplify
from niello.compiler.passes.dense import attention, group_norm, layout, narrow, used_rows
from niello.compiler.passes.rewrite import rewrite
from niello.compiler.passes.sparse import edge_layers, keeping, messages, projections
from niello.compiler.passes.stages import assign_stages, unify_measures
from niello.ir.graph import Graph, in_order
from niello.ir.node import MERGED_LABELS, Node
from niello.ir.primitives import Input, View
from niello.ir.signature import Signature
from niello.ir.specs import TensorSpec
from niello.runtime.kernel import Kernel
from niello.runtime.plan import Plan, Stage, Step
from niello.runtime.target import Target


def compile_graph(graph: Graph, target: Target | None) -> Plan:
    """With no target, the plan evaluates the graph just as it was built, so that it also checks the passes."""
    settings.debug(2, graph)
    if target is None:
        # A loop that never runs hands back its operands.
        graph = buffers.separate_overwritten(buffers.separate_results(graph))
        groups = _whole_stages(graph)
        fused = [_extract(group) for group in groups]
        return _assemble(graph, groups, fused, [Kernel(each.signature) for each in fused], None)
    graph = optimize(graph, target)
    settings.debug(2, graph)
    graph, groups = partition(graph)
    fused = [_extract(group, group.updates) for group in groups]
    chosen = kernels.default_kernels([each.signature for each in fused], target)
    return takeovers.take_over(_assemble(graph, groups, fused, chosen, target), graph)


def optimize(graph: Graph, target: Target) -> Graph:
    backend = backends.serving(target)
    graph = narrow.pack_half_weights(graph)
    graph = rewrite(graph, [*simplify.RULES, *layout.RULES, group_norm.group_last, invariants.lift_invariants])
    graph = narrow.read_half_caches(backend.match_patterns(attention.fuse_attention(graph)))
    if (narrowed := used_rows.narrow_to_used_rows(graph)) is not graph:
        graph = rewrite(narrowed, simplify.RULES)
    while unified := unify_measures(graph):
        graph = rewrite(unified, simplify.RULES)
    if (on_nodes := edge_layers.move_layers_to_nodes(graph)) is not graph:
        graph = rewrite(on_nodes, simplify.RULES)
    if (by_rows := messages.reduce_by_rows(graph)) is not graph:
        graph = projections.project_before_aggregating(rewrite(by_rows, simplify.RULES))
        graph = keeping.keep_structure(rewrite(graph, simplify.RULES))
    graph = backend.specialize(appends.append_in_place(graph), target)
    graph = buffers.separate_results(buffers.read_reshaped_results(buffers.hand_state_to_branches(graph)))
    return buffers.separate_overwritten(buffers.read_before_overwriting(graph))


class _Fused(NamedTuple):
    signature: Signature
    inputs: list[Node]
    sizes: tuple[str, ...]
    nodes: list[Node]


def _extract(group: Group, updates: Sequence[tuple[Node, Node]] = ()) -> _Fused:
    # Numbering inputs by first use gives equal groups equal signatures.
    order = in_order(group.outputs, stop=group.inputs)
    inputs = [node for node in order if node in group.inputs]
    positions = [(group.outputs.index(node), inputs.index(base)) for node, base in updates]
    signature, sizes = Signature.extract(inputs, group.outputs, positions)
    return _Fused(signature, inputs, sizes, [node for node in order if node.inputs and node not in group.inputs])


def _operations(nodes: Sequence[Node], computing: Container[str]) -> tuple[str, ...]:
    """The user's names. The views of an operation that is `computing` do not count, since they move and are shared."""
    own = [node for node in nodes if not isinstance(node.op, View) or node.label not in computing] or nodes
    return tuple(dict.fromkeys(name for node in own for name in node.label.split(MERGED_LABELS) if name))


def _whole_stages(graph: Graph) -> list[Group]:
    """One group for each stage."""
    stages, results = assign_stages(graph), set(graph.stored)
    groups = [Group([], 0, stage) for stage in range(max(stages.values(), default=0) + 1)]
    for node in graph.nodes:
        if node in graph.regions:
            continue
        later = {stages[user] for user in graph.users[node]} - {stages[node]}
        if node.op.is_in_memory:
            later = {stages[user] for user in graph.users[node]}
        elif later or node in results:
            groups[stages[node]].outputs.append(node)
        for stage in later:
            groups[stage].reads(node, False)
    return [group for group in groups if group.outputs]


def _assemble(
    graph: Graph, groups: Sequence[Group], fused: Sequence[_Fused], chosen: Sequence[Kernel], target: Target | None
) -> Plan:
    stage_of = assign_stages(graph)
    count = max((stage_of[node] + 1 for node in (*graph.measures.values(), *graph.regions)), default=0) + 1
    count = max([count, *(group.stage + 1 for group in groups)])
    updates = [pair for group in groups for pair in group.updates] if target else []
    memory = MemoryPlan(graph, groups, updates, count)
    steps: list[list[Step]] = [[] for _ in range(count)]
    # A region brings the buffers of its results.
    first_writes = {memory.place(result).number: -1 for region in graph.regions for result in graph.users[region]}
    computing = {node.label for node in graph.nodes if node.inputs and not isinstance(node.op, View)}
    for group, (signature, inputs, sizes, nodes), kernel in zip(groups, fused, chosen):
        ops = _operations(nodes, computing)
        places = tuple(map(memory.place, (*inputs, *group.outputs)))
        steps[group.stage].append(Step(kernel, places, sizes, ops, tuple(node.label for node in signature.checks)))
        for place in places[len(inputs) :]:
            if place.kind == "tensor":
                first_writes.setdefault(place.number, group.stage)
    stages = tuple(
        Stage(
            tuple(steps[stage]),
            tuple(memory.slots[stage]),
            tuple(number for number, first in first_writes.items() if first == stage),
            tuple((name, memory.place(x).number) for name, x in graph.measures.items() if stage_of[x] == stage),
            regions.plan_controls(graph, stage_of, stage, memory, lambda body: compile_graph(body, target)),
        )
        for stage in range(count)
    )
    outputs = tuple(TensorSpec(name, node.dtype, node.shape) for name, node in graph.outputs.items())
    plan = Plan(graph.inputs, outputs, tuple(memory.carried), graph.guards, stages, tuple(memory.constants))
    kept = keeping.kept_nodes(graph)
    sources = sorted(memory.place(node).number for node in kept if isinstance(node.op, Input))
    kept_stages = max((stage_of[node] + 1 for node in kept), default=0)
    plan = replace(plan, appends=graph.appends, coded=graph.coded, notes=graph.notes)
    return replace(plan, kept_stages=kept_stages, kept_for=tuple(sources))
