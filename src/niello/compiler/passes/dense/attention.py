"""Finds attention, however it is spelled: a product, any maps, a softmax, any maps, and a second product.

The maps become the formulas of one `Attention`. So do those that build a mask, which then needs no memory either.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from niello.compiler.loops.lowering import Variables
from niello.compiler.passes.rewrite import map_with_originals
from niello.compiler.passes.simplify import splat_value
from niello.ir import dims, scalar
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, DType
from niello.ir.graph import Graph, in_order
from niello.ir.node import MERGED_LABELS, Node
from niello.ir.primitives import (
    Attention,
    AttentionWeights,
    Broadcast,
    Cast,
    Constant,
    Contract,
    Map,
    Reduce,
    Reshape,
    Transpose,
    View,
)
from niello.ir.scalar import ScalarOp

# Maps further than this from a product are left to other kernels. It bounds the size of this one.
_DEEPEST = 24

# The views that lead from some node to the [*batch, rows, length] of the attention, in the order in which they apply.
Views = tuple[View, ...]


def fuse_attention(graph: Graph) -> Graph:
    return _fuse(graph, _match)


def fuse_weights(graph: Graph) -> Graph:
    """Where something else reads an attention's weights, its scores can still stay out of memory."""
    return _fuse(graph, _match_softmax)


def _fuse(graph: Graph, find: Callable[[Node], _Match | None]) -> Graph:
    stored = set(graph.stored)

    def is_worth_fusing(node: Node) -> bool:
        """Not if anything else reads the scores or the weights, which would then be computed twice."""
        match = find(node)
        return match is not None and all(
            inner not in stored and all(user is node or user in match.interior for user in graph.users[inner])
            for inner in match.interior
        )

    def visit(original: Node, node: Node) -> Node:
        return match.result if is_worth_fusing(original) and (match := find(node)) else node

    return map_with_originals(graph, visit)


@dataclass(frozen=True)
class _Match:
    result: Node
    interior: frozenset[Node]  # The first product, and all between it and the second.


def _match(product: Node) -> _Match | None:
    if not isinstance(product.op, Contract) or product.dtype != FLOAT32:
        return None
    left, right = product.inputs
    return _match_weights(product, left, right, ()) or _match_weights(product, right, left, (_swap(product.rank),))


def _match_softmax(node: Node) -> _Match | None:
    """Not after a dense layer, whose one matrix is packed ahead of time and shared out among the threads."""
    match = _match_weights(node, node, None, ()) if node.dtype == FLOAT32 and _softmax_operand(node, ()) else None
    products = [x for x in match.interior if isinstance(x.op, Contract)] if match else []
    return match if all(x.rank > 2 and not isinstance(x.inputs[1].op, Broadcast | Constant) for x in products) else None


def _match_weights(product: Node, weights: Node, values: Node | None, views: Views) -> _Match | None:
    extras: dict[tuple[Node, Views], int] = {}
    after = _Tracer(_softmax_operand, extras, weights, views)
    if after.argument is None:
        return None
    before = _Tracer(_scaled_product, extras, *after.argument)
    if before.argument is None:
        return None
    first, scale = _without_scale(before.argument[0])
    (queries, query_scale), (keys, key_scale) = map(_without_scale, _viewed_operands(first, before.argument[1]))
    operands = [queries, keys, *([_viewed(values, views)] if values else []), *(_viewed(*extra) for extra in extras)]

    between = in_order([weights], stop={first, *(node for node, _ in extras)})
    interior = {first}
    for node in between:
        if interior.intersection(node.inputs):
            interior.add(node)
    labels = dict.fromkeys(node.label for node in (*between, product) if node in interior or node is product)
    kind = Attention if values else AttentionWeights
    op = kind(scale * query_scale * key_scale, tuple(before.steps), tuple(after.steps))
    fused = Node.of(op, *operands, label=MERGED_LABELS.join(filter(None, labels)))
    return _Match(_viewed(fused, views), frozenset(interior - {product}))


class _Tracer:
    """Walks back from `node` through maps and views, and writes them as a formula of the first thing that it seeks."""

    def __init__(
        self,
        seek: Callable[[Node, Views], Node | None],
        extras: dict[tuple[Node, Views], int],
        node: Node,
        views: Views,
    ) -> None:
        self.argument: tuple[Node, Views] | None = None
        self.steps: list[tuple[ScalarOp | DType, tuple[int, ...]]] = []
        self._seek, self._extras = seek, extras
        self._numbers: dict[tuple[Node, Views], int] = {}
        self._number(node, views, 0)

    def _number(self, node: Node, views: Views, depth: int) -> int:
        if (node, views) not in self._numbers:
            self._numbers[node, views] = self._trace(node, views, depth)
        return self._numbers[node, views]

    def _trace(self, node: Node, views: Views, depth: int) -> int:
        if self.argument is None and node.dtype == FLOAT32 and (found := self._seek(node, views)):
            self.argument = found, views
            return 0
        # What varies along only the rows or only the keys is small, and is better computed once.
        is_small = any(isinstance(view, Broadcast) for view in views) and (node.rank < 2 or 1 in node.shape[-2:])
        if depth < _DEEPEST and not is_small:
            match node.op:
                case Map(op) | Cast(op):
                    self.steps.append((op, tuple(self._number(operand, views, depth + 1) for operand in node.inputs)))
                    return len(self.steps)
                case View():
                    return self._number(node.inputs[0], (node.op, *views), depth + 1)
        return ~self._extras.setdefault((node, views), len(self._extras))


