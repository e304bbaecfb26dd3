"""Which file is a repository's model, and what kind of model a file is."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
from typing import Literal

from niello.errors import ArgumentError, MissingFileError

Kind = Literal["graph", "language", "any"]  # What `niello.load` takes, what `niello.llm.load` does, or either.

_CONFIG = "config.json"
_LANGUAGE_ENDINGS = (".gguf", ".safetensors", ".safetensors.index.json", f"/{_CONFIG}")
_LATER_PART = re.compile(r".*-(?!00001)\d{5}-of-\d{5}\.gguf")
_MOST_LISTED = 40


def is_language_model(name: str) -> bool:
    return f"/{name}".endswith(_LANGUAGE_ENDINGS)


def is_graph(name: str) -> bool:
    return name.endswith((".onnx", ".niello", ".mlir"))


def language_model_error(source: object) -> ArgumentError:
    return ArgumentError(
        f"{source} is a checkpoint of weights, not a graph; if it is a language model, "
        f"run it with `niello generate {source}`, or with niello.llm.load in Python"
    )


def only_model(address: str, folder: str, names: Collection[str], kind: Kind) -> str:
    """Among the `names` of a repository, in or below the `folder` that `address` ends in. It is never a program."""
    inside = sorted(name for name in names if name.startswith(posixpath.join(folder, "")))
    graphs, checkpoints = [name for name in inside if name.endswith(".onnx")], _checkpoints(folder, inside)
    if kind == "any":
        generates = any(name.endswith((".gguf", "generation_config.json")) for name in inside)
        kind = "language" if checkpoints and (generates or not graphs) else "graph"
    found = graphs if kind == "graph" else checkpoints
    if len(found) == 1:
        return found[0]
    if found:
        paths = [name.removeprefix(folder).lstrip("/") for name in found[:_MOST_LISTED]]
        rest = f"\n  and {len(found) - len(paths)} more" if len(found) > len(paths) else ""
        listing = "".join(f"\n  {address.rstrip('/')}/{path}" for path in paths)
        raise ArgumentError(f"{address} has {len(found)} models; name one of them:{listing}{rest}")
    if checkpoints:
        raise language_model_error(address)
    wanted = "an .onnx file" if kind == "graph" else "a .gguf file, or safetensors with a config.json"
    hint = "; its ONNX models are for `niello run` and niello.load" if graphs else ""
    raise MissingFileError(
        f"{address} has no model, which would be {wanted}{hint}" if inside else f"there is no {address}"
    )


def _checkpoints(folder: str, names: Collection[str]) -> list[str]:
    """Safetensors at the top are the original, and whatever else is there was made from them."""
    configs = {posixpath.join(posixpath.dirname(name), _CONFIG) for name in names if name.endswith(".safetensors")}
    configs.intersection_update(names)
    if (top := posixpath.join(folder, _CONFIG)) in configs:
        return [top]
    # An mmproj file is the part of a model that sees.
    files = [
        name for name in names if name.endswith(".gguf") and not _LATER_PART.fullmatch(name) and "mmproj" not in name
    ]
    return sorted([*configs, *files])
