"""A NetworkX graph as matrices."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import scipy.sparse

from niello.errors import UnsupportedError
from niello.graphblas import Matrix, io
from niello.ir.dtypes import Array

Node = Hashable
P = ParamSpec("P")
T = TypeVar("T")

_WHOLE, _REAL = (int, np.integer, np.bool_), (float, np.floating)


def remembered(method: Callable[Concatenate[Graph, P], T]) -> Callable[Concatenate[Graph, P], T]:
    """NetworkX keeps a converted graph until the original changes, so what is made from it can be kept with it."""

    @functools.wraps(method)
    def recall(graph: Graph, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (key := (method, args, *kwargs.items())) not in graph.memory:
            graph.memory[key] = method(graph, *args, **kwargs)
        found: T = graph.memory[key]
        return found

    return recall


class Graph:
    """Nodes are numbered in the original's order. Each matrix is made when it is first needed."""

    __networkx_backend__ = "niello"

    def __init__(self, original: Any, is_reversed: bool = False) -> None:
        self.original, self._is_reversed = original, is_reversed
        self.memory: dict[object, Any] = {}

    def __reduce__(self) -> tuple[type[Graph], tuple[Any]]:
        # It lives in the original's cache, and so is copied and pickled with it.
        return Graph, (self.original,)

    def __len__(self) -> int:
        return len(self.original)

    def __contains__(self, node: object) -> bool:
        return node in self.original

    def is_directed(self) -> bool:
        return bool(self.original.is_directed())

    def is_multigraph(self) -> bool:
        return bool(self.original.is_multigraph())

    @remembered
    def nodes(self) -> Array:
        return np.fromiter(self.original, object, len(self))

    @remembered
    def numbers(self) -> dict[Node, int]:
        return {node: number for number, node in enumerate(self.original)}

    @remembered
    def reverse(self) -> Graph:
        """With each edge turned round."""
        return Graph(self.original, not self._is_reversed) if self.is_directed() else self

    @remembered
    def structure(self) -> tuple[Array, Array]:
        """The offsets and columns of CSR, with each node's neighbours in the original's order."""
        rows = self._neighbours()
        offsets = np.cumsum([0, *map(len, rows)])
        return offsets, np.fromiter(map(self.numbers().__getitem__, itertools.chain(*rows)), np.int64, offsets[-1])

    @remembered
    def weights(self, weight: Hashable, combine: Callable[[Iterable[Any]], Any]) -> Array:
        """For each entry of the structure, as int64 if all are whole and else as float64. Parallel edges `combine`."""
        entries = [data for neighbours in self._neighbours() for data in neighbours.values()]
        is_multigraph = self.is_multigraph()
        edges = [data for parallel in entries for data in parallel.values()] if is_multigraph else entries
        values = [data.get(weight, 1) for data in edges]
        kinds = set(map(type, values))
        if others := [kind for kind in kinds if not issubclass(kind, _WHOLE + _REAL)]:
            raise UnsupportedError(f"weights must be integers or floats, not {others[0].__name__}")
        if is_multigraph:
            values = [combine(data.get(weight, 1) for data in parallel.values()) for parallel in entries]
        try:
            array = np.array(values, np.int64 if all(issubclass(kind, _WHOLE) for kind in kinds) else np.float64)
        except OverflowError:
            raise UnsupportedError("whole weights must fit 64 bits") from None
        if not np.isfinite(array).all():
            raise UnsupportedError("weights must be finite")
        return array

    @remembered
    def pattern(self) -> Matrix:
        return self.matrix(np.ones(len(self.structure()[1]), bool))

    def matrix(self, values: Array) -> Matrix:
        """With a value for each entry of the structure."""
        offsets, columns = self.structure()
        rows = scipy.sparse.csr_array((values, columns, offsets), shape=(len(self), len(self)))
        return io.from_scipy_sparse(rows.sorted_indices())

    def by_node(self, values: Array) -> dict[Node, Any]:
        return dict(zip(self.original, values.tolist()))

    def _neighbours(self) -> list[Any]:
        """For each node, its neighbours with their edges' data."""
        rows = self.original.pred if self._is_reversed else dict(self.original.adjacency())
        return [rows[node] for node in self.original]
