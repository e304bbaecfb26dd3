"""Walks a graph's operations and converts each. Functions are inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from niello.errors import FormatError, UnsupportedError, blaming
from niello.ir.builder import Builder, Value
from niello.ir.specs import TensorSpec
from niello.onnx.bits import Packed, PackedConstant
from niello.onnx.fused import FUSED
from niello.onnx.onnx_call import Item, OnnxCall, Path
from niello.onnx.operators import CONVERTERS
from niello.onnx.schemas import NEWEST_OPSET, find_schema
from niello.onnx.structure import Attribute, Body, Function, Operation, Opsets, plain

FunctionKey = tuple[str, str, str]  # Domain, name and overload.


def is_supported(op_type: str, domain: str = "") -> bool:
    """Whether an operator has a converter, or a definition in the standard to inline."""
    if domain or (domain, op_type) in FUSED:
        return (domain, op_type) in FUSED
    if op_type in CONVERTERS:
        return True
    schema = find_schema(op_type, NEWEST_OPSET)
    return schema is not None and schema.has_body


@dataclass(frozen=True)
class Scope:
    """What the operations of one body can see. `attributes` are those that its function was called with."""

    builder: Builder
    opsets: Opsets
    functions: Mapping[FunctionKey, Function]
    values: ChainMap[str, Item | None] = field(default_factory=ChainMap)
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    callers: tuple[FunctionKey, ...] = ()
    label: str = ""  # Set inside the standard's bodies, whose node names would mean nothing to the user.
    path: Path = ()
    draws: Mapping[TensorSpec, Value] = field(default_factory=dict)

    def run(self, body: Body, inputs: Sequence[Item | None], round_number: Value | None = None) -> list[Item]:
        scope = self if round_number is None else replace(self, path=(*self.path, round_number))
        inner = scope._entered(body, inputs)
        return [inner._output(name) for name in body.outputs]

    def _entered(self, body: Body, inputs: Sequence[Item | None]) -> Scope:
        """The scope at the end of `body`."""
        if len(inputs) > len(body.inputs):
            raise FormatError(f"it has {len(inputs)} inputs, but takes at most {len(body.inputs)}")
        values: dict[str, Item | None] = dict.fromkeys(body.inputs)
        values.update(zip(body.inputs, inputs))
        for name, stored in body.constants.items():
            values[name] = (
                PackedConstant(self.builder, stored) if isinstance(stored, Packed) else self.builder.constant(stored)
            )
        inner = replace(self, values=self.values.new_child(values))
        for operation in body.operations:
            with blaming(operation), self.builder.labelled(self._label_for(operation)):
                results = inner._convert(operation)
                for position, name in enumerate(operation.outputs):
                    if name and position >= len(results):
                        raise UnsupportedError(f"its output {name!r} cannot be computed")
                values.update((name, result) for name, result in zip(operation.outputs, results) if name)
        return inner

    def _label_for(self, operation: Operation) -> str:
        return self.label or operation.name or operation.op_type

    def _input(self, name: str) -> Item | None:
        if name and name not in self.values:
            raise FormatError(f"nothing defines its input {name!r}")
        return self.values[name] if name else None

    def _output(self, name: str) -> Item:
        if (value := self.values.get(name)) is None:
            raise FormatError(f"nothing defines the output {name!r}")
        return value

    def _convert(self, operation: Operation) -> Sequence[Item | None]:
        inputs = [self._input(name) for name in operation.inputs]
        attributes = {
            name: self.attributes[attribute.refers_to] if attribute.refers_to else attribute
            for name, attribute in operation.attributes.items()
            if not attribute.refers_to or attribute.refers_to in self.attributes
        }
        key = (operation.domain, operation.op_type, operation.overload)
        if key in self.functions:
            if key in self.callers:
                raise FormatError("the function calls itself")
            callee = replace(self, callers=(*self.callers, key))
            return callee._inline(self.functions[key], operation, inputs, attributes)
        if fused := FUSED.get((operation.domain, operation.op_type)):
            fused.check(plain(attributes))
            return self._call(operation, inputs, attributes, fused.defaults).convert(fused.convert)
        if "" not in self.opsets:
            raise FormatError("the model names no opset for the default domain")
        opset = self.opsets[""]
        schema = find_schema(operation.op_type, opset)
        if schema is None or not (operation.op_type in CONVERTERS or schema.has_body):
            raise UnsupportedError(f"the operator is not supported in opset {opset}")
        schema.check_values(inputs, len(operation.outputs))
        schema.check_attributes(attributes)
        if converter := CONVERTERS.get(operation.op_type):
            return self._call(operation, inputs, attributes, plain(schema.defaults)).convert(converter)
        callee, attributes = replace(self, functions={}, label=self._label_for(operation)), schema.defaults | attributes
        return callee._inline(schema.body(operation, attributes, inputs, opset), operation, inputs, attributes)

    def _call(
        self,
        operation: Operation,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, Attribute],
        defaults: Mapping[str, Any],
    ) -> OnnxCall:
        opset, given = self.opsets.get("", NEWEST_OPSET), plain(attributes)
        return OnnxCall(
            self.builder, given, defaults, opset, inputs, operation.outputs, self.run, self.path, self.draws
        )

    def _inline(
        self,
        function: Function,
        operation: Operation,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, Attribute],
    ) -> list[Item | None]:
        opsets = {**self.opsets, **function.opsets}
        outside = replace(self, opsets=opsets, values=ChainMap(), attributes={**function.defaults, **attributes})
        inner = replace(outside, path=(*self.path, repr(operation.outputs)))._entered(function.body, inputs)
        wanted = zip(function.body.outputs, operation.outputs)
        return [inner._output(formal) if actual else None for formal, actual in wanted]
