"""One copy of each large constant, however many plans have packed it."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from niello.engine.model.plans import Planner
from niello.ir.dtypes import Array, DType
from niello.runtime.plan import Plan

_SMALLEST_BYTES = 4096
_COMPARED_AT_ONCE = 1 << 20

_constants: weakref.WeakValueDictionary[tuple[DType, tuple[int, ...], int], Array] = weakref.WeakValueDictionary()


class SharingPlanner(Planner):
    """Contents decide, so it also finds the weights that were folded or joined before they were packed."""

    @classmethod
    def updating(cls, planner: Planner, updates: Mapping[str, str], earlier: Plan) -> Self:
        """Like `planner`, but its plans update these inputs, and share the weights of an `earlier` plan."""
        twin = object.__new__(cls)
        vars(twin).update(vars(planner), _updates=updates)
        for constant in earlier.constants:
            _shared(constant)
        return twin

    def plan(self, hints: Mapping[str, int]) -> Plan:
        plan = super().plan(hints)
        return replace(plan, constants=tuple(map(_shared, plan.constants)))


def _shared(constant: Array) -> Array:
    if constant.nbytes < _SMALLEST_BYTES:
        return constant
    ours = constant.reshape(-1).view(np.uint8)
    first = _constants.setdefault((constant.dtype, constant.shape, zlib.crc32(ours.data)), constant)
    theirs = first.reshape(-1).view(np.uint8)
    pieces = (slice(start, start + _COMPARED_AT_ONCE) for start in range(0, len(ours), _COMPARED_AT_ONCE))
    return first if first is constant or all(np.array_equal(ours[x], theirs[x]) for x in pieces) else constant
