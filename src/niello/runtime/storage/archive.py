"""Plans and kernels as JSON and blobs. Only the build that wrote them can read them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from niello import files
from niello.ir.encoding import Decoder, Encoder
from niello.runtime.devices.gpu.abi import Dispatch
from niello.runtime.kernel import Binary, ConcreteKernel, ReferenceKernel
from niello.runtime.plan import Control, Place, Plan, Stage, Step, Tuned
from niello.runtime.storage import container
from niello.runtime.storage.container import Blob
from niello.runtime.target import GpuTarget, Target

_CLASSES: tuple[type, ...] = (Binary, ConcreteKernel, Dispatch, GpuTarget, ReferenceKernel, Target)
_CLASSES += (Control, Place, Plan, Stage, Step, Tuned)


def encode(value: Any) -> tuple[dict[str, Any], list[Blob]]:
    encoder = Encoder()
    return {"root": encoder.encode(value), "objects": encoder.objects}, encoder.blobs


def decode(contents: Mapping[str, Any], blobs: Sequence[Blob]) -> Any:
    return Decoder(contents["objects"], blobs, _CLASSES).decode(contents["root"])


def write(path: Path, value: Any, is_private: bool) -> None:
    """Replace `path` atomically."""
    with files.replacing(path, is_private) as file:
        file.writelines(container.pieces(*encode(value)))


def read(path: Path) -> Any:
    """Large arrays are mapped, not read."""
    with path.open("rb") as file:
        return decode(*container.read(file, str(path), may_map=True))
