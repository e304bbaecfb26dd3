"""Narrows the operands of int32 products, so that they run on the CPU's dot-product instructions. Results stay exact.

Quantised values less their zero point fit 16 bits, and go two to a word. Bytes go four to a word, but only as they
are stored, so the zero points then leave the product:

    (a - z) @ (b + m) = a @ b - z * column_sums(b + m) + row_sums(a) * m
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from niello.compiler.backends.cpu import tiling
from niello.compiler.loops.products import is_thin
from niello.compiler.passes.rewrite import Rule, derive
from niello.compiler.passes.simplify import fold_map_of_constant, splat_value
from niello.ir import dtypes, folding, scalar
from niello.ir.dtypes import INT16, INT32, Array, DType, is_float
from niello.ir.node import Node
from niello.ir.primitives import (
    Broadcast,
    Cast,
    Constant,
    Contract,
    Conv,
    Map,
    Pad,
    Reduce,
    Reshape,
    UnpackIntegers,
    View,
    Widened,
)
from niello.ir.primitives.integers import LARGEST_SMALL_WEIGHT
from niello.ir.scalar import ScalarOp
from niello.runtime.devices.cpu.target import CpuTarget

_FARTHEST_LOOK = 12  # In nodes, back from an operand.


def narrowing_rule(target: CpuTarget) -> Rule:
    def narrow_integer_product(node: Node) -> Node | None:
        is_wide = isinstance(node.op, Contract | Conv) and not isinstance(node.inputs[0].op, Widened)
        if not is_wide or node.dtype != INT32 or is_thin(node) or 0 in node.inputs[1].shape:
            return None
        if not all(_fits(operand, INT16) for operand in node.inputs):
            return None
        return _in_bytes(node, target) or _in_halves(node, target)

    return narrow_integer_product


def _in_halves(node: Node, target: CpuTarget) -> Node:
    left, right = node.inputs
    match right:
        case Node(Constant(array)) if array.size > 1:
            right = _packed(array, 2, target)
        case _:
            right = narrowed(right, INT16)
    return node.with_inputs([narrowed(left, INT16), right])


def _in_bytes(node: Node, target: CpuTarget) -> Node | None:
    left, right = node.inputs
    if not isinstance(right.op, Constant) or not (source := _byte_source(left)):
        return None
    weights = right.op.array
    dot = tiling.byte_dot(target, _is_small(weights))
    low, high = (extreme(weights, -2, keepdims=True) for extreme in (np.min, np.max))
    if dot is None or (high - low > 255).any():
        return None
    middles = np.clip(0, high - 127, low + 128).astype(INT32)
    stored, zero = source
    if isinstance(node.op, Conv) and (middles.any() or not _fits(zero, stored.dtype)):
        return None  # It has no rows to sum, and its padding must be a byte.
    if shift := dtypes.lowest(dot.left) - dtypes.lowest(stored.dtype):
        zero = _map(left, scalar.ADD, zero, _scalar(shift))
        stored = narrowed(_map(left, scalar.ADD, left, zero), dot.left).inputs[0]
    op = node.op
    if isinstance(op, Conv) and any(op.before + op.after) and splat_value(zero) != 0:
        fill = derive(node, Cast(dot.left), _with_rank(zero, 0))
        stored, none = derive(node, Pad((0, *op.before, 0), (0, *op.after, 0)), stored, fill), (0,) * len(op.window)
        op = replace(op, before=none, after=none)
    left = derive(node, Widened(), stored)
    total = derive(node, op, left, _packed(weights - middles if middles.any() else weights, 4, target))
    if middles.any():
        row_sums = derive(node, Reduce(scalar.ADD, (left.rank - 1,)), left)
        total = _map(node, scalar.ADD, total, _map(node, scalar.MUL, row_sums, folding.constant(middles)))
    if splat_value(zero) == 0:
        return total
    sums = weights.sum(-2, INT32, keepdims=True)
    sums = sums.reshape(*[1] * (node.rank - 2), len(sums), -1) if isinstance(op, Conv) else sums
    return _map(node, scalar.SUB, total, _map(node, scalar.MUL, folding.constant(sums), zero))


def _byte_source(node: Node) -> tuple[Node, Node] | None:
    """The bytes and the one zero point, if `node` is their difference."""
    match node:
        case Node(Cast(), [x]) if x.dtype.kind in "iu" and x.dtype.itemsize == 1:
            return x, _scalar(0)
        case Node(Map(scalar.SUB), [Node(Cast()) as x, Node(Broadcast(), [zero])]) if zero.size == 1:
            return (source := _byte_source(x)) and (source[0], zero)
        case Node(View(), [x]) if x.dtype == INT32 and (source := _byte_source(x)):
            return derive(node, node.op, source[0]), source[1]
        case Node(Pad(), [x, fill]) if splat_value(fill) == 0 and (source := _byte_source(x)):
            stored, zero = source
            if _fits(zero, stored.dtype):
                return derive(node, node.op, stored, derive(node, Cast(stored.dtype), _with_rank(zero, 0))), zero
    return None


def _fits(node: Node, dtype: DType) -> bool:
    low, high = _bounds(node, _FARTHEST_LOOK)
    return dtypes.lowest(dtype) <= low and high <= dtypes.highest(dtype)


def _bounds(node: Node, reach: int) -> tuple[float, float]:
    """No element of the integer `node` lies outside them."""
    widest = low, high = dtypes.lowest(node.dtype), dtypes.highest(node.dtype)
    if isinstance(node.op, Constant):
        return int(node.op.array.min(initial=0)), int(node.op.array.max(initial=0))
    is_followed = isinstance(node.op, View | Cast | Pad) or node.op in (Map(scalar.ADD), Map(scalar.SUB))
    if not reach or not is_followed or is_float(node.inputs[0].dtype):
        return widest
    match node.op, [_bounds(operand, reach - 1) for operand in node.inputs]:
        case Map(scalar.ADD), [a, b]:
            low, high = a[0] + b[0], a[1] + b[1]
        case Map(scalar.SUB), [a, b]:
            low, high = a[0] - b[1], a[1] - b[0]
        case _, operands:
            low, high = min(x[0] for x in operands), max(x[1] for x in operands)
    return (low, high) if widest[0] <= low and high <= widest[1] else widest


def narrowed(node: Node, dtype: DType) -> Node:
    """The cast goes before a reshape or a broadcast, where it joins the kernel that computes the values."""
    if isinstance(node.op, Reshape | Broadcast):
        return derive(node, Widened(), derive(node, node.op, narrowed(node.inputs[0], dtype).inputs[0]))
    return derive(node, Widened(), derive(node, Cast(dtype), node))


def _packed(weights: Array, group: int, target: CpuTarget) -> Node:
    rows, columns = weights.shape[-2:]
    view = UnpackIntegers(columns, rows, group, _is_small(weights))
    return Node.of(view, folding.constant(view.panels(weights, tiling.panel_width(target, INT32, columns))))


def _is_small(weights: Array) -> bool:
    return bool(max(-weights.min(), weights.max()) <= LARGEST_SMALL_WEIGHT)


def _scalar(value: dtypes.Number) -> Node:
    return folding.constant(np.array(value, INT32))


def _map(origin: Node, op: ScalarOp, *operands: Node) -> Node:
    """With broadcasting. An operand has the full rank or one element."""
    ranked = [x if x.rank == origin.rank else _with_rank(x, origin.rank) for x in operands]
    shape = tuple(next((n for n in extents if n != 1), 1) for extents in zip(*(x.shape for x in ranked)))
    result = derive(origin, Map(op), *(x if x.shape == shape else Node.of(Broadcast(shape), x) for x in ranked))
    return fold_map_of_constant(result) or result


def _with_rank(single: Node, rank: int) -> Node:
    reshaped = Node.of(Reshape((1,) * rank), single)
    return folding.fold(reshaped) or reshaped
