"""StableHLO modules as the sources of models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from niello.engine.model.saved import Portable
from niello.ir.graph import Graph
from niello.stablehlo import reader
from niello.stablehlo.importer import to_graph
from niello.stablehlo.portable import to_portable
from niello.stablehlo.program import Program


class InMemory:
    path = None

    def __init__(self, program: Program) -> None:
        self._program = program

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        return to_graph(self._program, hints), ()


class InText(InMemory):
    def __init__(self, text: str | bytes) -> None:
        super().__init__(reader.parse(text))
        self._text = text

    def portable(self) -> Portable:
        return to_portable(self._text)


class InFile:
    """The file is parsed only when a graph is needed, so a warm start does not import JAX."""

    front_end = "stablehlo"

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        return to_graph(reader.parse(self.path.read_bytes()), hints), [self.path]

    def portable(self) -> Portable:
        return to_portable(self.path.read_bytes())


def saved_graph(graph: Portable, hints: Mapping[str, int]) -> Graph:
    return to_graph(reader.parse(graph.text, graph.tensors), hints)
