"""Sorting."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64, Array
from niello.ir.node import Node, Primitive, Type


@dataclass(frozen=True)
class Sort(Primitive):
    """The int64 positions that put the last axis in ascending order.

    The operands are keys of one shape, and each breaks the ties of those before it. The remaining ties keep their
    order. NaN comes last, and the two zeros tie.
    """

    has_own_loops = is_sequential = True

    def infer(self, *operands: Node) -> Type:
        return INT64, operands[0].shape

    def reference(self, *keys: Array) -> Array:
        return np.asarray(np.lexsort(keys[::-1]), INT64)


@dataclass(frozen=True)
class PartialSort(Sort):
    """The first `count` of those positions."""

    count: Dim

    def infer(self, *operands: Node) -> Type:
        return INT64, (*operands[0].shape[:-1], self.count)

    def reference(self, *keys: Array) -> Array:
        return super().reference(*keys)[..., : dims.evaluate(self.count, {})]
