"""A checksummed file of one encoded object. Its arrays are mapped, not read.

Layout: magic, the CRC-32 of all that follows the header, the length of the JSON, the JSON, then the aligned blobs.
"""

from __future__ import annotations

import json
import mmap
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from niello.errors import FormatError
from niello.ir.encoding import Decoder, Encoder
from niello.runtime import files
from niello.runtime.kernel import Binary, ConcreteKernel, ReferenceKernel
from niello.runtime.plan import ALIGNMENT, Control, Place, Plan, Stage, Step, Tuned
from niello.runtime.target import Target

_MAGIC = b"NIELLO\x00\x01"
_HEADER = struct.Struct("<8sIQ")
_CLASSES = (Binary, ConcreteKernel, ReferenceKernel, Control, Place, Plan, Stage, Step, Target, Tuned)
# Each mapping holds a file descriptor, so small files are read.
_SMALLEST_MAPPED = 1 << 20


def write(path: Path, value: Any) -> None:
    """Replace `path` atomically."""
    encoder = Encoder()
    root = encoder.encode(value)
    contents = {"root": root, "objects": encoder.objects, "blobs": [len(blob) for blob in encoder.blobs]}
    text = json.dumps(contents, separators=(",", ":")).encode()
    with files.replacing(path) as file:
        file.seek(_HEADER.size)
        checksum = 0
        for part in (text, *encoder.blobs):
            for piece in (part, bytes(-(file.tell() + len(part)) % ALIGNMENT)):
                file.write(piece)
                checksum = zlib.crc32(piece, checksum)
        file.seek(0)
        file.write(_HEADER.pack(_MAGIC, checksum, len(text)))


def read(path: Path) -> Any:
    with path.open("rb") as file:
        magic, checksum, length = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if magic != _MAGIC or checksum != _checksum(file):
            raise FormatError(f"{path} is damaged")
        is_large = file.tell() >= _SMALLEST_MAPPED
        file.seek(0)
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read())
    end = _HEADER.size + length
    try:
        contents = json.loads(bytes(data[_HEADER.size : end]))
    except ValueError as error:
        raise FormatError(f"{path} is damaged") from error
    blobs = []
    for size in contents["blobs"]:
        start = end + -end % ALIGNMENT
        end = start + size
        blobs.append(data[start:end])
    return Decoder(contents["objects"], blobs, _CLASSES).decode(contents["root"])


def _checksum(file: BinaryIO) -> int:
    # Reading through a buffer leaves weights that are never used, such as most embeddings, out of resident memory.
    checksum = 0
    while chunk := file.read(1 << 18):
        checksum = zlib.crc32(chunk, checksum)
    return checksum
