"""Sequences of tensors, and optionals. They exist only while the graph is built, so their lengths must be known."""

from __future__ import annotations

from niello.errors import ShapeError
from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.onnx.onnx_call import Item, OnnxCall, Table, as_tensor
from niello.onnx.sizes import as_sizes

TABLE = Table(
    Identity=lambda call: [call.item(0)],
    OptionalGetElement=lambda call: [call.item(0)],
    SequenceAt=lambda call: call.sequence(0)[_position(call, 1, len(call.sequence(0)) - 1)],
    SequenceConstruct=lambda call: [tuple(call.operands)],
    SequenceLength=lambda call: call.builder.constant(len(call.sequence(0)), INT64),
)


def _position(call: OnnxCall, number: int, last: int) -> int:
    """The place in the sequence that input `number` names, or else `last`."""
    given, length = call.scalar(number), len(call.sequence(0))
    position = last if given is None else call.fixed(as_sizes(given)[0], 0)
    if not -length <= position <= last:
        raise ShapeError(f"position {position} is out of range for a sequence of {length} tensors")
    return position + length if position < 0 else position


@TABLE.converts("Optional")
def optional(call: OnnxCall) -> list[Item]:
    call.disregard("type")  # The input has it too.
    return [call.item(0)]


@TABLE.converts("OptionalHasElement")
def optional_has_element(call: OnnxCall) -> Value:
    call.disregard(0)  # All that matters is whether it is there.
    return call.builder.constant(any(item is not None for item in call.inputs))


@TABLE.converts("SequenceEmpty")
def sequence_empty(call: OnnxCall) -> list[Item]:
    call.disregard("dtype")  # Each tensor that is inserted has its own.
    return [()]


@TABLE.converts("SequenceInsert")
def sequence_insert(call: OnnxCall) -> list[Item]:
    tensors = call.sequence(0)
    position = _position(call, 2, len(tensors))
    return [(*tensors[:position], call[1], *tensors[position:])]


@TABLE.converts("SequenceErase")
def sequence_erase(call: OnnxCall) -> list[Item]:
    tensors = call.sequence(0)
    position = _position(call, 1, len(tensors) - 1)
    return [tensors[:position] + tensors[position + 1 :]]


@TABLE.converts("SplitToSequence")
def split_to_sequence(call: OnnxCall) -> list[Item]:
    x, split = call[0], call.optional(1)
    axis = call.axis(x.rank)
    if not call.get("keepdims") and split is None:
        return [tuple(shapes.unstack(x, call.fixed(x.shape[axis]), axis))]
    if split is not None and split.rank:
        return [tuple(shapes.split(x, axis, as_sizes(split)))]
    each = 1 if split is None else call.fixed(as_sizes(split)[0])
    if each < 1:
        raise ShapeError(f"the parts' size must be positive, not {each}")
    count = call.fixed(dims.ceil_div(x.shape[axis], each))
    counts: list[Dim] = [each] * (count - 1)
    return [tuple(shapes.split(x, axis, [*counts, x.shape[axis] - each * (count - 1)])) if count else ()]


@TABLE.converts("ConcatFromSequence")
def concat_from_sequence(call: OnnxCall) -> Value:
    if not (tensors := call.sequence(0)):
        raise ShapeError("the sequence is empty")
    if call.get("new_axis"):
        return shapes.stack(tensors, call.axis(tensors[0].rank + 1))
    return shapes.concat(tensors, call.axis(tensors[0].rank))


@TABLE.converts("SequenceMap")
def sequence_map(call: OnnxCall) -> list[Item]:
    length, body = len(call.sequence(0)), call.get("body")
    items = [call.item(position) for position in range(len(call.inputs))]
    columns = [(item,) * length if isinstance(item, Value) else item for item in items]
    if any(len(column) != length for column in columns):
        raise ShapeError(f"the sequences must have one length, not {[len(column) for column in columns]}")
    rows = [call.run_subgraph(body, row, call.builder.constant(k, INT64)) for k, row in enumerate(zip(*columns))]
    return [tuple(as_tensor(row[position]) for row in rows) for position in range(len(body.outputs))]
