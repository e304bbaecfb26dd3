"""Other declarations of a model's inputs, for what ONNX Runtime takes though it does not fit the model's own.

It lets one name stand for several sizes, a scalar have any shape, and a feed replace an initializer.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from niello.engine.model.saved import Portable
from niello.errors import FormatError
from niello.ir.graph import Graph
from niello.loading import locate
from niello.onnx.source import InFile, InMemory

Declared = tuple[int | str | None, ...]
Shapes = dict[str, tuple[int | str, ...]]


def admitting(declared: Mapping[str, Declared], actual: Mapping[str, tuple[int, ...]]) -> Shapes:
    """The shapes that the `actual` ones fit, if any can. A size with no name is None."""
    sizes = defaultdict(set)
    for name, shape in actual.items():
        for dim, size in zip(declared[name], shape):
            sizes[dim].add(size)
    shared = {dim for dim, found in sizes.items() if len(found) == 1}
    return {
        name: _apart(name, declared[name] or tuple(1 if size == 1 else None for size in shape), shared)
        for name, shape in actual.items()
    }


def _apart(name: str, shape: Declared, shared: Container[object] = ()) -> tuple[int | str, ...]:
    """Each free size gets a name of its own, unless it is `shared`."""
    return tuple(
        dim if isinstance(dim, int) or (dim and dim in shared) else f"{dim or 'size'}_{name}_{axis}"
        for axis, dim in enumerate(shape)
    )


class NamesApart:
    """A model that cannot be built if sizes of one name are equal, as when `n + 1` must meet `n`."""

    front_end, options = "onnx", "names apart"

    def __init__(self, source: Any) -> None:
        self._source = InFile(locate(source)) if isinstance(source, str | os.PathLike) else InMemory(source)
        self.path = self._source.path
        if self.path and not self.path.is_file():  # A second reading of a pipe would wait for ever.
            raise FormatError(f"{self.path} cannot be read again")

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        from niello.onnx import reader

        model = reader.read(self.path or self.portable())
        return model.redeclared({x.name: _apart(x.name, x.shape) for x in model.inputs}).to_graph(hints), model.files

    def portable(self) -> Portable:
        return self._source.portable()
