"""Primitives that take a square pattern as the edges of a graph, and that no semiring can spell at their cost."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from niello.errors import IndexRangeError
from niello.ir.dtypes import INT32, INT64, Array, DType, Number, highest
from niello.ir.node import Node, Type
from niello.ir.primitives.traversals import Traversal, bundle, coordinates, entries_of_rows, find, rows_of_entries

MOST_MOVE_SWEEPS = 256  # On a symmetric matrix each move raises the modularity, so this is for others.
LEAST_GAIN = 1e-10  # Of a vertex's strength. Less is rounding.


@dataclass(frozen=True)
class Link(Traversal):
    """(offsets, columns, most, and perhaps labels and a label to skip): the lowest vertex that each is joined to.

    A vertex is joined to its label, which may not be above it. Unless that is the one to skip, it is also joined to
    the first `most` columns of its row.
    """

    checks_indices = True

    def infer(self, *operands: Node) -> Type:
        return INT32, (operands[0].shape[0] - 1,)

    def reference(self, offsets: Array, columns: Array, most: Array, *given: Array) -> Array:
        rows, vertices = rows_of_entries(offsets), np.arange(len(offsets) - 1, dtype=INT32)
        labels, skipped = given or (vertices, -1)
        for vertex in np.flatnonzero((labels < 0) | (labels > vertices))[:1]:
            raise IndexRangeError.at("", int(labels[vertex]), int(vertex) + 1)
        is_used = (np.arange(len(rows)) - offsets[rows] < most) & (labels[rows] != skipped)
        ends, roots = np.stack([rows[is_used], columns[is_used]]), labels.copy()
        while True:
            while not np.array_equal(higher := roots[roots], roots):
                roots = higher
            low, high = np.sort(roots[ends], axis=0)
            if np.array_equal(low, high):
                return roots
            np.minimum.at(roots, high, low)


@dataclass(frozen=True)
class Closure(Traversal):
    """(offsets, columns, weights, a vector's values and presence, stride): for each vertex, the least of that vector
    plus the weights on a path from there, and whether it has any.

    No weight is negative or NaN. A start that is NaN, or an integer sum that is the highest of its type or more, counts
    for nothing. The stride only says how far ahead of the nearest vertex a kernel should work.
    """

    on_demand = (2, 3, 4)
    walks = 0

    def parts(self, *operands: Node) -> list[Type]:
        return [(operand.dtype, operand.shape) for operand in operands[3:5]]

    def reference(
        self, offsets: Array, columns: Array, weights: Array, start: Array, present: Array, _: Array
    ) -> Array:
        far = unreached(start.dtype)
        distance = np.where(present, start, start.dtype.type(far))
        frontier = np.flatnonzero((distance == distance) & (distance != far))
        while len(frontier):
            entries, origins = entries_of_rows(offsets, frontier)
            own, targets = distance[frontier][origins], columns[entries]
            offers = own + weights[entries]
            is_better = (offers >= own) & ~(distance[targets] <= offers)
            np.fmin.at(distance, targets[is_better], offers[is_better])
            frontier = np.unique(targets[is_better])
        return bundle(distance, (distance == distance) & (distance != far))


def unreached(dtype: DType) -> Number:
    return math.nan if dtype.kind == "f" else highest(dtype)


@dataclass(frozen=True)
class Triangles(Traversal):
    """(offsets, columns): how many i > j > k there are with entries at (i, j), (i, k) and (j, k)."""

    def infer(self, *operands: Node) -> Type:
        return INT64, (1,)

    def reference(self, offsets: Array, columns: Array) -> Array:
        rows = rows_of_entries(offsets)
        i, j = rows[columns < rows], columns[columns < rows]
        second, first = entries_of_rows(offsets, j)
        found = find(coordinates(i, j), coordinates(i[first], columns[second]))
        return np.array([np.count_nonzero((found >= 0) & (columns[second] < j[first]))], INT64)


@dataclass(frozen=True)
class LocalMoves(Traversal):
    """(offsets, columns, weights, strengths, scale, order): a group for each vertex, by Louvain's first phase.

    Each vertex starts alone. In `order`, each joins the group that has the most of its weight, less `scale` times its
    strength times the group's. It is looked at again only after a neighbour has moved to another group than its own.
    """

    checks_indices = True

    def infer(self, *operands: Node) -> Type:
        return INT32, operands[3].shape

    def reference(self, *operands: Array) -> Array:
        offsets, columns, weights, strengths, (scale,), order = (operand.tolist() for operand in operands)
        size = len(strengths)
        for vertex in (vertex for vertex in order if not 0 <= vertex < size):
            raise IndexRangeError.at("", vertex, size)
        groups, totals, waiting = list(range(size)), list(strengths), set(order)
        for _ in range(MOST_MOVE_SWEEPS):
            for vertex in filter(waiting.__contains__, order if waiting else ()):
                waiting.remove(vertex)
                entries, shares = range(offsets[vertex], offsets[vertex + 1]), defaultdict[int, float](float)
                for entry in entries:
                    shares[groups[columns[entry]]] += weights[entry] if columns[entry] != vertex else 0.0
                best = own = groups[vertex]
                strength, pull = strengths[vertex], strengths[vertex] * scale
                most = shares.get(own, 0.0) - pull * (totals[own] - strength) + LEAST_GAIN * strength
                for group, share in shares.items():
                    if group != own and (gain := share - pull * totals[group]) > most:
                        best, most = group, gain
                if best != own:
                    groups[vertex], totals[own], totals[best] = best, totals[own] - strength, totals[best] + strength
                    waiting.update(columns[entry] for entry in entries if groups[columns[entry]] != best)
        return np.array(groups, INT32)