def _softmax_operand(node: Node, views: Views) -> Node | None:
    """x, if `node` is softmax(x) along what the views make the last axis."""
    match node:
        case Node(Map(scalar.DIV), [exponentials, Node(Broadcast(), [total])]):
            pass
        case Node(Map(scalar.MUL), [exponentials, Node(Broadcast(), [Node(Map(scalar.DIV), [one, total])])]):
            if splat_value(one) != 1:
                return None
        case _:
            return None
    match exponentials, _swaps_matrices(node, views):
        case Node(Map(scalar.EXP), [Node(Map(scalar.SUB), [x, Node(Broadcast(), [largest])])]), bool(swaps):
            axis = node.rank - 1 - swaps
            if _reduces(total, scalar.ADD, exponentials, axis) and _reduces(largest, scalar.MAX, x, axis):
                return x
    return None


def _reduces(node: Node, function: ScalarOp, operand: Node, axis: int) -> bool:
    """JAX drops the axis and puts it back, and takes the larger of a maximum and minus infinity."""
    shape = node.shape
    while not isinstance(node.op, Reduce):
        match node:
            case Node(Reshape(), [inner]):
                node = inner
            case Node(Map(scalar.MAX), [a, b]) if -math.inf in (splat_value(a), splat_value(b)):
                node = b if splat_value(a) == -math.inf else a
            case _:
                return False
    return (node.op, node.inputs, node.shape) == (Reduce(function, (axis,)), (operand,), shape)


def _scaled_product(node: Node, views: Views) -> Node | None:
    product, _ = _without_scale(node, through_views=False)
    return node if isinstance(product.op, Contract) and _swaps_matrices(node, views) is not None else None


def _without_scale(node: Node, through_views: bool = True) -> tuple[Node, float]:
    """A node and a constant factor whose product is `node`."""
    match node:
        case Node(Map(scalar.MUL), [x, c]) | Node(Map(scalar.DIV), [x, c]) if factor := _moderate_value(c):
            factor = factor if node.op == Map(scalar.MUL) else 1 / factor
        case Node(Map(scalar.MUL), [c, x]) if factor := _moderate_value(c):
            pass
        case Node(View(), [x]) if through_views:
            inner, factor = _without_scale(x)
            return node.with_inputs([inner]), factor
        case _:
            return node, 1.0
    inner, rest = _without_scale(x, through_views)
    return inner, factor * rest


def _moderate_value(node: Node) -> float:
    """Or else 0. Moving an extreme factor could make something overflow that did not."""
    value = float(splat_value(node) or 0)
    return value if 2**-12 <= abs(value) <= 2**12 else 0


def _swaps_matrices(node: Node, views: Views) -> bool | None:
    """Whether the views exchange the last two axes of `node`. None if they break its matrices up."""
    shape, swaps = node.shape, False
    for view in _plainest(node, views):
        rank = len(shape)
        if isinstance(view, Transpose) and set(view.permutation[-2:]) == {rank - 2, rank - 1}:
            swaps ^= view.permutation[-1] != rank - 1
        elif not isinstance(view, Reshape) or view.shape[-2:] != shape[-2:]:
            return None
        shape = view.result_shape(shape)
    return swaps if len(shape) >= 2 else None


def _plainest(node: Node, views: Views) -> Views:
    """Views that only shuffle axes of size 1, as JAX's do, come to a reshape, perhaps of the transposed matrices."""
    if node.rank < 2 or len(views) < 2 or not all(isinstance(view, Reshape | Transpose) for view in views):
        return views
    shape = _viewed(node, views).shape
    index = Variables().new(shape)

    def offset(through: Views) -> Dim:
        at, viewed = index, _viewed(node, through)
        for view in reversed(through):
            viewed = viewed.inputs[0]
            at = view.source_index(at, viewed.shape)
        return dims.flatten(at, node.shape)

    plain: list[Views] = [(Reshape(shape),), (_swap(node.rank), Reshape(shape))]
    return next((candidate for candidate in plain if offset(candidate) == offset(views)), views)


def _swap(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


def _viewed_operands(product: Node, views: Views) -> Sequence[Node]:
    """The operands of the product that is `product` under the views."""
    operands = list(product.inputs)
    for view in _plainest(product, views):
        if isinstance(view, Reshape):
            operands = [Node.of(Reshape((*view.shape[:-2], *x.shape[-2:])), x) for x in operands]
        else:
            operands = [Node.of(view, x) for x in operands]
    return operands[::-1] if _swaps_matrices(product, views) else operands


def _viewed(node: Node, views: Views) -> Node:
    for view in views:
        node = Node.of(view, node)
    return node
