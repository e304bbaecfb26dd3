"""A graph from a file of any kind, with its vertices named as the file names them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from niello.errors import ArgumentError, FormatError, ShapeError
from niello.formats import (
    adjacency_table,
    archives,
    dimacs,
    edge_list,
    gml,
    graphalytics,
    graphml,
    limits,
    matrix_market,
    npz,
    tables,
    vertices,
)
from niello.formats.dialect import find_dialect
from niello.formats.edge_list import EdgeList
from niello.formats.layout import find_layout
from niello.formats.options import Options
from niello.formats.rows import is_integer
from niello.formats.text import Text, decode, excerpt, read_bytes

_EDGES_PER_STRAY_WORD = 1000
# Only its name tells such a file from a list of edges.
_LOOKALIKES = {".tgf": "a Trivial Graph Format file", ".adjlist": "a list of each vertex's neighbours"}
_OTHER_FORMATS = re.compile(
    r"""\s*(<\?xml|<gexf|\*(vertices|network|arcs|edges)\b|nodedef>|\[\s*[\[{]|\{\s*"|"""
    r"""(strict )?(di)?graph[\s\w"]*\{\s)""",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Graph:
    """Entry (i, j) of `edges` is an edge from `names[i]` to `names[j]`. Repeated edges are all there."""

    edges: scipy.sparse.coo_array
    names: np.ndarray  # Ascending integers, or else strings.
    first: int = 0  # The vertex that the file mentions first.
    notes: tuple[str, ...] = ()  # What the user should hear of.

    def find(self, name: str) -> int:
        name = vertices.canonical(name)
        if self.names.dtype == object:
            places = np.flatnonzero(self.names == name)
        else:
            places = (
                np.flatnonzero(self.names == int(name)) if is_integer(name) and len(name) < 40 else np.empty(0, int)
            )
        if not len(places) and name.endswith(".0") and is_integer(name[:-2]):
            return self.find(name[:-2])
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
    options, files = options or Options(), graphalytics.files_of(Path(path))
    if options.decimal not in (None, ".", ","):
        raise ArgumentError(f"the decimal mark must be '.' or ',', not {options.decimal!r}")
    name, data = str(files.edges), read_bytes(files.edges)
    if data.startswith(archives.MAGIC):
        return _from_matrix(name, npz.parse(name, data), weighted, first_name=0)
    if data.startswith(tables.PARQUET_MAGIC):
        return _from_columns(tables.from_parquet(name, data), options, weighted)
    text = decode(name, data, options.encoding or graphml.declared_encoding(data))
    del data
    if markup := next((kind for kind in (graphml, gml) if kind.is_meant(text)), None):
        return _from_columns(markup.parse(text), options, weighted)
    if matrix_market.has_banner(text) or ".mtx" in files.edges.name.lower()[-8:]:
        return _from_matrix(name, matrix_market.parse(text), weighted, first_name=1)
    if not options.columns and (problem := dimacs.find_problem(text)):
        return _from_matrix(name, dimacs.parse(text, problem), weighted, first_name=1)
    if kind := next(filter(None, map(_LOOKALIKES.get, Path(name.lower()).suffixes[-2:])), None):
        raise FormatError(f"{name} is named as {kind}, which cannot be read; save it as a list of edges")
    if _OTHER_FORMATS.match(text.content):
        raise FormatError(
            f"{name} looks like Pajek, GDF, DOT, JSON or XML other than GraphML, which cannot be read; "
            "save it as a list of edges"
        )
    return _from_table(edge_list.without_attributes(text), files, options, weighted)


def read_table(frame: Any, options: Options, weighted: bool = True) -> Graph:
    """From a table of Arrow's, of pandas' or of any library that exports Arrow, with a row for each edge."""
    return _from_columns(tables.from_data_frame(frame), options, weighted)


def files_read(path: str | os.PathLike[str]) -> list[Path]:
    """All that `read_graph` opens."""
    return [file for file in graphalytics.files_of(Path(path)) if file]


def _from_matrix(name: str, matrix: scipy.sparse.coo_array, weighted: bool, first_name: int) -> Graph:
    nrows, ncols = matrix.shape
    if nrows != ncols:
        raise ShapeError(f"{name} holds a {nrows} x {ncols} matrix, but the matrix of a graph must be square")
    if nrows > (limit := limits.most_vertices()):
        raise FormatError(f"{name} has {nrows} vertices, past the limit of {limit} that this machine's memory sets")
    if not weighted:
        matrix.data = np.ones(len(matrix.data))  # Equal values are quicker to sort.
    return Graph(matrix, np.arange(first_name, first_name + nrows))


def _from_columns(table: tables.EdgeTable, options: Options, weighted: bool) -> Graph:
    edges = tables.parse(table, options, weighted)
    return _assembled(edges.names, edges.first, edges.ends, edges.weights, edges.go_both_ways, weighted)


def _from_table(text: Text, files: graphalytics.Files, options: Options, weighted: bool) -> Graph:
    dialect, sample = find_dialect(text, options)
    if files.vertices is None and adjacency_table.is_meant(text, sample, options):
        names, matrix, first = adjacency_table.parse(text, dialect, options)
        return Graph(matrix, names, first)
    listed = graphalytics.read_vertices(files.vertices, options.encoding) if files.vertices else []
    if layout := find_layout(text, dialect, sample, options, weighted):
        return _from_edges(
            edge_list.parse(text, layout, weighted), pa.array(listed, pa.string()), files, options, weighted
        )
    if not listed:
        hint = "; if its comments are edges, pass --comments none" if text.content.strip() and not sample else ""
        raise FormatError(f"{text.name} holds no edges{hint}")
    names, places = vertices.number_all(listed)
    return Graph(scipy.sparse.coo_array((len(names), len(names))), names, int(places[0]))


def _from_edges(
    edges: EdgeList, listed: pa.Array, files: graphalytics.Files, options: Options, weighted: bool
) -> Graph:
    names, places = vertices.number(pa.chunked_array([listed, *edges.ends]))
    ends = places[len(listed) :].reshape(2, -1)
    if files.vertices:
        is_unlisted = np.ones(len(names), bool)
        is_unlisted[places[: len(listed)]] = False
        if is_unlisted.any():
            raise _vertex_error(edges, names, ends, is_unlisted, f"is not listed in {files.vertices}")
    elif names.dtype == object and not options.names and _are_strays(names, is_word := vertices.are_words(names), ends):
        problem = "is not a whole number like the others; if it is meant, pass --names"
        raise _vertex_error(edges, names, ends, is_word, problem)
    if files.vertices is None and options.header is None and _begins_with_sizes(edges, names, ends):
        problem = "the numbers may count the vertices and edges below, or be an edge; pass --header or --no-header"
        raise edges.text.error(edges.layout.first_line, problem)
    is_undirected = files.properties and graphalytics.is_undirected(files.properties, options.encoding)
    both_ways = slice(None) if is_undirected else edges.go_both_ways
    return _assembled(names, int(places[0]), ends, edges.weights, both_ways, weighted)


def _assembled(
    names: np.ndarray,
    first: int,
    ends: np.ndarray,
    weights: np.ndarray | None,
    both_ways: np.ndarray | slice | None,
    weighted: bool,
) -> Graph:
    values = np.ones(ends.shape[1]) if weights is None else weights
    if both_ways is not None:
        ends, values = np.hstack([ends, ends[::-1, both_ways]]), np.append(values, values[both_ways])
    matrix = scipy.sparse.coo_array((values, tuple(ends)), (len(names), len(names)))
    return Graph(matrix, names, first, tuple(_notes(names, lacks_weights=weighted and weights is None)))


def _notes(names: np.ndarray, lacks_weights: bool) -> Iterator[str]:
    if lacks_weights:
        yield "no column holds weights, so each edge counts as 1; --columns can name one"
    if names.dtype == object and (alike := vertices.look_alikes(names)):
        yield f"warning: {' and '.join(map(excerpt, alike))} are two vertices, since names must match exactly"


def _begins_with_sizes(edges: EdgeList, names: np.ndarray, ends: np.ndarray) -> bool:
    """Whether the first line is "n m" as in a programming contest, or "n n m" as in Matrix Market with no banner."""
    if edges.layout.header or names.dtype == object or (count := ends.shape[1] - 1) < 2:
        return False
    _, fields = next(edges.layout.dialect.rows(edges.text))
    if fields[1:] not in ([str(count)], [fields[0], str(count)]) or not is_integer(fields[0]):
        return False
    size, highest = int(fields[0]), int(names[ends[:, 1:].max()])
    return size > 2 and highest == (size - 1 if names[0] == 0 else size)


def _are_strays(names: np.ndarray, is_word: np.ndarray, ends: np.ndarray) -> bool:
    """A word on the odd line of a file of numbered vertices is far more often a fault or a footer than a vertex."""
    if is_word.any() and not is_word.all() and vertices.are_reformatted(names[is_word]).all():
        return True
    count = ends.shape[1]
    return count >= 3 and 0 < is_word[ends].any(axis=0).sum() <= max(1, count // _EDGES_PER_STRAY_WORD)


def _vertex_error(
    edges: EdgeList, names: np.ndarray, ends: np.ndarray, is_bad: np.ndarray, problem: str
) -> FormatError:
    edge, end = np.argwhere(is_bad[ends.T])[0]
    return edges.text.error(edges.line_of(edge), f"the vertex {excerpt(str(names[ends[end, edge]]))} {problem}")
