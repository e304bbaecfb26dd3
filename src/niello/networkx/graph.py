"""A NetworkX graph as matrices.

NetworkX keeps a conversion through writes to an edge's data, to the graph under a view, and to the dicts that
`adjacency` hands out. So each call reads again what it depends on, and reuses matrices only if that is as it was.
"""

from __future__ import annotations

import functools
import itertools
import operator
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


class Reading:
    """What a call saw of a graph. It never changes, so what is made from it can be kept with it."""

    def __init__(self) -> None:
        self.memory: dict[object, Any] = {}


R = TypeVar("R", bound=Reading)


def remembered(method: Callable[Concatenate[R, P], T]) -> Callable[Concatenate[R, P], T]:
    @functools.wraps(method)
    def recall(reading: R, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (key := (method, args, *kwargs.items())) not in reading.memory:
            reading.memory[key] = method(reading, *args, **kwargs)
        found: T = reading.memory[key]
        return found

    return recall


class Conversion:
    """What NetworkX keeps in a graph's cache."""

    __networkx_backend__ = "niello"

    def __init__(self, original: Any, is_reversed: bool = False) -> None:
        self.original, self._is_reversed = original, is_reversed
        self._latest: Graph | None = None

    def __reduce__(self) -> tuple[type[Conversion], tuple[Any]]:
        # It is copied and pickled with the original.
        return Conversion, (self.original,)

    def read(self) -> Graph:
        graph = Graph(self.original, self._is_reversed)
        if self._latest is None or graph.adjacency != self._latest.adjacency:
            self._latest = graph
        return self._latest


class Graph(Reading):
    """The nodes and edges. Nodes are numbered in the original's order. Each matrix is made when it is first needed."""

    def __init__(self, original: Any, is_reversed: bool) -> None:
        super().__init__()
        self.original, self._is_reversed, self._nodes = original, is_reversed, list(original)
        rows = self._rows()
        self.adjacency = self._nodes, list(map(len, rows)), list(itertools.chain.from_iterable(rows))
        self._reverse = Conversion(original, not is_reversed)
        self._weights: dict[Hashable, Weights] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def __contains__(self, node: object) -> bool:
        return node in self.original

    def is_directed(self) -> bool:
        return bool(self.original.is_directed())

    def is_multigraph(self) -> bool:
        return bool(self.original.is_multigraph())

    def reverse(self) -> Graph:
        """With each edge turned round."""
        return self._reverse.read() if self.is_directed() else self

    def weights(self, name: Hashable) -> Weights:
        """As they are now."""
        if callable(name):
            raise UnsupportedError("a weight must be the name of an attribute, not a function")
        rows, counts = self._rows(), None
        if self.is_multigraph():
            rows = [parallel for neighbours in rows for parallel in neighbours.values()]
            counts = list(map(len, rows))
        values = [data.get(name, 1) for row in rows for data in row.values()]
        if name not in self._weights or not self._weights[name].are(values, counts):
            self._weights[name] = Weights(self, values, counts)
        return self._weights[name]

    @remembered
    def nodes(self) -> Array:
        return np.fromiter(self._nodes, object, len(self))

    @remembered
    def numbers(self) -> dict[Node, int]:
        return {node: number for number, node in enumerate(self._nodes)}

    @remembered
    def structure(self) -> tuple[Array, Array]:
        """The offsets and columns of CSR, with each node's neighbours in the original's order."""
        _, degrees, neighbours = self.adjacency
        return np.cumsum([0, *degrees]), np.fromiter(map(self.numbers().__getitem__, neighbours), np.int64)

    @remembered
    def pattern(self) -> Matrix:
        return self.matrix(np.ones(len(self.structure()[1]), bool))

    def matrix(self, values: Array) -> Matrix:
        """With a value for each entry of the structure."""
        offsets, columns = self.structure()
        rows = scipy.sparse.csr_array((values, columns, offsets), shape=(len(self), len(self)))
        return io.from_scipy_sparse(rows.sorted_indices())

    def groups(self, labels: Array) -> list[set[Node]]:
        """The nodes that share a label, from the lowest label."""
        order = np.argsort(labels, kind="stable")
        groups = np.split(self.nodes()[order], np.flatnonzero(np.diff(labels[order])) + 1)
        return list(map(set, groups)) if len(self) else []

    def by_node(self, values: Array) -> dict[Node, Any]:
        return dict(zip(self._nodes, values.tolist()))

    def _rows(self) -> list[Any]:
        """For each node, its neighbours with their edges' data, from the dicts that NetworkX's own algorithms read."""
        rows = self.original._pred if self._is_reversed else self.original._adj
        return list(map(rows.__getitem__, self._nodes))


class Weights(Reading):
    """One attribute of every edge. In a multigraph, `counts` says how many edges each entry of the structure has."""

    def __init__(self, graph: Graph, values: list[Any], counts: list[int] | None) -> None:
        super().__init__()
        self.graph, self._values, self._counts = graph, values, counts

    def are(self, values: list[Any], counts: list[int] | None) -> bool:
        # By identity, since 1 equals 1.0 but gives lengths of another type.
        return counts == self._counts and all(map(operator.is_, values, self._values))

    @remembered
    def sums(self) -> Matrix:
        """As float64, with parallel edges added."""
        return self.graph.matrix(self.array(sum).astype(np.float64))

    def array(self, combine: Callable[[Iterable[Any]], Any]) -> Array:
        """For each entry of the structure, as int64 if all are whole and else as float64. Parallel edges `combine`."""
        values, kinds = self._values, set(map(type, self._values))
        if others := [kind for kind in kinds if not issubclass(kind, _WHOLE + _REAL)]:
            raise UnsupportedError(f"weights must be integers or floats, not {others[0].__name__}")
        are_whole = all(issubclass(kind, _WHOLE) for kind in kinds)
        try:
            array = np.array(values, np.int64 if are_whole else np.float64)
            if not np.isfinite(array).all():
                raise UnsupportedError("weights must be finite")
            if self._counts is None:
                return array
            numbers = iter(array.tolist())  # NumPy's narrow integers would wrap round in a sum.
            return np.array([combine(itertools.islice(numbers, count)) for count in self._counts], array.dtype)
        except OverflowError:
            raise UnsupportedError("whole weights must fit 64 bits") from None
