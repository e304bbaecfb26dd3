"""Constant folding, and rewrites that leave every result as it is, rounding in powers apart."""

from __future__ import annotations

import math
import operator
from dataclasses import replace

import numpy as np

from niello.compiler.passes.rewrite import Rule, derive
from niello.ir import dtypes, folding, scalar
from niello.ir.dtypes import Number
from niello.ir.node import Node
from niello.ir.primitives import (
    Broadcast,
    Cast,
    Concat,
    Constant,
    Conv,
    Copy,
    Elementwise,
    Gather,
    Iota,
    Map,
    Pad,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    Slice,
    Transpose,
    View,
)

_LARGEST_CHECKED_FOR_SPLAT = 1024
_MOST_JOINED = 32


def splat_value(node: Node) -> Number | None:
    """The value of a node that holds the same constant everywhere."""
    match node:
        case Node(Constant(array)) | Node(Broadcast(), [Node(Constant(array))]) if array.size == 1:
            value: Number = array.item()
            return value
    return None


def splat(value: Number, like: Node) -> Node:
    single = folding.constant(np.full((1,) * like.rank, value, like.dtype))
    return single if like.size == 1 else Node.of(Broadcast(like.shape), single)


def fold_constants(node: Node) -> Node | None:
    # These two are cheaper to compute than to load.
    return None if isinstance(node.op, Broadcast | Iota) and node.size != 0 else folding.fold(node)


def fold_map_of_constant(node: Node) -> Node | None:
    """Beside a whole constant, an operand that is a broadcast one does not make the result any larger."""
    if not isinstance(node.op, Map) or not any(isinstance(x.op, Constant) for x in node.inputs):
        return None
    arrays = [folding.known_values(x.inputs[0] if isinstance(x.op, Broadcast) else x) for x in node.inputs]
    known = [array for array in arrays if array is not None and array.dtype != object]
    if len(known) < len(arrays):
        return None
    return folding.fold(node.with_inputs([folding.constant(array) for array in np.broadcast_arrays(*known)]))


def splat_uniform_constant(node: Node) -> Node | None:
    """One number is written into the kernel, where a tensor of them would be an operand."""
    match node.op:
        case Constant(array) if 1 < array.size <= _LARGEST_CHECKED_FOR_SPLAT:
            if array.tobytes() == array.flat[0].tobytes() * array.size:
                return splat(array.flat[0].item(), node)
        case View() if isinstance(node.inputs[0].op, Broadcast) and node.dtype == node.inputs[0].dtype:
            if (value := splat_value(node.inputs[0])) is not None:
                return splat(value, node)
    return None


def drop_identity(node: Node) -> Node | None:
    match node:
        case Node(Reshape() | Broadcast(), [x]) if x.shape == node.shape:
            return x
        case Node(Slice(starts, steps), [x]) if x.shape == node.shape and not any(starts) and set(steps) <= {1}:
            return x
        case Node(Transpose(permutation), [x]) if list(permutation) == sorted(permutation):
            return x
        case Node(Cast(dtype), [x]) if x.dtype == dtype:
            return x
        case Node(Reduce(), [x]) if x.shape == node.shape:
            return x
        case Node(Scan(_, axis), [x]) if x.shape[axis] == 1:
            return x
        case Node(Map(scalar.MUL | scalar.DIV), [x, one]) if splat_value(one) == 1:
            return x
        case Node(Map(scalar.MUL), [one, x]) if splat_value(one) == 1:
            return x
        case Node(Map(scalar.SELECT), [condition, a, b]) if splat_value(condition) is not None:
            return a if splat_value(condition) else b
    return None


def drop_empty_work(node: Node) -> Node | None:
    """A check of an index, or a division by the empty axis, could be lifted out of a loop that never runs."""
    match node:
        case Node(Gather() | Elementwise() | Reduce() | Scan() | Reshape()) if node.size == 0:
            return splat(0, node)
        case Node(Scatter(), [base, updates, *_]) if updates.size == 0:
            return base
    return None


