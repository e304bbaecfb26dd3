"""The arrays that commands read, make up, compare and write."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from niello import Model, TensorInfo, cgroups, files
from niello.errors import ArgumentError, FormatError, ShapeError
from niello.formats import archives
from niello.ir.dtypes import BFLOAT16, Array, is_float

# A made-up free size is 1 on an input's first axis, which is usually the batch, and this on the others.
_USUAL_SIZE = 32
_MOST_DIGITS = 40
_BYTES_TO_MAKE_UP = 16  # An element: it is drawn, and then converted.


def gather_feeds(model: Model, file: Path | None, shape_options: Sequence[str]) -> dict[str, Array]:
    if file is None:
        return make_up(model.inputs, dict(map(parse_shape, shape_options)))
    if shape_options:
        raise ArgumentError("--shape is for made-up inputs, so it cannot go with --inputs")
    # An .npz file has no name for bfloat16, so NumPy reads it back as pairs of bytes.
    halves = {info.name for info in model.inputs if info.dtype == BFLOAT16}
    return {name: x.view(BFLOAT16) if name in halves and x.dtype == "V2" else x for name, x in _read(file).items()}


def remark(feeds: Mapping[str, Array], file: Path | None) -> str:
    """To end a line of results with, so that nobody takes those of random inputs for real ones."""
    return ", on made-up inputs; --inputs FILE.npz gives real ones" if feeds and file is None else ""


def make_up(inputs: Sequence[TensorInfo], given: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    """Seeded values. `given` holds shapes of inputs, or values of free sizes; an input's shape fixes its sizes."""
    by_name = {info.name: info for info in inputs}
    free = dict.fromkeys(dim for info in inputs for dim in info.shape if isinstance(dim, str))
    sizes: dict[str, int] = {}
    for name, shape in given.items():
        if name in by_name:
            sizes.update((dim, extent) for dim, extent in zip(by_name[name].shape, shape) if isinstance(dim, str))
        elif name in free and len(shape) == 1:
            sizes[name] = shape[0]
        else:
            known = f"the inputs are {', '.join(by_name)}" + (f", and the free sizes {', '.join(free)}" if free else "")
            raise ArgumentError(f"--shape names {name!r}, but {known}")
    rng = np.random.default_rng(0)
    feeds = {}
    for info in inputs:
        extents = (
            sizes.setdefault(dim, _USUAL_SIZE if axis else 1) if isinstance(dim, str) else dim
            for axis, dim in enumerate(info.shape)
        )
        shape = given.get(info.name, tuple(extents))
        try:
            if math.prod(shape) * _BYTES_TO_MAKE_UP > cgroups.memory_bytes():
                raise ValueError("it is too large to allocate in the memory that this process may use")
            # Integers are often indices or masks, and 0 and 1 are the safest of either.
            values = rng.standard_normal(shape, np.float32) if is_float(info.dtype) else rng.integers(0, 2, shape)
        except ValueError as error:
            raise ShapeError(f"cannot make up input {info.name!r} of shape {list(shape)}: {error}") from None
        feeds[info.name] = np.asarray(values).astype(info.dtype)
        if not is_float(info.dtype):
            np.atleast_1d(feeds[info.name])[..., :1] = 1  # No mask hides everything.
    return feeds


def write(path: Path, arrays: Mapping[str, Array], inputs: Sequence[Path]) -> None:
    """As `np.savez` would, but with any name for an array, and leaving an older file whole if writing fails."""
    with files.saving(path, inputs) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _read(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise FormatError(f"{path} is truncated or not an .npz file; write it with np.savez(path, name=array)")
            return archives.read_arrays(str(path), file, cgroups.memory_bytes())
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from None


def parse_shape(option: str) -> tuple[str, tuple[int, ...]]:
    name, equals, sizes = option.rpartition("=")
    parts = [part for part in re.split(r"[,x\s]+", sizes.strip("()[] ")) if part]
    if not equals or not all(part.isdecimal() and len(part) <= _MOST_DIGITS for part in parts):
        raise ArgumentError(f"--shape takes NAME=1,128, not {option!r:.80}")
    return name, tuple(map(int, parts))
