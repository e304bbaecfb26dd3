"""Signatures and other frozen dataclasses as JSON data, for the caches. Decoding runs no code that the data names."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from niello.ir import dims, narrow, primitives, scalar
from niello.ir.guards import Guard
from niello.ir.node import Node, Primitive
from niello.ir.signature import Signature
from niello.ir.specs import TensorSpec


def _family(parent: type[Primitive]) -> list[type[Primitive]]:
    return [parent, *(kind for child in parent.__subclasses__() for kind in _family(child))]


class Encoder:
    """Objects go into a flat table, so that shared ones stay shared. Arrays and bytes go beside it as blobs."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.blobs: list[Any] = []
        self._seen: dict[int, tuple[object, Any]] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case np.integer():
                return int(value)
            case tuple():
                return [self.encode(item) for item in value]
            case dims.Expr():
                return {"dim": dims.to_json(value)}
            case np.dtype():
                return {"dtype": value.name}
            case scalar.ScalarOp():
                return {"scalar": value.name}
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, self._encode_shared(value))
        return self._seen[id(value)][1]

    def _encode_shared(self, value: Any) -> Any:
        if isinstance(value, bytes):
            self.blobs.append(value)
            return {"bytes": len(self.blobs) - 1}
        if isinstance(value, np.ndarray):
            self.blobs.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
            return {"array": [len(self.blobs) - 1, value.dtype.name, value.shape]}
        if isinstance(value, Signature):
            self.encode(tuple(value.nodes))  # Operands first, which keeps the recursion shallow.
        attributes = {field.name: self.encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
        self.objects.append([type(value).__name__, attributes])
        return {"object": len(self.objects) - 1}


class Decoder:
    """Arrays come back as views of the blobs. `classes` are those allowed beyond the IR's own."""

    def __init__(self, objects: Sequence[Any], blobs: Sequence[Any], classes: Iterable[type] = ()) -> None:
        kinds = (
            Node,
            Signature,
            Guard,
            TensorSpec,
            primitives.Monoid,
            narrow.Format,
            narrow.Field,
            *_family(Primitive),
            *classes,
        )
        allowed = {kind.__name__: kind for kind in kinds}
        self._blobs = blobs
        self._objects: list[Any] = []
        for name, attributes in objects:
            self._objects.append(allowed[name](**{key: self.decode(value) for key, value in attributes.items()}))

    def decode(self, data: Any) -> Any:
        match data:
            case list():
                return tuple(map(self.decode, data))
            case {"object": number}:
                return self._objects[number]
            case {"dim": dim}:
                return dims.from_json(dim)
            case {"dtype": name}:
                return np.dtype(name)
            case {"scalar": name}:
                return scalar.named(name)
            case {"bytes": number}:
                return bytes(self._blobs[number])
            case {"array": [number, dtype, shape]}:
                return np.frombuffer(self._blobs[number], dtype).reshape(shape)
        return data
