"""Plans and kernels as JSON and blobs. Only the build that wrote them can read them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from niello import files
from niello.ir.encoding import Decoder, Encoder
from niello.ir.graph import Append
from niello.runtime.devices.cpu.target import CpuTarget
from niello.runtime.devices.gpu.abi import Dispatch
from niello.runtime.devices.gpu.target import GpuTarget
from niello.runtime.kernel import Kernel
from niello.runtime.plan import Binary, Control, Place, Plan, Stage, Step, Tuned
from niello.runtime.storage import container
from niello.runtime.storage.container import Blob
from niello.runtime.target import Target

_CLASSES = (Append, Binary, Control, Dispatch, Kernel, Place, Plan, Stage, Step, Tuned, CpuTarget, GpuTarget)


def encode(value: Any) -> tuple[dict[str, Any], list[Blob]]:
    encoder = Encoder()
    return {"root": encoder.encode(value), "objects": encoder.objects}, encoder.blobs


def decode(contents: Mapping[str, Any], blobs: Sequence[Blob]) -> Any:
    return Decoder(contents["objects"], blobs, (*_CLASSES, *Target.__subclasses__())).decode(contents["root"])


def write(path: Path, value: Any, is_private: bool) -> None:
    """Replace `path` atomically."""
    with files.replacing(path, is_private) as file:
        file.writelines(container.pieces(*encode(value)))


def read(path: Path) -> Any:
    """Large arrays are mapped, not read."""
    with path.open("rb") as file:
        return decode(*container.read(file, str(path), may_map=True))
