"""Parses a serialised model but leaves its weights where they lie. Protobuf would copy each of them twice."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def parse_model(data: memoryview) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
    """The model without the raw data of its graph's initializers, and that data by the initializer's position."""
    model = onnx.ModelProto()
    raw_data: dict[int, memoryview] = {}
    for graph in _merge_except(model, data, onnx.ModelProto.GRAPH_FIELD_NUMBER):
        model.graph.SetInParent()
        for tensor in _merge_except(model.graph, graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER):
            position = len(model.graph.initializer)
            for raw in _merge_except(model.graph.initializer.add(), tensor, onnx.TensorProto.RAW_DATA_FIELD_NUMBER):
                raw_data[position] = raw
    return model, raw_data


def _merge_except(message: Message, data: memoryview, number: int) -> list[memoryview]:
    """Parse `data` into `message`, apart from one length-delimited field whose contents are returned instead."""
    others, contents = [], []
    for tag, start, content_start, end in _fields(data):
        if tag == number << 3 | _DELIMITED:
            contents.append(data[content_start:end])
        else:
            others.append(data[start:end])
    message.MergeFromString(b"".join(others))
    return contents


def _fields(data: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's tag, and where the field starts, its content starts, and it ends."""
    end = 0
    while end < len(data):
        start = end
        tag, content_start = _varint(data, start)
        kind = tag & 7
        if kind == _DELIMITED:
            length, content_start = _varint(data, content_start)
            end = content_start + length
        elif kind == _VARINT:
            _, end = _varint(data, content_start)
        else:
            end = content_start + (8 if kind == _FIXED64 else 4)
        if tag < 8 or kind not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32) or end > len(data):
            raise DecodeError(f"the field at byte {start} is malformed")
        yield tag, start, content_start, end


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError(f"the number at byte {start} does not end")


def external_locations(model: Path) -> list[str]:
    """Those locations that lie inside the model's folder. The reader refuses the others, and any damaged model."""
    try:
        pending: list[Any] = [parse_model(memoryview(model.read_bytes()))[0]]
    except (DecodeError, UnicodeDecodeError):
        return []
    locations: set[str] = set()
    while pending:  # Tensors also lie in attributes, subgraphs and functions.
        for field, value in pending.pop().ListFields():
            if field.name == "external_data":
                locations.update(entry.value for entry in value if entry.key == "location")
            elif field.message_type:
                pending += [value] if isinstance(value, Message) else value
    return sorted(x for x in locations if not posixpath.isabs(x) and ".." not in x.split("/"))
