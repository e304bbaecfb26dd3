"""Reading NumPy's `.npz` archives, of graphs and of a model's inputs."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Container
from typing import IO

import numpy as np

from niello.errors import FormatError

MAGIC = b"PK\x03\x04"


def read_arrays(
    name: str, file: IO[bytes], most_bytes: int, wanted: Container[str] | None = None
) -> dict[str, np.ndarray]:
    """Nothing is unpickled, and no header is believed before its bytes have been seen."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            members = [member for member in members if wanted is None or member.filename.removesuffix(".npy") in wanted]
            if (unpacked := sum(member.file_size for member in members)) > most_bytes:
                raise FormatError(f"{name} unpacks to {unpacked} bytes, past the limit of {most_bytes}")
            return {member.filename.removesuffix(".npy"): _read_member(archive, member) for member in members}
    except FormatError:
        raise
    except Exception as error:  # Those of zipfile, its decompressors and NumPy's header parser have no common base.
        raise FormatError(f"cannot read {name}, which is not a sound .npz file: {error}") from None


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise ValueError(f"{member.filename} is too short for {dtype}{list(shape)}")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
