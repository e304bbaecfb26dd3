"""The files that go with a list of edges in LDBC Graphalytics: its vertices, and its properties."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from niello.errors import MissingFileError
from niello.formats.rows import is_integer
from niello.formats.text import excerpt, read_text

_COMPRESSED = ("", ".gz", ".bz2", ".xz")


class Files(NamedTuple):
    edges: Path
    vertices: Path | None = None
    properties: Path | None = None


def files_of(path: Path) -> Files:
    """Either the `.e` or the `.v` may be given. Any other file stands alone."""
    if not (match := re.fullmatch(r"(.+)\.([ev])(\.gz|\.bz2|\.xz)?", path.name, re.IGNORECASE)) or not path.exists():
        return Files(path)
    has_edges, properties = match[2] in "eE", path.with_name(f"{match[1]}.properties")
    others = [f"{match[1]}.{letter}{suffix}" for letter in ("vV" if has_edges else "eE") for suffix in _COMPRESSED]
    partner = next(filter(Path.exists, map(path.with_name, others)), None)
    edges, vertices = (path, partner) if has_edges else (partner, path)
    if edges is None:
        raise MissingFileError(f"{path} lists only vertices, and there is no {others[0]} beside it with the edges")
    return Files(edges, vertices, properties if properties.is_file() else None)


def read_vertices(path: Path, encoding: str | None) -> list[str]:
    names, text = [], read_text(path, encoding)
    for number, line in text.lines():
        if (words := line.split()) and not words[0].startswith(("#", "%")):
            if not is_integer(words[0]):
                raise text.error(number, f"expected the number of a vertex, but found {excerpt(line)}")
            names.append(words[0])
    return names


def is_undirected(properties: Path, encoding: str | None) -> bool:
    setting = rf"^[ \t]*graph\.{re.escape(properties.stem)}\.directed[ \t]*[=:][ \t]*false\b"
    return re.search(setting, read_text(properties, encoding).content, re.MULTILINE | re.IGNORECASE) is not None
