"""A tensor with one slice replaced, which is what an assignment to a view is traced as.

Usually that is a concatenation, which fuses with its readers. In an input that is updated in place it is a scatter,
which touches nothing else.
"""

from __future__ import annotations

from collections.abc import Container

from niello.ir.builder import Value
from niello.ir.composites import indexing, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.graph import in_order
from niello.ir.node import Node
from niello.ir.primitives import Copy, Iota, Reshape, Scatter, Slice
from niello.torch.aten_call import AtenCall


def with_slice(call: AtenCall, x: Value, source: Value, axis: int, start: Dim, count: Dim, step: int) -> Value:
    builder = call.builder
    source = builder.broadcast(cast(source, x.dtype), shapes.replaced(x.shape, axis, count))
    view = shapes.narrow(x, axis, start, count, step)
    if _is_same_view(source.node, view.node):  # `x[k] += y` ends by assigning `x[k]` to itself.
        return x
    if step == 1 and (count == x.shape[axis] or not _lies_in(x.node, call.updated)):
        after = shapes.narrow(x, axis, start + count, x.shape[axis] - start - count)
        return shapes.concat([shapes.narrow(x, axis, 0, start), source, after], axis)
    if _is_scatter_into(source, view):
        updates, *index = _operands(source)
        if isinstance(index[axis].node.op, Iota):  # Any other index must be checked against the slice's own extent.
            index[axis] = index[axis] * step + builder.sizes(start)
            return x.then(source.node.op, updates, *index)
    positions = builder.iota(source.shape, axis) * step + builder.sizes(start)
    return indexing.scatter_elements(x, positions, _read_first(call, source), axis, from_end=False)


def with_element(call: AtenCall, x: Value, source: Value, axis: int, position: Dim) -> Value:
    """`source` lacks the axis."""
    builder, view = call.builder, shapes.squeeze(shapes.narrow(x, axis, position, 1), [axis])
    if _is_same_view(source.node, view.node):
        return x
    if _lies_in(x.node, call.updated) and _is_scatter_into(source, view):
        updates, *index = _operands(source)
        index.insert(axis, builder.broadcast(builder.sizes(position), updates.shape))
        return x.then(source.node.op, updates, *index)
    return with_slice(call, x, shapes.unsqueeze(source, [axis]), axis, position, 1, 1)


def _lies_in(node: Node, inputs: Container[Node]) -> bool:
    while isinstance(node.op, Scatter | Slice | Reshape):
        node = node.inputs[0]
    return node in inputs


def _is_scatter_into(source: Value, view: Value) -> bool:
    """An assignment with several subscripts is traced as one scatter inside another. Only the innermost is needed."""
    return isinstance(source.node.op, Scatter) and _is_same_view(source.node.inputs[0], view.node)


def _is_same_view(ours: Node, theirs: Node) -> bool:
    while ours is not theirs and isinstance(ours.op, Slice | Reshape) and ours.op == theirs.op:
        ours, theirs = ours.inputs[0], theirs.inputs[0]
    return ours is theirs


def _operands(scatter: Value) -> list[Value]:
    return [Value(scatter.builder, node) for node in scatter.node.inputs[1:]]


def _read_first(call: AtenCall, source: Value) -> Value:
    """A kernel cannot update an input that it also reads, as in `x[k] += y`."""
    return source.then(Copy()) if call.updated and any(x in call.updated for x in in_order([source.node])) else source
