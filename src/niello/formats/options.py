"""What the user says about a graph file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Whatever is left out is worked out, but for the encoding."""

    separator: str | None = None
    header: bool | None = None
    columns: Sequence[str] = ()  # Source, target and perhaps weight, by name or counting from 1.
    decimal: str | None = None
    names: bool = False  # Whether a stray word among numbered vertices is a vertex, and not a fault.
    comments: str | None = None  # The marks that begin one, with blanks between them, or "none".
    encoding: str | None = None
    matrix: bool = False  # Whether the table is an adjacency matrix.
