"""Cuts the joint graph of a call that needs gradients in two, by choosing what the forward pass saves.

The backward pass computes the rest again. That is all that has a row for each edge of a graph, since a kernel makes
such rows where it adds them up; and elsewhere any map whose operands take less memory than it does.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import torch
from torch import fx
from torch._functorch import partitioners
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from niello.torch import dropout, mutations
from niello.torch.importer import example_of, is_tensor, size_of

_aten = torch.ops.aten
_LOOKUPS = _aten.index_select, _aten.index, _aten.gather
_SCATTERS = _aten.scatter_add, _aten.scatter_reduce, _aten.index_add, _aten.index_put
_EXTREMES = _aten.scatter_reduce, _aten.amax, _aten.amin, _aten.max, _aten.min, _aten.linalg_vector_norm
_CHEAP = (
    *_LOOKUPS,
    *(_aten.full, _aten.full_like, _aten.scalar_tensor, _aten.arange, _aten._to_copy, _aten.cat),
    dropout.MASK.overloadpacket,
)
_ON_IMAGES = (
    *(_aten.convolution, _aten.avg_pool2d, _aten.avg_pool3d),
    *(_aten.max_pool2d_with_indices, _aten.max_pool3d_with_indices),
)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_UNKNOWN_SIZE = 1 << 16  # Stands in for one that depends on data.


def split(joint: fx.GraphModule, obstacles: Container[fx.Node], output_count: int) -> tuple[fx.GraphModule, ...]:
    """The forward pass, whose own results are the first `output_count`, and the backward pass."""
    if partitioners.has_recomputable_ops(joint):
        partitioners.cleanup_recompute_tags(joint, is_default_partition=True)
    saved = _Chooser(joint.graph, obstacles, output_count).saved()
    numbers = [node for node in saved if partitioners.is_sym_node(node)]
    values = [node for node in saved if node not in numbers]
    forward, backward = partitioners._extract_fwd_bwd_modules(joint, values, numbers, num_fwd_outputs=output_count)
    images, by_name = _images(joint.graph), {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for position, node in enumerate(values, output_count):
        if any(mutations.is_write_back(user) and user.args[0] is node for user in node.users):
            _save_copy(forward.graph, position, torch.preserve_format)
        elif node in images:
            copy = _save_copy(forward.graph, position, _CHANNELS_LAST[example_of(node).ndim])
            _restore_layout(by_name[node.name], example_of(copy))
    for check in backward.graph.find_nodes(op="call_function", target=_aten._assert_scalar.default):
        backward.graph.erase_node(check)  # The forward pass has made it.
    backward.graph.eliminate_dead_code()
    return forward, backward


class _Chooser:
    def __init__(self, graph: fx.Graph, obstacles: Container[fx.Node], output_count: int) -> None:
        self._obstacles = obstacles
        outputs = tree_leaves(graph.output_node().args)
        tagged = [node for node in graph.nodes if _is_in_forward(node) or partitioners._is_primal(node)]
        forward = _ancestors([*outputs[:output_count], *tagged])
        forward |= {user for node in forward for user in node.users if user.target is operator.getitem}
        self._forward = dict.fromkeys(node for node in graph.nodes if node in forward)
        effects = filter(partitioners._must_be_in_backward, graph.nodes)
        self._needed = _ancestors([*outputs[output_count:], *effects], lambda node: node not in forward)
        self._compared = _compared(self._needed - forward)
        self._edge_counts = _edge_counts(self._forward)
        self._structure: set[fx.Node] = set()  # What follows from integer inputs alone.
        self._messages: set[fx.Node] = set()

    def saved(self) -> list[fx.Node]:
        saved: set[fx.Node] = set()
        cuts: dict[fx.Node, set[fx.Node]] = {}  # What must be saved for each node to be at hand.
        for node in self._forward:
            self._classify(node)
            sources = set().union(*(cuts[operand] for operand in node.all_input_nodes))
            cuts[node] = sources if self._is_recomputed(node, sources - saved) else {node}
            if node in self._needed:
                saved |= cuts[node]
        return [node for node in self._forward if node in saved]

    def _classify(self, node: fx.Node) -> None:
        operands, example = node.all_input_nodes, example_of(node)
        if node.op == "placeholder":
            if not isinstance(example, torch.Tensor) or not example.is_floating_point():
                self._structure.add(node)
        elif self._can_repeat(node):
            if all(x in self._structure or (x.op != "placeholder" and _is_known_size(x)) for x in operands):
                self._structure.add(node)
            is_gathered = _is(node, _LOOKUPS) or not self._messages.isdisjoint(operands)
            is_per_edge = not self._edge_counts.isdisjoint(_sizes(node)) and not _is(node, _SCATTERS)
            if is_gathered and is_per_edge and not any(user in self._obstacles for user in self._readers(node)):
                self._messages.add(node)

    def _can_repeat(self, node: fx.Node) -> bool:
        # Tracing clones an input that the call changes, so that the backward pass has its old contents.
        is_snapshot = node.target is _aten.clone.default and node.args[0].op == "placeholder"
        return node.op != "placeholder" and node not in self._obstacles and not is_snapshot

    def _is_recomputed(self, node: fx.Node, unsaved: Iterable[fx.Node]) -> bool:
        """`unsaved` is what would have to be saved in its place."""
        if node.op == "get_attr" or _is_view(node):
            return True
        if not self._can_repeat(node) or _is_known_size(node):
            return False
        if node in self._messages or (self._edge_counts and node in self._structure):
            return True
        if partitioners.is_sym_node(node):
            return all(x in self._messages or not is_tensor(x) for x in node.all_input_nodes)
        if node in self._compared:
            # A maximum finds its source by equality, so the two must come from the same pass.
            computed = (x for x in node.all_input_nodes if x in self._messages and not _is(x, _LOOKUPS))
            return _is(node, _EXTREMES) and any(x not in self._structure for x in computed)
        if partitioners.must_recompute(node) or _is_log_sum_of_attention(node):
            return True
        if not is_tensor(node):
            return True  # It has several results, and each decides for itself.
        is_in_memory = any(not _is_cheap(user) or _is(user, _LOOKUPS) for user in self._readers(node))
        return _is_cheap(node) and not is_in_memory and sum(map(_bytes, unsaved)) < _bytes(node)

    def _readers(self, node: fx.Node) -> Iterator[fx.Node]:
        """Those in the forward pass, beyond its views."""
        for user in node.users:
            if user in self._forward and not partitioners.is_sym_node(user):
                yield from self._readers(user) if _is_view(user) else [user]


def _is(node: fx.Node, operators: Container[Any]) -> bool:
    return getattr(node.target, "overloadpacket", None) in operators


def _is_in_forward(node: fx.Node) -> bool:
    return node.op == "call_function" and node.meta.get("partitioner_tag") in ("is_forward", "must_be_in_forward")


def _is_view(node: fx.Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def _is_cheap(node: fx.Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or _is(node, _CHEAP)


def _is_known_size(node: fx.Node) -> bool:
    """A tensor's size that the inputs' sizes tell. Saving it spares the tensor."""
    is_size = _is(node, (_aten.sym_size, _aten.sym_numel, _aten.sym_stride, _aten.sym_storage_offset))
    return is_size and not has_free_unbacked_symbols(example_of(node))


def _is_log_sum_of_attention(node: fx.Node) -> bool:
    """Niello's backward pass of attention does not read it, so computing it there costs nothing."""
    is_second = node.target is operator.getitem and node.args[1] == 1
    return is_second and _is(node.args[0], [_aten._scaled_dot_product_flash_attention_for_cpu])


