"""Opens a `.niello` file. Its graph's front end is imported only if the graph has to be compiled again."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from niello.engine.model import Model, placed
from niello.engine.model.saved import Portable, SavedModel
from niello.errors import FormatError, MissingFileError, UnsupportedError
from niello.ir.graph import Graph
from niello.loading import front_ends
from niello.runtime import devices
from niello.runtime.storage import container


def holds_saved_model(path: Path) -> bool:
    try:
        if not path.is_file():  # To look into a pipe would use it up.
            return False
        with path.open("rb") as file:
            return file.read(len(container.MAGIC)) == container.MAGIC
    except OSError:
        return False


def load_file(path: Path, device: str, threads: int | None, precision: str | None) -> Model:
    try:
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"the model file {path} does not exist") from None
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    with file:
        return load(file if file.seekable() else io.BytesIO(file.read()), path, device, threads, precision)


def load(file: BinaryIO, path: Path | None, device: str, threads: int | None, precision: str | None) -> Model:
    chosen = devices.create(device, threads)
    source = SavedModel(file, path, _to_graph)
    allows_bfloat16 = source.allows_bfloat16 if precision is None else precision == "bf16"
    if source.kind == "mlir":
        text = source.portable().text.decode(errors="replace")
        return front_ends.mlir_model(text, source.origin, device, threads, allows_bfloat16, source)
    return placed(Model(source, chosen, allows_bfloat16), device, threads)


def _to_graph(graph: Portable, hints: Mapping[str, int]) -> Graph:
    if graph.kind not in front_ends.SAVED_GRAPHS:
        raise FormatError(f"the saved graph is of an unknown kind, {graph.kind!r:.40}")
    try:
        return front_ends.SAVED_GRAPHS[graph.kind](graph, hints)
    except ImportError as error:
        if graph.kind != "aten":
            raise
        raise UnsupportedError(
            f"this model came from PyTorch, which is needed to compile it again ({error}); "
            "install it with: pip install 'niello[torch]'"
        ) from None
