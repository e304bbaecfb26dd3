"""`niello.load`: finds a model, and hands it to the front end that reads it."""

from __future__ import annotations

import functools
import io
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from niello.engine.model import Model, compile_model
from niello.engine.saved import Portable, has_saved_name
from niello.errors import ArgumentError, FormatError
from niello.ir.graph import Graph
from niello.loading import saved
from niello.runtime.storage import container

if TYPE_CHECKING:
    import onnx

    from niello.onnx.reader import OnnxModel


def load(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str | None = None,
    trusted: bool = False,
) -> Model:
    """Compile a model from a path (.onnx, .niello or .mlir), `hf://owner/repo/path`, bytes or an `onnx.ModelProto`.

    `device` is "cpu", "gpu" or "reference" (NumPy). `threads` defaults to NIELLO_THREADS, or else to the cores.
    A `precision` of "bf16" lets products with constant weights round their operands, on a CPU where that is faster.
    The default is "f32", or what a saved model was saved with.

    A saved model is a program. It is loaded only by a name that ends in .niello, or with `trusted=True`.
    """
    if precision not in (None, "f32", "bf16"):
        raise ArgumentError(f"precision must be 'f32' or 'bf16', not {precision!r}")
    options = device, threads, precision, trusted
    if not isinstance(source, str | os.PathLike):
        return _load_data(source, *options)
    load_file = functools.cache(lambda path: _load_file(path, *options))
    return load_file(locate(source, meanwhile=load_file))


def _load_file(path: Path, device: str, threads: int | None, precision: str | None, trusted: bool) -> Model:
    if has_saved_name(path) or saved.holds_saved_model(path):
        _require_trust(trusted or has_saved_name(path), str(path))
        return saved.load_file(path, device, threads, precision)
    if path.suffix == ".mlir":
        from niello.loading import mlir

        return mlir.load(path, device, threads, precision == "bf16")
    if _is_pipe(path):  # It can be read only once, and has no fingerprint.
        return _load_data(path.read_bytes(), device, threads, precision, trusted)
    return compile_model(lambda: _OnnxFile(path), device, threads, precision == "bf16")


def _load_data(source: object, device: str, threads: int | None, precision: str | None, trusted: bool) -> Model:
    if isinstance(source, bytes | bytearray | memoryview) and source[: len(container.MAGIC)] == container.MAGIC:
        _require_trust(trusted, "the data")
        return saved.load(io.BytesIO(source), None, device, threads, precision)
    return compile_model(lambda: _OnnxInMemory(source), device, threads, precision == "bf16")


def locate(source: str | os.PathLike[str], meanwhile: Callable[[Path], object] | None = None) -> Path:
    """The model's file on this machine, downloaded first if need be.

    While the hub is asked whether an earlier download is still current, `meanwhile` is called with that download.
    """
    if isinstance(source, str) and source.startswith("hf://"):
        from niello.loading import hub

        return hub.fetch(source, meanwhile)
    path = os.fsdecode(source)
    if re.match(r"\w+://", path):
        raise ArgumentError(f"{path!r} is not an hf:// address or a file; download it first")
    if "\0" in path:
        raise ArgumentError(f"{path[:80]!r} is not a path; pass a model's contents as bytes")
    # A link to the folder may move on to another version, while the model keeps to the one that it started from.
    folder, name = os.path.split(os.path.expanduser(path))
    return Path(os.path.realpath(folder), name)


def _require_trust(trusted: bool, origin: str) -> None:
    if not trusted:
        raise FormatError(
            f"{origin} is a saved Niello model, which is a program and not ONNX; if you trust it, "
            "give it a name that ends in .niello, or pass trusted=True to niello.load"
        )


def _is_pipe(path: Path) -> bool:
    try:
        return path.is_fifo()
    except OSError:  # The reader says what is wrong.
        return False


class _OnnxFile:
    """Importing `onnx` takes longer than a warm start, so the file is opened only when a graph is needed."""

    front_end = "onnx"

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        from niello.onnx import reader

        model = reader.read(self.path)
        return model.to_graph(hints), model.files

    def portable(self) -> Portable:
        from niello.onnx import reader

        return reader.read(self.path).portable


class _OnnxInMemory:
    path = None

    def __init__(self, source: object) -> None:
        import onnx

        from niello.onnx import reader

        if not isinstance(source, bytes | bytearray | memoryview | onnx.ModelProto):
            raise ArgumentError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(source).__name__}")
        self._model: OnnxModel = reader.read(source if isinstance(source, onnx.ModelProto) else bytes(source))

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        return self._model.to_graph(hints), ()

    def portable(self) -> Portable:
        return self._model.portable
