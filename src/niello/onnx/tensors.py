"""ONNX's element types and stored tensors, external data included."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from niello.errors import FormatError, MissingFileError, UnsupportedError
from niello.ir import dtypes
from niello.ir.dtypes import BOOL, CODED, HALF_FLOATS, UINT8, Array, DType
from niello.onnx.bits import Packed
from niello.onnx.element_types import TYPES
from niello.runtime.devices.host import release

_SMALLEST_DETACHED = 1024  # Bytes.
_SMALLEST_LEFT_MAPPED = 1 << 14


def element_type(code: int) -> DType:
    if code in TYPES and code in TensorProto.DataType.values():
        return TYPES[code]
    if code == TensorProto.UNDEFINED:
        raise FormatError("the element type is not set")
    name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"
    raise UnsupportedError(f"the element type {name} is not supported")


class TensorReader:
    """Makes read-only arrays that share nothing with the protobuf. External data and quantised weights stay mapped.

    With `detached` arrays, a location is not a file but a position among them.
    """

    def __init__(self, folder: Path | None = None, detached: Sequence[Array] | None = None) -> None:
        self._folder, self._detached = folder, detached
        self._read: list[tuple[TensorProto, Array]] = []
        self._mapped: dict[Path, Array] = {}

    @property
    def files(self) -> list[Path]:
        return list(self._mapped)

    def read(self, tensor: TensorProto) -> Array:
        stored = self.read_stored(tensor)
        return stored.unpacked() if isinstance(stored, Packed) else stored

    def read_stored(self, tensor: TensorProto, raw_data: memoryview | None = None) -> Array | Packed:
        """`raw_data` is the tensor's own, if that was parsed apart from it."""
        dtype, shape = element_type(tensor.data_type), list(tensor.dims)
        if any(extent < 0 for extent in shape):
            raise FormatError(f"the shape {shape} has a negative size")
        byte_count = -(-math.prod(shape) * dtypes.bits(dtype) // 8)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external_bytes(tensor, byte_count)
        elif raw_data is not None:
            data = np.frombuffer(raw_data, np.uint8)
            if data.size < _SMALLEST_LEFT_MAPPED:
                data = data.copy()
                release(np.frombuffer(raw_data, np.uint8))
        elif tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data, np.uint8)
        else:
            data = _listed_elements(tensor).view(np.uint8)
        if data.size != byte_count:
            raise FormatError(f"{dtype}{shape} takes {byte_count} bytes, but {data.size} are stored")
        if dtypes.bits(dtype) < 8 and data.size:
            self._read.append((tensor, data))
            return Packed.of(data, dtype, tuple(shape))
        # Kernels rely on a bool being 0 or 1. A plan aligns its constants as it copies them.
        flat = data != 0 if dtype == BOOL else data.view(dtype)
        flat.flags.writeable = False
        try:
            array = flat.reshape(shape)
        except ValueError:
            raise FormatError(f"the shape {shape} is too large") from None
        self._read.append((tensor, data if dtype in CODED else array))
        return array

    def detach(self) -> list[Array]:
        """Change the tensors that were read so that they need no files: the large ones refer to the arrays returned."""
        detached: list[Array] = []
        for tensor, array in self._read:
            for field in (helper.tensor_dtype_to_field(tensor.data_type), "raw_data", "external_data", "data_location"):
                tensor.ClearField(field)
            if array.nbytes < _SMALLEST_DETACHED:
                tensor.raw_data = array.tobytes()
            else:
                tensor.data_location = TensorProto.EXTERNAL
                tensor.external_data.add(key="location", value=str(len(detached)))
                detached.append(array)
        return detached

    def _external_bytes(self, tensor: TensorProto, byte_count: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if self._detached is not None:
            try:
                return self._detached[int(entries["location"])].reshape(-1).view(np.uint8)
            except (LookupError, ValueError):
                raise FormatError("its data is missing from the saved model") from None
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", byte_count))
        except ValueError:
            offset = length = -1
        if min(offset, length) < 0:
            raise FormatError(f"the offset and length of external data must be whole numbers, but they are {entries}")
        path = self._map(entries.get("location", ""))
        data = self._mapped[path]
        if offset + length > data.size:
            raise FormatError(
                f"the external data file {path} is too short: it has {data.size} bytes, "
                f"but this tensor ends at byte {offset + length}"
            )
        return data[offset : offset + length]

    def _map(self, location: str) -> Path:
        if not isinstance(location, str) or not location or "\0" in location:
            raise FormatError("its external data has no valid location")
        if self._folder is None:
            raise MissingFileError(f"its data is in the file {location!r}; load the model by its path to find it")
        path = Path(os.path.normpath(self._folder / location))
        if path in self._mapped:
            return path
        if Path(location).is_absolute() or not _stays_inside(path, self._folder):
            raise FormatError(f"the external data {location!r} lies outside the model's folder")
        try:
            if not path.is_file():
                raise MissingFileError(f"the external data file {path} does not exist")
            self._mapped[path] = np.asarray(np.memmap(path, mode="r")) if path.stat().st_size else np.empty(0, np.uint8)
        except MissingFileError:
            raise
        except OSError as error:
            raise FormatError(f"cannot read the external data file {path}: {error.strerror}") from None
        return path


def _listed_elements(tensor: TensorProto) -> Array:
    dtype, field = TYPES[tensor.data_type], helper.tensor_dtype_to_field(tensor.data_type)
    listed = np.array(getattr(tensor, field), np.dtype(field.removesuffix("_data")))
    # A narrow float is listed as its bit pattern, and what is narrower than a byte as packed bytes, if it fills them.
    listed = listed.astype(np.uint16 if dtype in HALF_FLOATS else UINT8 if dtype in CODED else dtype)
    if (bits := dtypes.bits(dtype)) == 6:
        return np.packbits(np.unpackbits(listed[:, None], 1, bits, "little"), None, "little")
    return listed


def _stays_inside(path: Path, folder: Path) -> bool:
    """Links may not lead out of `folder` either, except from a Hugging Face snapshot to its cache's blobs."""
    real = Path(os.path.realpath(folder))
    homes = [real]
    for parent in real.parents:
        if parent.name == "snapshots" and "--" in parent.parent.name:
            homes += [parent.parent / "blobs", parent.parent.parent / "blobs"]
    return path.is_relative_to(folder) and any(map(Path(os.path.realpath(path)).is_relative_to, homes))
