"""The checks that the algorithms share."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import scipy.sparse

from niello.errors import ArgumentError, IndexRangeError, ShapeError
from niello.formats import sparse_arrays
from niello.graphblas import Matrix, Vector, binary, io, monoid, select, unary

Graph = Any  # A Matrix, an expression for one such as `A.T`, a SciPy sparse array, or a table of edges.

_SPARSEST = 16  # With more vertices than this for each edge, SciPy's offsets would take most of the memory.
_MOST_VERTICES = 2**31 - 2


def adjacency(graph: Graph, is_weighted: bool = False) -> Matrix:
    if hasattr(graph, "__arrow_c_stream__"):
        graph = _from_table(graph, is_weighted)
    is_scipy = scipy.sparse.issparse(graph)
    if not is_scipy and not (type(graph).__module__.startswith("niello.graphblas") and hasattr(graph, "shape")):
        kind = f"{type(graph).__module__}.{type(graph).__name__}"
        raise ArgumentError(f"a graph must be a niello.graphblas.Matrix or a SciPy sparse array, not a {kind}")
    if len(graph.shape) != 2 or graph.shape[0] != graph.shape[1]:
        raise ShapeError(f"the matrix of a graph must be square, but this one has the shape {graph.shape}")
    if not is_scipy:
        return graph if isinstance(graph, Matrix) else graph.new()
    array = sparse_arrays.checked(graph)
    if array.format == "coo" and array.shape[0] > _SPARSEST * max(array.nnz, 1 << 16):
        ids, ends = np.unique(array.coords, return_inverse=True)
        used = scipy.sparse.coo_array((array.data, tuple(ends.reshape(2, -1))), (len(ids), len(ids)))
        sources, targets, values = adjacency(used, is_weighted).to_coo()
        return Matrix.from_coo(ids[sources], ids[targets], values, nrows=array.shape[0], ncols=array.shape[0])
    rows = array.tocsr()
    if array.dtype == bool:
        array = rows  # As in SciPy's searches, where converting from COO has made one True of several.
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    has_sums = is_weighted and rows.nnz < array.nnz and array.dtype.kind != "c"
    return io.from_scipy_sparse(_wide_sums(array.tocoo()) if has_sums else rows)


def _from_table(table: Any, is_weighted: bool) -> Any:
    """Its vertices keep their numbers, so that a result's index is the table's own."""
    from niello.formats.graph import read_table
    from niello.formats.options import Options

    graph = read_table(table, Options(), is_weighted)
    if graph.names.dtype == object:
        raise ArgumentError(
            "the vertices of this table are not numbers from 0, so a result could not be indexed by them; "
            "`A, names = niello.graphblas.io.read_graph(table)` numbers them"
        )
    edges, ids = graph.adjacency().tocoo(), graph.names
    return scipy.sparse.coo_array((edges.data, (ids[edges.row], ids[edges.col])), (int(ids[-1]) + 1,) * 2)


def _wide_sums(entries: Any) -> Any:
    """Repeated entries mean their sum, which need not fit the type of its terms."""

    def sums(dtype: type) -> Any:
        return scipy.sparse.coo_array((entries.data.astype(dtype), entries.coords), entries.shape).tocsr()

    rounded = sums(np.float64)
    if entries.dtype.kind == "f":
        return rounded.astype(entries.dtype, copy=False)
    return sums(np.int64) if np.abs(rounded.data).max() < 2**62 else rounded


def vertex(A: Matrix, source: Any) -> int:
    if not isinstance(source, numbers.Integral) or isinstance(source, bool):
        raise ArgumentError(f"a source vertex must be an integer, not {source!r}")
    if not 0 <= int(source) < A.nrows:
        raise IndexRangeError(f"there is no source vertex {source} in a graph of {A.nrows} vertices, numbered from 0")
    return int(source)


def rounds(max_iter: Any) -> int:
    if not isinstance(max_iter, numbers.Integral) or max_iter < 0:
        raise ArgumentError(f"max_iter must be a whole number, not {max_iter!r}")
    return int(max_iter)


def undirected(A: Matrix) -> Matrix:
    """With an entry each way for each edge. The values mean nothing."""
    return A if A.has_symmetric_pattern else A.ewise_add(A.T, binary.pair[bool]).new(bool).apply(unary.one[bool]).new()


def simple(A: Matrix) -> Matrix:
    """Undirected, and without self-loops."""
    return undirected(A).select(select.offdiag).new().apply(unary.one[bool]).new()


def require_weights(A: Matrix, purpose: str) -> None:
    lowest, total = (A.reduce_scalar(op[float], allow_empty=False).new() for op in (monoid.min, monoid.plus))
    if lowest.value < 0 or not np.isfinite(total.value):
        raise ArgumentError(f"the weights of {purpose} must be finite, and none may be negative")


class Vertices:
    """Those that a result has an entry for. Where there are more ids than `most`, they are the ones with an edge.

    `matrix` is the graph among them, numbered from 0.
    """

    def __init__(self, graph: Graph, is_weighted: bool = False, most: int = _MOST_VERTICES) -> None:
        self.whole = self.matrix = A = adjacency(graph, is_weighted)
        self._ids = None
        if A.nrows > min(most, _MOST_VERTICES):
            self._ids = np.union1d(*A.to_coo(values=False)[:2]).astype(np.int64)
            self.matrix = A[self._ids, self._ids].new()

    def numbers(self, ids: list[int]) -> list[int]:
        """Without those that are left out."""
        return ids if self._ids is None else self._ids.searchsorted([x for x in ids if x in self._ids]).tolist()

    def from_ids(self, values: Vector) -> Vector:
        return values if self._ids is None else values[self._ids].new()

    def by_id(self, values: Vector, are_vertices: bool = False) -> Vector:
        if self._ids is None:
            return values
        numbers, found = values.to_coo()
        return Vector.from_coo(self._ids[numbers], self._ids[found] if are_vertices else found, size=self.whole.nrows)
