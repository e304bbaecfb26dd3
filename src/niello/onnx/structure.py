"""A model's graphs and functions as plain data, independent of the protobuf that they were read from."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import AttributeProto

from niello.errors import FormatError, UnsupportedError, blaming
from niello.ir.dtypes import Array
from niello.onnx.bits import Packed
from niello.onnx.tensors import TensorReader

Opsets = Mapping[str, int]


@dataclass(frozen=True)
class Attribute:
    """In a function's body, `refers_to` may name the caller's attribute that gives the value."""

    kind: int
    value: Any
    refers_to: str = ""


@dataclass(frozen=True)
class Operation:
    """An ONNX node. An empty name among its inputs or outputs stands for an optional one that is left out."""

    name: str
    op_type: str
    domain: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]

    def __str__(self) -> str:
        return _title(self.op_type, self.name)

    @property
    def reads(self) -> list[str]:
        """The values that it needs, also from inside its subgraphs."""
        subgraphs = [found.value for found in self.attributes.values() if isinstance(found.value, Body)]
        return [name for name in self.inputs if name] + [name for body in subgraphs for name in body.captures]


@dataclass(frozen=True)
class Body:
    """A graph, or the inside of a function. Each operation comes after those whose results it reads."""

    inputs: tuple[str, ...]
    constants: Mapping[str, Array | Packed]
    operations: Sequence[Operation]
    outputs: tuple[str, ...]

    @property
    def captures(self) -> list[str]:
        """The values that it reads from the graph around it."""
        own = {*self.inputs, *self.constants, *(name for step in self.operations for name in step.outputs)}
        read = [*(name for step in self.operations for name in step.reads), *self.outputs]
        return [name for name in read if name not in own]


@dataclass(frozen=True)
class Function:
    body: Body
    defaults: Mapping[str, Attribute]
    opsets: Opsets


def plain(attributes: Mapping[str, Attribute]) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in attributes.items()}


def domain_name(domain: str) -> str:
    """The default domain has two spellings."""
    return "" if domain == "ai.onnx" else domain


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {domain_name(entry.domain): entry.version for entry in imports}


def read_graph(graph: onnx.GraphProto, tensors: TensorReader, raw_data: Mapping[int, memoryview]) -> Body:
    if graph.sparse_initializer:
        raise UnsupportedError("sparse initializers are not supported")
    constants = {}
    for position, tensor in enumerate(graph.initializer):
        with blaming(f"initializer {tensor.name!r}"):
            constants[tensor.name] = tensors.read_stored(tensor, raw_data.get(position))
    inputs = tuple(value.name for value in graph.input if value.name not in constants)
    operations = _sorted([_read_node(node, tensors) for node in graph.node], [*inputs, *constants])
    return Body(inputs, constants, operations, tuple(value.name for value in graph.output))


def read_function(function: onnx.FunctionProto, tensors: TensorReader) -> Function:
    operations = _sorted([_read_node(node, tensors) for node in function.node], list(function.input))
    defaults = {attribute.name: read_attribute(attribute, tensors) for attribute in function.attribute_proto}
    body = Body(tuple(function.input), {}, operations, tuple(function.output))
    return Function(body, defaults, read_opsets(function.opset_import))


def read_attribute(attribute: AttributeProto, tensors: TensorReader) -> Attribute:
    if attribute.ref_attr_name:
        return Attribute(attribute.type, None, attribute.ref_attr_name)
    value: Any
    match attribute.type:
        case AttributeProto.INT:
            value = attribute.i
        case AttributeProto.INTS:
            value = tuple(attribute.ints)
        case AttributeProto.FLOAT:
            value = attribute.f
        case AttributeProto.FLOATS:
            value = tuple(attribute.floats)
        case AttributeProto.STRING:
            value = attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            value = tuple(text.decode(errors="replace") for text in attribute.strings)
        case AttributeProto.TENSOR:
            value = tensors.read(attribute.t)
        case AttributeProto.GRAPH:
            value = read_graph(attribute.g, tensors, {})
        case AttributeProto.UNDEFINED:
            raise FormatError(f"the attribute {attribute.name!r} has no type")
        case kind:
            kind_name = AttributeProto.AttributeType.Name(kind).lower()
            raise UnsupportedError(f"the attribute {attribute.name!r} is a {kind_name}, which is not supported")
    return Attribute(attribute.type, value)


def _title(op_type: str, name: str) -> str:
    return f"{op_type} {name!r}" if name else str(op_type)


def _read_node(node: onnx.NodeProto, tensors: TensorReader) -> Operation:
    with blaming(_title(node.op_type, node.name)):
        # Two underscores mark the private notes of tools.
        attributes = {x.name: read_attribute(x, tensors) for x in node.attribute if x.name[:2] != "__"}
    inputs, outputs = tuple(node.input), tuple(node.output)
    return Operation(str(node.name), node.op_type, domain_name(node.domain), node.overload, inputs, outputs, attributes)


def _sorted(operations: Sequence[Operation], given: Collection[str]) -> list[Operation]:
    """The operations in an order that can run. One that already can is kept."""
    producers: dict[str, int] = {}
    taken: set[str] = set()
    for name in given:
        if name in taken:
            raise FormatError(f"there are two inputs named {name!r}")
        taken.add(name)
    for number, operation in enumerate(operations):
        for name in filter(None, operation.outputs):
            if name in taken or name in producers:
                raise FormatError(f"{operation}: the value {name!r} is defined twice")
            producers[name] = number
    done: dict[int, Operation] = {}
    started: set[int] = set()
    stack = list(reversed(range(len(operations))))
    while stack:
        number = stack[-1]
        started.add(number)
        needed = [producers[name] for name in operations[number].reads if name in producers]
        waiting = [other for other in needed if other not in done]
        if started.intersection(waiting):
            raise FormatError(f"{operations[number]}: the graph has a cycle through this node")
        if waiting:
            stack += waiting
        else:
            done.setdefault(stack.pop(), operations[number])
    return list(done.values())
