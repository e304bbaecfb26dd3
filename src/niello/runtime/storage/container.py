"""A checksummed file of JSON and aligned blobs. Saved models and cache entries are such files.

The layout is part of the saved format, which docs/shipping.md gives, so it may not change.
"""

from __future__ import annotations

import json
import mmap
import os
import struct
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from niello.errors import FormatError
from niello.ir.dtypes import Array
from niello.runtime.devices.host import aligned_bytes

MAGIC = b"\x89NIELLO\n"
VERSION = 1

_HEADER = struct.Struct("<8sIIQQ")  # Magic, version, CRC-32 of the rest, the file's length, the JSON's length.
_CHECKED_FROM = 16
_ALIGNMENT = 64
# Each mapping holds a file descriptor, so small files are read.
_SMALLEST_MAPPED = 1 << 20

Blob = bytes | Array  # An array is of bytes.


def pieces(contents: dict[str, Any], blobs: Sequence[Blob]) -> list[Any]:
    """The file, as buffers to be written in turn."""
    text = json.dumps({**contents, "blobs": list(map(len, blobs))}, separators=(",", ":")).encode()
    body: list[Any] = [text]
    length = _HEADER.size + len(text)
    for blob in blobs:
        body += bytes(-length % _ALIGNMENT), blob
        length += len(body[-2]) + len(blob)
    checksum = 0
    for piece in (_HEADER.pack(MAGIC, VERSION, 0, length, len(text))[_CHECKED_FROM:], *body):
        checksum = zlib.crc32(piece, checksum)
    return [_HEADER.pack(MAGIC, VERSION, checksum, length, len(text)), *body]


def read(file: BinaryIO, origin: str, may_map: bool = False) -> tuple[dict[str, Any], list[Array]]:
    """The JSON and the read-only blobs. Mapping is for a file that nobody overwrites in place."""
    checksum, length, text_length = _read_header(file, origin)
    if may_map and length >= _SMALLEST_MAPPED:
        data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        actual = _streamed_checksum(file)
    else:
        data = aligned_bytes(length)
        file.seek(0)
        file.readinto(data)  # type: ignore[attr-defined]
        data.flags.writeable = False
        actual = zlib.crc32(data[_CHECKED_FROM:].data)
    if actual != checksum:
        raise FormatError(f"{origin} is damaged: its checksum does not match")
    end, blobs = _HEADER.size + text_length, []
    try:
        contents = json.loads(data[_HEADER.size : end].tobytes())
        for size in contents["blobs"]:
            start = end + -end % _ALIGNMENT
            end = start + size
            blobs.append(data[start:end])
            if len(blobs[-1]) != size:
                raise ValueError
    except (ValueError, TypeError, KeyError, RecursionError):
        raise FormatError(f"{origin} is damaged: its table of contents is malformed") from None
    return contents, blobs


def _read_header(file: BinaryIO, origin: str) -> tuple[int, int, int]:
    header, size = file.read(_HEADER.size), file.seek(0, os.SEEK_END)
    if not header:
        raise FormatError(f"{origin} is empty, not a saved Niello model")
    if not MAGIC.startswith(header[: len(MAGIC)]):
        raise FormatError(f"{origin} is damaged, or is not a saved Niello model; `niello compile` makes one")
    if len(header) < _HEADER.size:
        raise FormatError(f"{origin} is truncated: it has only {size} bytes")
    _, version, checksum, length, text_length = _HEADER.unpack(header)
    if version > VERSION:
        raise FormatError(
            f"{origin} has format version {version}, which is newer than this Niello's version {VERSION}; "
            "upgrade Niello to load it"
        )
    if size < length:
        raise FormatError(f"{origin} is truncated or damaged: it has {size} of its {length} bytes")
    if size > length or not version:
        raise FormatError(f"{origin} is damaged: it does not match its header")
    return checksum, length, text_length


def _streamed_checksum(file: BinaryIO) -> int:
    # Reading through a buffer leaves weights that are never used, such as most embeddings, out of resident memory.
    file.seek(_CHECKED_FROM)
    checksum = 0
    while chunk := file.read(1 << 18):
        checksum = zlib.crc32(chunk, checksum)
    return checksum
