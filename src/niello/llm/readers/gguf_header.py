"""The header of a GGUF file.

The `gguf` package's reader makes two arrays for each string, so a vocabulary takes it seconds and hundreds of
megabytes, and it follows whatever count a header states.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from niello.errors import FormatError, UnsupportedError
from niello.llm.readers import layout

_MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LENGTH = struct.Struct("<Q")
_MOST_AXES = 4
_LEAST_ENTRY_BYTES = 13
_MOST_ENTRIES = 1 << 16
_MOST_STRINGS = 1 << 22


@dataclass(frozen=True)
class Strings:
    """An array of them, which is decoded only as it is walked."""

    data: bytes
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        end = 0
        for _ in range(self.count):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(self.data, end)[0]
            yield self.data[start:end].decode(errors="replace")


class TensorEntry(NamedTuple):
    shape: tuple[int, ...]  # Row-major.
    type_number: int
    offset: int  # From the start of the file.


class Header(NamedTuple):
    metadata: dict[str, Any]  # An array of numbers is NumPy's.
    tensors: dict[str, TensorEntry]
    file_bytes: int


def read(path: Path) -> Header:
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            layout.refuse_pointer(path)
            raise FormatError("it is neither a GGUF file nor a folder of safetensors")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Parser(data).header()


class _Parser:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._position = data, len(_MAGIC)

    def header(self) -> Header:
        if (version := self._number("I")) not in (2, 3):
            raise UnsupportedError(f"only little-endian GGUF of version 2 or 3 is supported, not version {version}")
        tensor_count, key_count = (self._count(x, _LEAST_ENTRY_BYTES, _MOST_ENTRIES) for x in ("tensors", "settings"))
        metadata = {self._string(): self._value(self._number("I")) for _ in range(key_count)}
        tensors = {self._string(): self._tensor() for _ in range(tensor_count)}
        if len(tensors) < tensor_count:
            raise FormatError("two of its tensors have one name")
        alignment = metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment < 1:
            raise FormatError(f"its alignment must be a positive whole number, not {alignment!r:.40}")
        start = self._position + -self._position % alignment
        return Header(
            metadata, {name: x._replace(offset=start + x.offset) for name, x in tensors.items()}, len(self._data)
        )

    def _tensor(self) -> TensorEntry:
        if (rank := self._number("I")) > _MOST_AXES:
            raise FormatError(f"it is damaged: its header gives a tensor {rank} axes")
        shape = [self._number("Q") for _ in range(rank)]
        return TensorEntry(tuple(reversed(shape)), self._number("I"), self._number("Q"))

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._number(_code(kind))
        if (element := self._number("I")) == _STRING:
            return self._strings(self._count("strings in an array", _LENGTH.size, _MOST_STRINGS))
        dtype = np.dtype(f"<{_code(element)}")
        return np.frombuffer(self._take(self._count("numbers in an array", dtype.itemsize) * dtype.itemsize), dtype)

    def _strings(self, count: int) -> Strings:
        end, last, length_at = self._position, len(self._data) - _LENGTH.size, _LENGTH.unpack_from
        for _ in range(count):
            end += _LENGTH.size + (length_at(self._data, end)[0] if end <= last else 0)
        return Strings(self._take(end - self._position), count)

    def _string(self) -> str:
        return self._take(self._count("bytes in a string", 1)).decode(errors="replace")

    def _count(self, things: str, least_bytes: int, most: int = 1 << 28) -> int:
        count: int = self._number("Q")
        if count * least_bytes > len(self._data) - self._position:
            raise FormatError(f"it is truncated or damaged: its header states {count:,} {things}, which it cannot hold")
        if count > most:
            raise FormatError(f"its header states {count:,} {things}; the limit is {most:,}")
        return count

    def _number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self._take(struct.calcsize(f"<{code}")))[0]

    def _take(self, count: int) -> bytes:
        start, self._position = self._position, self._position + count
        if self._position > len(self._data):
            raise FormatError(f"it is truncated or damaged: its header goes on past its {len(self._data):,} bytes")
        return self._data[start : self._position]


def _code(kind: int) -> str:
    if kind not in _NUMBERS:
        raise FormatError(f"it is damaged: its header has a value of the unknown type {kind}")
    return _NUMBERS[kind]
