"""Primitives that visit each index of a vector once: all of them, or those of a listing given as the last two operands.

Sweeps over the same indices share one kernel. An operand that a sweep or a push overwrites is an input of the graph,
and the caller passes its buffer for the result too.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from niello.ir.dtypes import INT32, Array
from niello.ir.node import Node, Type
from niello.ir.primitives.traversals import Monoid, Traversal, bundle


@dataclass(frozen=True)
class Sweep(Traversal):
    arity: ClassVar[int]  # Without the listing.

    def listing(self, node: Node) -> tuple[Node, ...]:
        return node.inputs[self.arity :]


@dataclass(frozen=True)
class Total(Sweep):
    """(x): all that is visited, combined."""

    monoid: Monoid
    arity = 1
    on_demand = (0,)

    def infer(self, *operands: Node) -> Type:
        return self.monoid.dtype, (1,)

    def reference(self, x: Array, *listing: Array) -> Array:
        values = x[_visited(x, listing)]
        return self.monoid.reduce_groups(values, np.zeros(len(values), int), 1)


@dataclass(frozen=True)
class Overwrite(Sweep):
    """(base, new): `new` where it is visited, and `base` elsewhere."""

    arity = 2
    on_demand = (1,)
    overwrites = 1

    def infer(self, *operands: Node) -> Type:
        return operands[0].dtype, operands[0].shape

    def reference(self, base: Array, new: Array, *listing: Array) -> Array:
        result, visited = base.copy(), _visited(base, listing)
        result[visited] = new[visited]
        return result


@dataclass(frozen=True)
class Relist(Sweep):
    """(a slab, keep, values): the slab, holding just the values that are visited and kept.

    A slab is four tensors: values, a bitmap, and a listing of exactly the bits that are set. It is cleared by walking
    that listing, so using it again never costs its whole size. On the CPU, a count of the whole size clears any bitmap.

    If it `extends`, the slab is not cleared. Whatever it has must then be kept, where that is visited.
    """

    extends: bool = False
    arity = 6
    on_demand = (4, 5)
    overwrites = 3

    def parts(self, *operands: Node) -> list[Type]:
        return slab_types(operands)

    def reference(self, *operands: Array) -> Array:
        keep, values, *listing = operands[4:]
        visited = _visited(keep, tuple(listing))
        kept, (stored, present, listed, (used,)) = visited[keep[visited]], operands[:4]
        if self.extends:
            values, visited = np.where(np.isin(np.arange(len(keep)), kept), values, stored), kept[~present[kept]]
            kept = np.concatenate([listed[:used], visited])
        return refill(operands[:4], kept, values)


def slab_types(operands: tuple[Node, ...]) -> list[Type]:
    return [(operand.dtype, operand.shape) for operand in operands[:4]]


def refill(slab: tuple[Array, ...], indices: Array, values: Array) -> Array:
    stored, present, listed = (array.copy() for array in slab[:3])
    present[listed[: slab[3][0]]] = False
    stored[indices], present[indices], listed[: len(indices)] = values[indices], True, indices
    return bundle(stored, present, listed, np.array([len(indices)], INT32))


def _visited(vector: Array, listing: tuple[Array, ...]) -> Array:
    return listing[0][: listing[1][0]] if listing else np.arange(len(vector))
