"""What the standard says of each operator in each opset: inputs, types, attributes, defaults and function bodies."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from niello.errors import DataTypeError, FormatError, UnsupportedError
from niello.ir.builder import Value
from niello.ir.dtypes import DType
from niello.onnx.element_types import BY_NAME, CODES
from niello.onnx.onnx_call import Item, as_tensor
from niello.onnx.structure import Attribute, Function, Operation, read_attribute, read_function
from niello.onnx.tensors import TensorReader

OLDEST_OPSET = 7
NEWEST_OPSET = defs.onnx_opset_version()

_Option = defs.OpSchema.FormalParameterOption


class Schema:
    """One version of an operator."""

    def __init__(self, schema: defs.OpSchema) -> None:
        self._schema = schema
        self._inputs = [(formal.name, formal.type_str, formal.option) for formal in schema.inputs]
        self._allowed_types = [{BY_NAME[name] for name in formal.types if name in BY_NAME} for formal in schema.inputs]
        self._mixes_types = bool(schema.inputs) and not schema.inputs[-1].is_homogeneous
        attributes: Mapping[str, Any] = schema.attributes
        self._kinds = {name: int(attribute.type) for name, attribute in attributes.items()}
        self._required = [name for name, attribute in attributes.items() if attribute.required]
        self.defaults = {
            name: read_attribute(default, TensorReader())
            for name, attribute in attributes.items()
            if (default := attribute.default_value).type
        }

    @property
    def has_body(self) -> bool:
        schema: Any = self._schema
        return bool(schema.has_function or schema.has_context_dependent_function)

    def check_values(self, inputs: Sequence[Item | None], output_count: int) -> None:
        if len(inputs) > self._schema.max_input:
            raise FormatError(f"it has {len(inputs)} inputs, but takes at most {self._schema.max_input}")
        if not 1 <= output_count <= self._schema.max_output:
            raise FormatError(f"it cannot have {output_count} outputs")
        bound: dict[str, tuple[str, DType]] = {}
        for position in range(max(len(inputs), self._schema.min_input)):
            formal = min(position, len(self._inputs) - 1)
            name, variable, option = self._inputs[formal]
            value = inputs[position] if position < len(inputs) else None
            if value is None:
                if option != _Option.Optional:
                    raise FormatError(f"the required input {name!r} is missing")
                continue
            # A converter asks for a sequence where it needs one, and is refused one elsewhere.
            if not isinstance(value, Value) or (self._mixes_types and option == _Option.Variadic):
                continue
            if not self._allowed_types[formal]:
                raise DataTypeError(f"input {name!r} cannot be a tensor of {value.dtype}")
            if value.dtype not in self._allowed_types[formal]:
                allowed = ", ".join(sorted(map(str, self._allowed_types[formal])))
                raise DataTypeError(f"input {name!r} is {value.dtype}, but must be one of {allowed}")
            other, dtype = bound.setdefault(variable, (name, value.dtype))
            if dtype != value.dtype:
                raise DataTypeError(f"inputs {other!r} and {name!r} must have one type, not {dtype} and {value.dtype}")

    def has_attribute(self, name: str) -> bool:
        return name in self._kinds

    def check_attributes(self, given: Mapping[str, Attribute]) -> None:
        for name, attribute in given.items():
            if name not in self._kinds:
                raise FormatError(f"it has no attribute {name!r} in this opset")
            if attribute.kind != self._kinds[name]:
                found, wanted = (_kind_name(kind) for kind in (attribute.kind, self._kinds[name]))
                raise FormatError(f"the attribute {name!r} must be of type {wanted}, not {found}")
        for name in self._required:
            if name not in given:
                raise FormatError(f"the required attribute {name!r} is missing")

    def body(
        self, operation: Operation, attributes: Mapping[str, Attribute], inputs: Sequence[Item | None], opset: int
    ) -> Function:
        """The standard's own definition of this operation in terms of others."""
        schema: Any = self._schema
        if schema.has_context_dependent_function:
            node = helper.make_node(operation.op_type, operation.inputs, operation.outputs)
            node.attribute.extend(_attribute_proto(*entry) for entry in attributes.items())
            types = [_type_proto(None if item is None else as_tensor(item)).SerializeToString() for item in inputs]
            version = _closest(schema.context_dependent_function_opset_versions, opset)
            try:
                data = schema.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), types
                )
            except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
                raise FormatError(str(error)) from None
        else:
            data = schema.get_function_with_opset_version(_closest(schema.function_opset_versions, opset))
        function = onnx.FunctionProto.FromString(data)
        if not function.node:
            raise UnsupportedError("the standard gives no definition for these attributes and inputs")
        return read_function(function, TensorReader())


@functools.cache
def find_schema(op_type: str, opset: int) -> Schema | None:
    """Some exporters use an operator before the opset that brought it; its first version then counts."""
    if not isinstance(op_type, str) or not defs.has(op_type):
        return None
    first = next(version for version in range(opset, NEWEST_OPSET + 1) if defs.has(op_type, version))
    return Schema(defs.get_schema(op_type, first))


def _closest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _kind_name(kind: Any) -> str:
    return str(AttributeProto.AttributeType.Name(kind)).lower()


def _attribute_proto(name: str, attribute: Attribute) -> AttributeProto:
    kind: Any = attribute.kind
    value = numpy_helper.from_array(attribute.value) if kind == AttributeProto.TENSOR else attribute.value
    return helper.make_attribute(name, value, attr_type=kind)


def _type_proto(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [extent if isinstance(extent, int) else str(extent) for extent in value.shape]
    return helper.make_tensor_type_proto(CODES[value.dtype], shape)
