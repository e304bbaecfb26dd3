"""A graph from a file of any kind, with its vertices named as the file names them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse

from niello.errors import ArgumentError, FormatError, MissingFileError, ShapeError
from niello.formats import archives, edge_list, limits, matrix_market, npz, vertices
from niello.formats.edge_list import EdgeList
from niello.formats.layout import Options, is_integer
from niello.formats.text import Text, decode, excerpt, read_bytes, read_text

_COMPRESSED = ("", ".gz", ".bz2", ".xz")
_EDGES_PER_STRAY_WORD = 1000
_OTHER_FORMATS = re.compile(
    r"""\s*(<\?xml|<graphml|<gexf|\*vertices\b|(strict )?(di)?graph[\s\w"]*[\[{]\s|\[\s*[\[{]|\{\s*")""", re.IGNORECASE
)


@dataclass(frozen=True)
class Graph:
    """Entry (i, j) of `edges` is an edge from `names[i]` to `names[j]`. Repeated edges are all there."""

    edges: scipy.sparse.coo_array
    names: np.ndarray  # Ascending integers, or else strings.
    first: int = 0  # The vertex that the file mentions first.
    notes: tuple[str, ...] = ()  # Guesses that the user should hear of.

    def find(self, name: str) -> int:
        name = vertices.canonical(name)
        if self.names.dtype == object:
            places = np.flatnonzero((self.names == name) | (self.names == f"{name}.0"))
        else:
            places = (
                np.flatnonzero(self.names == int(name)) if is_integer(name) and len(name) < 40 else np.empty(0, int)
            )
        if not len(places):
            raise ArgumentError(f"there is no vertex {excerpt(name)}; {self._hint(name)}")
        return int(places[0])

    def adjacency(self, undirected: bool = False) -> scipy.sparse.csr_array:
        """The matrix with one entry for each edge. Of repeated edges the lightest stays."""
        rows, cols, values = self.edges.row, self.edges.col, self.edges.data
        if undirected:
            rows, cols, values = np.concatenate([rows, cols]), np.concatenate([cols, rows]), np.tile(values, 2)
        size = len(self.names)
        if len(values) and values.min() == values.max():
            return _with_one_value(rows, cols, values[0], size)
        # Given offsets, SciPy sorts each row and adds nothing up.
        by_row = scipy.sparse.coo_array((values, (rows, np.arange(len(rows), dtype=cols.dtype))), (size, len(rows)))
        by_row = by_row.tocsr()
        matrix = scipy.sparse.csr_array((by_row.data, cols[by_row.indices], by_row.indptr), (size, size))
        matrix.sort_indices()
        is_first = np.ones(matrix.nnz + 1, bool)
        is_first[1:-1] = matrix.indices[1:] != matrix.indices[:-1]
        is_first[matrix.indptr] = True
        if is_first.all():
            return matrix
        starts = np.flatnonzero(is_first)
        lightest = np.minimum.reduceat(matrix.data, starts[:-1])
        offsets = np.cumsum(is_first, dtype=matrix.indptr.dtype)[matrix.indptr] - 1
        return scipy.sparse.csr_array((lightest, matrix.indices[starts[:-1]], offsets), (size, size))

    def _hint(self, name: str) -> str:
        if not len(self.names):
            return "the graph has none"
        if self.names.dtype != object:
            gaps = ", with gaps" if self.names[-1] - self.names[0] >= len(self.names) else ""
            return f"the file numbers them from {self.names[0]} to {self.names[-1]}{gaps}"
        if similar := next((other for other in self.names if name.casefold() in other.casefold()), None):
            return f"did you mean {similar!r}?"
        return f"the file has names like {self.names[self.first]!r}"


def _with_one_value(rows: np.ndarray, cols: np.ndarray, value: np.generic, size: int) -> scipy.sparse.csr_array:
    """With no values to carry along, one sort of plain integers does it all."""
    keys = rows.astype(np.int64)
    keys <<= 32
    keys |= cols
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    offsets = np.searchsorted(keys, np.arange(size + 1) << 32).astype(np.int32 if len(keys) < 2**31 else np.int64)
    return scipy.sparse.csr_array((np.full(len(keys), value), keys.astype(np.int32), offsets), (size, size))


def read_graph(path: str | os.PathLike[str], options: Options | None = None, weighted: bool = True) -> Graph:
    """Tell the kind of file by its content, and read it. Unless `weighted`, the values of entries mean nothing."""
    path, vertices_path = _graphalytics_pair(Path(path))
    data = read_bytes(path)
    if data.startswith(archives.MAGIC):
        return _from_matrix(str(path), npz.parse(str(path), data), weighted, first_name=0)
    text = decode(str(path), data)
    del data
    if matrix_market.has_banner(text) or ".mtx" in path.name.lower()[-8:]:
        return _from_matrix(text.name, matrix_market.parse(text), weighted, first_name=1)
    if _OTHER_FORMATS.match(text.content):
        raise FormatError(
            f"{path} looks like XML, Pajek, GML, DOT or JSON, which cannot be read; save it as a list of edges"
        )
    return _from_edge_list(text, vertices_path, options or Options(), weighted)


def _graphalytics_pair(path: Path) -> tuple[Path, Path | None]:
    """The file of edges, and the file of vertices if there is one. Either may be given."""
    if not (match := re.fullmatch(r"(.+)\.([ev])(\.gz|\.bz2|\.xz)?", path.name)) or not path.exists():
        return path, None
    other = f"{match[1]}.{'v' if match[2] == 'e' else 'e'}"
    partner = next(filter(Path.exists, (path.with_name(other + suffix) for suffix in _COMPRESSED)), None)
    if match[2] == "e":
        return path, partner
    if partner is None:
        raise MissingFileError(f"{path} lists only vertices, and there is no {other} beside it with the edges")
    return partner, path


def _from_matrix(name: str, matrix: scipy.sparse.coo_array, weighted: bool, first_name: int) -> Graph:
    nrows, ncols = matrix.shape
    if nrows != ncols:
        raise ShapeError(f"{name} holds a {nrows} x {ncols} matrix, but the matrix of a graph must be square")
    if nrows > (limit := limits.most_vertices()):
        raise FormatError(f"{name} has {nrows} vertices, past the limit of {limit} that this machine's memory sets")
    if not weighted:
        matrix.data = np.ones(len(matrix.data))  # Equal values are quicker to sort.
    return Graph(matrix, np.arange(first_name, first_name + nrows))


def _from_edge_list(text: Text, vertices_path: Path | None, options: Options, weighted: bool) -> Graph:
    edges = edge_list.parse(text, options, weighted)
    listed = pa.array([] if vertices_path is None else _read_vertices(read_text(vertices_path)), pa.string())
    if edges is None:
        if not len(listed):
            raise FormatError(f"{text.name} holds no edges")
        names, places = vertices.number(pa.chunked_array([listed]))
        return Graph(scipy.sparse.coo_array((len(names), len(names))), names, int(places[0]))

    names, places = vertices.number(pa.chunked_array([listed, *edges.ends]))
    ends = places[len(listed) :].reshape(2, -1)
    if vertices_path is not None:
        is_unlisted = np.ones(len(names), bool)
        is_unlisted[places[: len(listed)]] = False
        if is_unlisted.any():
            raise _vertex_error(edges, names, ends, is_unlisted, f"is not listed in {vertices_path}")
    elif names.dtype == object and not options.names and _are_strays(is_word := vertices.are_words(names), ends):
        problem = "is not a whole number like the others; if it is meant, pass --names"
        raise _vertex_error(edges, names, ends, is_word, problem)
    values = np.ones(ends.shape[1]) if edges.weights is None else edges.weights
    matrix = scipy.sparse.coo_array((values, tuple(ends)), (len(names), len(names)))
    return Graph(matrix, names, int(places[0]), tuple(_notes(edges, names, ends, options, weighted)))


def _read_vertices(text: Text) -> list[str]:
    names = []
    for number, line in text.lines():
        if (words := line.split()) and not words[0].startswith(("#", "%")):
            if not is_integer(words[0]):
                raise text.error(number, f"expected the number of a vertex, but found {excerpt(line)}")
            names.append(words[0])
    return names


def _are_strays(is_word: np.ndarray, ends: np.ndarray) -> bool:
    """A word on the odd line of a file of numbered vertices is far more often a fault or a footer than a vertex."""
    count = ends.shape[1]
    return count >= 3 and 0 < is_word[ends].any(axis=0).sum() <= max(1, count // _EDGES_PER_STRAY_WORD)


def _vertex_error(
    edges: EdgeList, names: np.ndarray, ends: np.ndarray, is_bad: np.ndarray, problem: str
) -> FormatError:
    edge, end = np.argwhere(is_bad[ends.T])[0]
    return edges.text.error(edges.line_of(edge), f"the vertex {excerpt(str(names[ends[end, edge]]))} {problem}")


def _notes(edges: EdgeList, names: np.ndarray, ends: np.ndarray, options: Options, weighted: bool) -> Iterator[str]:
    if weighted and edges.weights is None:
        yield "no column holds weights, so each edge counts as 1; --columns can name one"
    is_undecided = edges.layout.header is None and edges.layout.weight is None and options.header is None
    first = ends[:, 0]
    if (
        is_undecided
        and names.dtype == object
        and vertices.are_words(names[first]).all()
        and not np.isin(ends[:, 1:], first).any()
    ):
        yield f"line {edges.layout.first_line} was read as an edge; if it names the columns, pass --header"
