"""Folds a node whose operands are constants or symbolic sizes, so that shape arithmetic never reaches a kernel."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from niello.errors import IndexRangeError
from niello.ir import dims, scalar
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, HALF_FLOATS, INT64, Array
from niello.ir.guards import Guard, Relation
from niello.ir.node import Node
from niello.ir.primitives import (
    Cast,
    Concat,
    Constant,
    Dequantize,
    Gather,
    Input,
    Map,
    Pad,
    Part,
    Reduce,
    Region,
    Sizes,
    Traversal,
    View,
)
from niello.ir.reference import evaluate_node

# A result may outgrow its operands up to this many elements; beyond that, computing it beats storing it.
_FREE_GROWTH = 1024
# Symbolic sizes are for shapes. A kernel spells out each one that it reads, and a proof takes each apart, so what is
# longer or more intricate than this is computed like any other tensor.
_MOST_SYMBOLIC = 16  # The amounts that pad eight axes.
_MOST_ATOMS = 64
_FEWEST_NARROW_WEIGHTS = 1 << 14


def constant(array: Array, label: str = "") -> Node:
    return Node.of(Constant(array), label=label)


def sizes(values: Array, label: str = "") -> Node:
    """A node for an object array of Dims."""
    flat = tuple(value if isinstance(value, dims.Expr) else int(value) for value in values.flat)
    if dims.is_static(flat):
        return constant(np.array(flat, INT64).reshape(values.shape), label)
    return Node.of(Sizes(flat, values.shape), label=label)


def known_values(node: Node) -> Array | None:
    """The node's contents if they are known while building. Symbolic sizes come as an array of objects."""
    match node.op:
        case Constant(array):
            return array
        case Sizes(values, shape):
            return np.array(values, object).reshape(shape)
    return None


def widens_weights(node: Node) -> bool:
    """Whether it casts a large 16-bit constant, which a product can read as it is. Only the compiler folds that."""
    match node:
        case Node(Cast(dtype), [Node(Constant(array))]) if dtype == FLOAT32 and array.dtype in HALF_FLOATS:
            return array.ndim == 2 and array.size >= _FEWEST_NARROW_WEIGHTS
    return False


def is_stored_weight(node: Node) -> bool:
    """Whether it is a constant under views and casts that were left unfolded."""
    while isinstance(node.op, View | Cast):
        (node,) = node.inputs
    return isinstance(node.op, Constant)


def is_plain(size: Dim) -> bool:
    """Whether a size is simple enough to go on computing with."""
    return _atom_count(size) <= _MOST_ATOMS and all(abs(factor) < 2**63 for factor in dims.terms(size).values())


def _atom_count(size: Dim) -> int:
    return sum(1 + _atom_count(x.a) + _atom_count(x.b) if isinstance(x, dims.Compound) else 1 for x in dims.atoms(size))


def fold(node: Node) -> Node | None:
    if isinstance(node.op, Sizes) and dims.is_static(node.op.values):
        return constant(node.op.reference(), node.label)
    if isinstance(node.op, Constant | Input | Sizes | Region | Traversal | Part | Dequantize):
        return None
    if dims.is_static(node.shape) and node.size == 0:
        return constant(np.empty(dims.concrete(node.shape), node.dtype), node.label)
    operands = [values for operand in node.inputs if (values := known_values(operand)) is not None]
    if len(operands) < len(node.inputs) or node.symbolic_sizes:
        return None
    # A transposed convolution pads its filter, which is packed only if it stays a constant.
    allowed = sum(operand.size for operand in operands) * (2 if isinstance(node.op, Pad) else 1)
    if not dims.at_most(node.size, max(_FREE_GROWTH, allowed)):
        return None
    try:
        if any(operand.dtype == object for operand in operands):
            return _fold_symbolic(node, operands) if dims.at_most(node.size, _MOST_SYMBOLIC) else None
        return constant(evaluate_node(node, operands, {}), node.label)
    except IndexRangeError:
        return None  # It is reported if the node ever runs.


class _UndecidedError(Exception):
    """The answer depends on the sizes in a way that a plain Dim cannot say."""


def _decide(relation: Relation, offset: int = 0) -> Callable[[Dim, Dim], bool]:
    def test(a: Dim, b: Dim) -> bool:
        guard = Guard(a + offset, relation, b)
        if not guard.is_certain() and not guard.negated().is_certain():
            raise _UndecidedError
        return guard.is_certain()

    return test


def _on_nonnegative(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim]:
    """Dims round down and tensors toward zero; the two agree on what is not negative."""

    def apply(a: Dim, b: Dim) -> Dim:
        if not dims.at_most(0, b):
            raise _UndecidedError
        if dims.at_most(0, a):
            return function(a, b)
        return function(dims.maximum(a, 0), b) - function(dims.maximum(-a, 0), b)

    return apply


_SYMBOLIC: dict[scalar.ScalarOp, Callable[..., Any]] = {
    scalar.ADD: operator.add,
    scalar.SUB: operator.sub,
    scalar.MUL: operator.mul,
    scalar.NEG: operator.neg,
    scalar.ABS: lambda a: dims.maximum(a, -a),
    scalar.DIV: _on_nonnegative(dims.floor_div),
    scalar.REM: _on_nonnegative(dims.mod),
    scalar.MAX: dims.maximum,
    scalar.MIN: dims.minimum,
    scalar.EQ: _decide("=="),
    scalar.NE: _decide("!="),
    scalar.LE: _decide("<="),
    scalar.LT: _decide("<=", offset=1),
    scalar.SELECT: lambda condition, a, b: a if condition else b,
}


def _kept_plain(function: Callable[..., Dim]) -> Callable[..., Dim]:
    def apply(*operands: Dim) -> Dim:
        if not is_plain(result := function(*operands)):
            raise _UndecidedError
        return result

    return apply


def _fold_symbolic(node: Node, operands: list[Array]) -> Node | None:
    objects = [operand.astype(object) for operand in operands]
    result: Any
    try:
        match node.op:
            case Map(function) if function in _SYMBOLIC:
                result = np.frompyfunc(_kept_plain(_SYMBOLIC[function]), len(objects), 1)(*objects)
            case Reduce(function, axes) if function in _SYMBOLIC:
                pairwise = np.frompyfunc(_kept_plain(_SYMBOLIC[function]), 2, 1)
                result = objects[0]
                for axis in axes:
                    result = pairwise.reduce(result, axis, keepdims=True)
            case View() | Concat():
                result = node.op.reference(*objects)
            case Gather() if all(index.dtype != object for index in operands[1:]):
                result = node.op.reference(*operands)
            case _:
                return None
    except _UndecidedError:
        return None
    values = np.asarray(result, object)
    return sizes(values, node.label) if node.dtype == INT64 else constant(values.astype(node.dtype), node.label)
