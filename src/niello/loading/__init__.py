"""`niello.load`: finds a model, and hands it to the front end that reads it."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from niello.engine.model import Model, compile_model
from niello.engine.saved import Portable
from niello.errors import ArgumentError
from niello.ir.graph import Graph
from niello.loading import saved
from niello.runtime import container

if TYPE_CHECKING:
    import onnx

    from niello.onnx.reader import OnnxModel


def load(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str | None = None,
) -> Model:
    """Compile a model from a path (.onnx, .niello or .mlir), `hf://owner/repo/path`, bytes or an `onnx.ModelProto`.

    `device` is "cpu", "gpu" or "reference" (NumPy). `threads` defaults to NIELLO_THREADS, or else to the cores.
    A `precision` of "bf16" lets products with constant weights round their operands, on a CPU where that is faster.
    The default is "f32", or what a saved model was saved with. A saved model is to be trusted like a program.
    """
    if precision not in (None, "f32", "bf16"):
        raise ArgumentError(f"precision must be 'f32' or 'bf16', not {precision!r}")
    if isinstance(source, str | os.PathLike):
        path = locate(source)
        if saved.is_saved(path):
            return saved.load_file(path, device, threads, precision)
        if path.suffix == ".mlir":
            from niello.loading import mlir

            return mlir.load(path, device, threads, precision == "bf16")
        return compile_model(lambda: _OnnxFile(path), device, threads, precision == "bf16")
    if isinstance(source, bytes | bytearray | memoryview) and source[: len(container.MAGIC)] == container.MAGIC:
        return saved.load(io.BytesIO(source), "the data", device, threads, precision)
    return compile_model(lambda: _OnnxInMemory(source), device, threads, precision == "bf16")


def locate(source: str | os.PathLike[str]) -> Path:
    """The model's file on this machine, downloaded first if need be."""
    if isinstance(source, str) and source.startswith("hf://"):
        from niello.loading import hub

        return hub.fetch(source)
    path = os.fsdecode(source)
    if re.match(r"\w+://", path):
        raise ArgumentError(f"{path!r} is not an hf:// address or a file; download it first")
    if "\0" in path:
        raise ArgumentError(f"{path[:80]!r} is not a path; pass a model's contents as bytes")
    return Path(os.path.expanduser(path)).absolute()


class _OnnxFile:
    """Importing `onnx` takes longer than a warm start, so the file is opened only when a graph is needed."""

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