def merge_views(node: Node) -> Node | None:
    match node:
        case Node(Reshape(), [Node(Reshape(), [x])]) | Node(Broadcast(), [Node(Broadcast(), [x])]):
            return derive(node, node.op, x)
        case Node(Transpose(outer), [Node(Transpose(inner), [x])]):
            return derive(node, Transpose(tuple(inner[axis] for axis in outer)), x)
        case Node(Transpose(permutation), [Node(Iota(axis=axis))]):
            return derive(node, Iota(node.shape, permutation.index(axis)))
    return None


def merge_casts(node: Node) -> Node | None:
    """Only when the first cast loses nothing. NumPy calls int64 to float64 safe, so kinds must match too."""
    match node:
        case Node(Cast(), [Node(Cast(middle), [x])]):
            if dtypes.kind(x.dtype) in ("b", dtypes.kind(middle)) and np.can_cast(x.dtype, middle):
                return derive(node, node.op, x)
    return None


def gather_before_casting(node: Node) -> Node | None:
    """A table that is too large to fold is not converted whole in every run."""
    match node:
        case Node(Gather(), [Node(Cast(), [table]) as cast, *indices]) if folding.is_stored_weight(table):
            return derive(node, cast.op, derive(node, node.op, table, *indices))
    return None


def broadcast_last(node: Node) -> Node | None:
    """Work on what is repeated before repeating it."""
    match node:
        case Node(Transpose() as transpose, [Node(Broadcast(), [x])]):
            return derive(node, Broadcast(node.shape), derive(node, transpose, x))
        case Node(Elementwise(), operands) if all(isinstance(operand.op, Broadcast) for operand in operands):
            sources = [operand.inputs[0] for operand in operands]
            shape = tuple(
                1 if all(source.shape[axis] == 1 for source in sources) else extent
                for axis, extent in enumerate(node.shape)
            )
            if shape != node.shape:
                smaller = derive(node, node.op, *(Node.of(Broadcast(shape), source) for source in sources))
                return derive(node, Broadcast(node.shape), smaller)
    return None


def merge_padding(node: Node) -> Node | None:
    """Exporters of TensorFlow's models pad an image before they convolve it."""
    match node:
        case Node(Conv() as conv, [Node(Pad(before, after), [image, fill]), filter_]) if splat_value(fill) == 0:
            if (before[0], before[-1], after[0], after[-1]) == (0, 0, 0, 0):
                low, high = (
                    tuple(map(operator.add, x, y[1:])) for x, y in ((conv.before, before), (conv.after, after))
                )
                return derive(node, replace(conv, before=low, after=high), image, filter_)
    return None


def expand_small_power(node: Node) -> Node | None:
    match node:
        case Node(Map(scalar.POW), [x, exponent]) if splat_value(exponent) in (1, 2, 3, 4):
            if node.dtype.itemsize == 2 and splat_value(exponent) != 2:
                return None  # Each product would round to 16 bits.
            result = x
            for _ in range(int(splat_value(exponent) or 0) - 1):
                result = derive(node, Map(scalar.MUL), result, x)
            return result
    return None


def multiply_by_exact_reciprocal(node: Node) -> Node | None:
    match node:
        case Node(Map(scalar.DIV), [x, divisor]) if dtypes.is_float(node.dtype) and (value := splat_value(divisor)):
            mantissa, exponent = math.frexp(value)
            if abs(mantissa) == 0.5 and abs(exponent) < 14:
                return derive(node, Map(scalar.MUL), x, splat(1 / value, divisor))
    return None


def join_in_rounds(node: Node) -> Node | None:
    """A kernel's compile time grows faster than its branches, so a very wide concatenation takes several kernels."""
    if not isinstance(node.op, Concat) or len(node.inputs) <= 2 * _MOST_JOINED:
        return None
    runs = (node.inputs[start : start + _MOST_JOINED] for start in range(0, len(node.inputs), _MOST_JOINED))
    return derive(node, node.op, *(derive(node, Copy(), derive(node, node.op, *run)) for run in runs))


RULES: list[Rule] = [
    drop_identity,
    splat_uniform_constant,
    fold_constants,
    fold_map_of_constant,
    drop_empty_work,
    merge_views,
    merge_casts,
    gather_before_casting,
    merge_padding,
    broadcast_last,
    expand_small_power,
    multiply_by_exact_reciprocal,
    join_in_rounds,
]
