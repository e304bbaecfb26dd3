"""What a signature asks of a GPU: which types, how far it counts, and about how much work."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from niello.errors import UnsupportedError
from niello.ir import dims, scalar
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT64
from niello.ir.node import Node
from niello.ir.primitives import Attention, Gather, Map, Monoid, Part, Reduce, Reshape, Scatter, Sizes, View
from niello.ir.signature import Signature
from niello.runtime.devices.gpu.target import GpuTarget

_WORK_OF_A_READ = 4  # In multiply-adds.


def wants_int64(signature: Signature, target: GpuTarget) -> bool:
    """Whether to use the adapter's own 64-bit integers. Indices do as well without, and then run on any adapter."""
    wide = [node for node in _all_nodes(signature) if node.dtype.itemsize == 8]
    if any(node.dtype == FLOAT64 for node in wide):
        if not (target.has("float64") and target.has("int64")):
            raise UnsupportedError(f"a kernel needs float64, which the GPU {target.name} lacks")
        return True
    return target.has("int64") and any(map(_is_more_than_indexing, wide))


def counts(signature: Signature) -> Iterator[Dim]:
    """What index arithmetic may count up to, even in a tensor that never reaches memory."""
    for node in signature.nodes:
        match node.op:
            case Reshape():
                yield node.size
            case Reduce(_, axes):
                yield dims.product(node.inputs[0].shape[axis] for axis in axes)
            case Sizes(values):
                yield from (value for value in values if not isinstance(value, int))


def work(signature: Signature) -> Dim:
    """In multiply-adds. A product of sparse matrices counts only as its operands, since its terms depend on data."""
    return sum(_work(node) for node in signature.nodes if not isinstance(node.op, View))


def _work(node: Node) -> Dim:
    if isinstance(node.op, Attention):
        return (node.inputs[0].size + node.size) * node.inputs[1].shape[-1]
    if node.op.is_product:
        return node.size * node.inputs[1].shape[-2]
    if isinstance(node.op, Gather | Scatter):
        return node.inputs[-1].size * _WORK_OF_A_READ * len(node.inputs)
    own = node.size * node.op.function.cost if isinstance(node.op, Map) else 0
    return own + sum(operand.size for operand in node.inputs) * _WORK_OF_A_READ


def _is_more_than_indexing(node: Node) -> bool:
    """Multiplying is slower in pairs of words, and they have no atomics."""
    match node.op:
        case Map(function):
            return function is scalar.MUL or function.cost > 1
        case Scatter(combine):
            return combine is not None
    return node.op.is_product or isinstance(node.op, Part)


def _all_nodes(signature: Signature) -> Iterator[Node]:
    """With those of the scalar functions among the attributes."""
    for node in signature.nodes:
        yield node
        for field in dataclasses.fields(node.op):
            value = getattr(node.op, field.name)
            if isinstance(inner := value.combine if isinstance(value, Monoid) else value, Signature):
                yield from inner.nodes
        if isinstance(node.op, Attention):
            casts = (op for op, _ in (*node.op.before, *node.op.after) if not isinstance(op, scalar.ScalarOp))
            yield from (dataclasses.replace(node, dtype=dtype) for dtype in casts)
