"""`niello.load`: finds a model, and hands it to the front end that reads it."""

from __future__ import annotations

import functools
import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from niello.engine.model import Model, compile_model
from niello.engine.model.saved import has_saved_name
from niello.errors import ArgumentError, FormatError, MissingFileError
from niello.loading import front_ends, repositories, saved
from niello.loading.repositories import Kind
from niello.runtime.storage import container

if TYPE_CHECKING:
    import onnx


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
    A `precision` of "bf16" lets products with constant weights round their operands, on a device where that is faster.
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
        return _load_mlir(path, device, threads, precision == "bf16")
    if _is_pipe(path):  # It can be read only once, and has no fingerprint.
        return _load_data(path.read_bytes(), device, threads, precision, trusted)
    return compile_model(lambda: front_ends.onnx_file(path), device, threads, precision == "bf16")


def _load_mlir(path: Path, device: str, threads: int | None, allows_bfloat16: bool) -> Model:
    """The file holds either StableHLO, which becomes a graph, or a `linalg` or `tosa` module of the user's own."""
    text = front_ends.mlir_text(path)
    if re.search(r"""=\s*"?(stablehlo|chlo)\.\w""", re.sub(r"//.*", "", text)):
        return compile_model(lambda: front_ends.stablehlo_file(path), device, threads, allows_bfloat16)
    return front_ends.mlir_model(text, str(path), device, threads, allows_bfloat16)


def _load_data(source: object, device: str, threads: int | None, precision: str | None, trusted: bool) -> Model:
    if isinstance(source, bytes | bytearray | memoryview) and source[: len(container.MAGIC)] == container.MAGIC:
        _require_trust(trusted, "the data")
        return saved.load(io.BytesIO(source), None, device, threads, precision)
    return compile_model(lambda: front_ends.onnx_data(source), device, threads, precision == "bf16")


def locate(
    source: str | os.PathLike[str], meanwhile: Callable[[Path], object] | None = None, kind: Kind = "graph"
) -> Path:
    """The model's file on this machine, downloaded first if need be. Of a repository, its only one of that `kind`.

    While the hub is asked whether an earlier download is still current, `meanwhile` is called with that download.
    """
    if isinstance(source, str) and source.startswith("hf://"):
        from niello.loading import hub

        return hub.fetch(source, meanwhile, kind)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"a model is named by a path or an hf:// address, not by {source!r:.60}")
    path = os.fsdecode(source)
    if re.match(r"\w+://", path):
        raise ArgumentError(f"{path!r} is not an hf:// address or a file; download it first")
    if "\0" in path:
        raise ArgumentError(f"{path[:80]!r} is not a path; pass a model's contents as bytes")
    if re.fullmatch(r"\w[\w-]*/\w[\w./@-]*", path) and not os.path.lexists(path) and _may_be_repository(path):
        raise MissingFileError(f"{path} does not exist; for the model of that name on the hub, write hf://{path}")
    # A link to the folder may move on to another version, while the model keeps to the one that it started from.
    folder, name = os.path.split(os.path.expanduser(path))
    found = Path(os.path.realpath(folder), name)
    if kind == "graph" and is_checkpoint(found) and not any(found.glob("*.onnx")):
        raise repositories.language_model_error(path)
    return found


def is_checkpoint(path: Path) -> bool:
    """Whether it is for `niello.llm`."""
    if os.path.isdir(path):
        return any(path.glob("*.safetensors")) or any(path.glob("*.gguf"))
    return repositories.is_language_model(path.name)


def _may_be_repository(path: str) -> bool:
    """`models/bert.onnx` is a missing file, but `owner/repo` and `owner/repo/model.onnx` may be on the hub."""
    first, second, *rest = path.split("/")
    if rest:
        return not os.path.lexists(first)
    return not (repositories.is_graph(second) or repositories.is_language_model(second))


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