def _ancestors(nodes: Iterable[Any], is_open: Callable[[fx.Node], bool] = bool) -> set[fx.Node]:
    """`nodes` and their operands, and so on through those that are open."""
    found: set[fx.Node] = set()
    pending = [node for node in nodes if isinstance(node, fx.Node)]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes if is_open(node) else ()
    return found


def _compared(backward: Iterable[fx.Node]) -> set[fx.Node]:
    """The tensors whose elements the backward pass tests for equality with another's."""
    operands = [x for node in backward if node.target is _aten.eq.Tensor for x in node.args]
    return _ancestors(operands, lambda node: _is_view(node) or _is(node, (*_LOOKUPS, _aten.abs)))


def _sizes(node: fx.Node) -> list[Any]:
    return [size_of(n) for x in tree_leaves(example_of(node)) if isinstance(x, torch.Tensor) for n in x.shape]


def _edge_counts(nodes: Iterable[fx.Node]) -> set[Any]:
    """How many rows are combined by an index. Where a pooling combines a graph's nodes, those are not its edges."""
    edges, rows = set(), set()
    for node in nodes:
        if _is(node, _SCATTERS):
            is_put = _is(node, [_aten.index_put])
            axis, updates = (0, node.args[2]) if is_put else (node.args[1], node.args[3])
            if (not is_put or any(node.args[3:])) and example_of(updates).ndim == example_of(node).ndim > 0:
                edges.add(_sizes(updates)[axis])
                rows.add(_sizes(node)[axis])
    return edges - rows - {1}


def _bytes(node: fx.Node) -> int:
    if not is_tensor(node):
        return 0
    sizes = (size if isinstance(size, int) else size.hint or _UNKNOWN_SIZE for size in _sizes(node))
    return math.prod(sizes, start=int(example_of(node).itemsize))


def _images(graph: fx.Graph) -> set[fx.Node]:
    """What Niello computes with channels last, though PyTorch has it with channels first."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        keeps_layout = _is_cheap(node) or node.target is operator.getitem or _is(node, [_aten.alias])
        keeps_layout |= _is(node, [_aten._native_batch_norm_legit_no_training])
        if _is(node, _ON_IMAGES) or (keeps_layout and not found.isdisjoint(node.all_input_nodes)):
            found.add(node)
    return {x for x in found if is_tensor(x) and example_of(x).ndim in _CHANNELS_LAST and _is_row_major(example_of(x))}


def _is_row_major(example: torch.Tensor) -> bool:
    return bool(torch._prims_common.is_contiguous_or_false(example))


def _clone(node: fx.Node, layout: torch.memory_format, example: torch.Tensor) -> fx.Node:
    """Right after `node`, or after the last placeholder."""
    graph = node.graph
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1] if node.op == "placeholder" else node):
        copy = graph.call_function(_aten.clone.default, (node,), {"memory_format": layout})
    copy.meta = {**node.meta, "val": example}
    return copy


def _save_copy(forward: fx.Graph, position: int, layout: torch.memory_format) -> fx.Node:
    output = forward.output_node()
    results = list(output.args[0])
    example = torch.empty_like(example_of(results[position]), memory_format=layout)
    results[position] = copy = _clone(results[position], layout, example)
    output.args = (tuple(results),)
    return copy


def _restore_layout(placeholder: fx.Node, example: torch.Tensor) -> None:
    """It arrives as `example`. The copy costs nothing unless PyTorch reads it, and expects what it traced."""
    copy = _clone(placeholder, torch.contiguous_format, example_of(placeholder))
    placeholder.replace_all_uses_with(copy, lambda user: user is not copy)
    placeholder.meta = {**placeholder.meta, "val": example}
