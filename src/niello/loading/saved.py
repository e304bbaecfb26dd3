"""Opens a `.niello` file. Its graph's front end is imported only if the graph has to be compiled again."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from niello.engine.model import Model, placed
from niello.engine.saved import Portable, SavedModel, checking
from niello.errors import FormatError, MissingFileError, UnsupportedError
from niello.ir.graph import Graph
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
        from niello.mlir.model import ModuleModel

        text = source.portable().text.decode(errors="replace")
        return ModuleModel(text, source.origin, device, threads, allows_bfloat16, source)
    return placed(Model(source, chosen, allows_bfloat16), device, threads)


def _to_graph(graph: Portable, hints: Mapping[str, int]) -> Graph:
    match graph.kind:
        case "onnx":
            from niello.onnx import reader

            return reader.read(graph).to_graph(hints)
        case "stablehlo":
            from niello.stablehlo.importer import to_graph
            from niello.stablehlo.reader import parse

            return to_graph(parse(graph.text, graph.tensors), hints)
        case "aten":
            try:
                from niello.torch.exported import Exported
                from niello.torch.portable import from_portable
            except ImportError as error:
                raise UnsupportedError(
                    f"this model came from PyTorch, which is needed to compile it again ({error}); "
                    "install it with: pip install 'niello[torch]'"
                ) from None
            with checking("the saved graph"):  # Converters take on trust what PyTorch has traced.
                return Exported(from_portable(graph)).read(hints)[0]
    raise FormatError(f"the saved graph is of an unknown kind, {graph.kind!r:.40}")
