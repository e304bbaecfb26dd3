"""One copy of each large constant, however many plans have packed it."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from niello.engine.model.plans import Planner, Updates
from niello.ir.dtypes import Array, DType
from niello.runtime.devices.host import release
from niello.runtime.plan import Plan

_SMALLEST_BYTES = 4096
_COMPARED_AT_ONCE = 1 << 20

_constants: weakref.WeakValueDictionary[tuple[DType, tuple[int, ...], int], Array] = weakref.WeakValueDictionary()


class SharingPlanner(Planner):
    """Contents decide, so it also finds the weights that were folded or joined before they were packed."""

    def _tuned_plan(self, hints: Mapping[str, int], updates: Updates) -> Plan:
        return with_shared_constants(super()._tuned_plan(hints, updates))


def with_shared_constants(plan: Plan) -> Plan:
    return replace(plan, constants=tuple(map(shared, plan.constants)))


def shared(constant: Array) -> Array:
    """The first dense array with these contents that is still in use. Neither may ever change."""
    if constant.nbytes < _SMALLEST_BYTES:
        return constant
    ours = constant.reshape(-1).view(np.uint8)
    first = _constants.setdefault((constant.dtype, constant.shape, zlib.crc32(ours.data)), constant)
    theirs = first.reshape(-1).view(np.uint8)
    pieces = (slice(start, start + _COMPARED_AT_ONCE) for start in range(0, len(ours), _COMPARED_AT_ONCE))
    if first is constant or not all(np.array_equal(ours[x], theirs[x]) for x in pieces):
        return constant
    release(constant)
    return first
