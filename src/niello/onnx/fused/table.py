"""The `onnx` package has no schemas for these operators, so each converter declares what it understands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from niello.errors import FormatError, UnsupportedError
from niello.onnx.call import Converter, Item


@dataclass(frozen=True)
class Fused:
    """`convert` reads the first `input_count` inputs, and the attributes that have `defaults`."""

    convert: Converter
    input_count: int
    defaults: Mapping[str, Any]

    def completed(self, inputs: Sequence[Item | None], attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes with the defaults added. Whatever the converter would overlook is refused."""
        for position in range(self.input_count, len(inputs)):
            if inputs[position] is not None:
                raise UnsupportedError(f"its input {position} is not supported")
        for name, value in attributes.items():
            # A zero turns an option off.
            if name not in self.defaults and value != 0:
                raise UnsupportedError(f"the attribute {name!r} is not supported")
            if name in self.defaults and type(value) is not type(self.defaults[name]):
                raise FormatError(f"the attribute {name!r} must be of type {type(self.defaults[name]).__name__}")
        return {**self.defaults, **attributes}


class FusedTable(dict[tuple[str, str], Fused]):
    def converts(
        self, op_type: str, inputs: int, domain: str = "com.microsoft", **defaults: Any
    ) -> Callable[[Converter], Converter]:
        def register(converter: Converter) -> Converter:
            self[domain, op_type] = Fused(converter, inputs, defaults)
            return converter

        return register
