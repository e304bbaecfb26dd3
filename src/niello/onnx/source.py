"""ONNX models as the sources of models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from niello.engine.model.plans import Planner
from niello.engine.model.saved import Portable
from niello.errors import ArgumentError
from niello.ir.graph import Graph


class InFile:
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


class InMemory:
    path = None

    def __init__(self, source: object) -> None:
        import onnx

        from niello.onnx import reader

        if not isinstance(source, bytes | bytearray | memoryview | onnx.ModelProto):
            raise ArgumentError(f"a model is a path, bytes or an onnx.ModelProto, not a {type(source).__name__}")
        self._model = reader.read(source if isinstance(source, onnx.ModelProto) else bytes(source))

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        return self._model.to_graph(hints), ()

    def portable(self) -> Portable:
        return self._model.portable


class Redeclared:
    """The model of a `planner`, with other shapes for some of its inputs."""

    front_end = "onnx"

    def __init__(self, planner: Planner, shapes: Mapping[str, tuple[int | str, ...]]) -> None:
        planner.require_unchanged()
        self._planner, self._shapes, self.path, self.options = planner, shapes, planner.path, tuple(shapes.items())

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        from niello.onnx import reader

        model = reader.read(self.path or self._planner.portable())
        return model.redeclared(self._shapes).to_graph(hints), model.files


def saved_graph(graph: Portable, hints: Mapping[str, int]) -> Graph:
    from niello.onnx import reader

    return reader.read(graph).to_graph(hints)
