"""The `onnx` package has no schemas for these operators, so each converter declares its attributes' defaults."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from niello.errors import FormatError
from niello.onnx.onnx_call import Converter


@dataclass(frozen=True)
class Fused:
    """An attribute that `convert` does not read may still be spelled out with its default."""

    convert: Converter
    defaults: Mapping[str, Any]

    def check(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            if name in self.defaults and type(value) is not type(self.defaults[name]):
                raise FormatError(f"the attribute {name!r} must be of type {type(self.defaults[name]).__name__}")


class FusedTable(dict[tuple[str, str], Fused]):
    def converts(
        self, op_type: str, domain: str = "com.microsoft", **defaults: Any
    ) -> Callable[[Converter], Converter]:
        def register(converter: Converter) -> Converter:
            self[domain, op_type] = Fused(converter, defaults)
            return converter

        return register
