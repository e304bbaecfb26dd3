"""Checks on the plain arguments of a call. Each returns its argument in the form that the rest of the code uses."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from niello.errors import ArgumentError
from niello.ir import dtypes
from niello.ir.dtypes import DType, Number

_LARGEST_UNSIGNED_LONG = 2**32 - 1


def whole(name: str, value: Any, least: int = 0, most: int = _LARGEST_UNSIGNED_LONG) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise ArgumentError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def items(name: str, values: Any, length: int | None = None) -> tuple[Any, ...]:
    if not is_list(values):
        raise ArgumentError(f"{name} must be a list, not {values!r}")
    found = tuple(values)
    if length is not None and len(found) != length:
        raise ArgumentError(f"{name} must have {length} entries, but is {list(found)}")
    return found


def is_list(value: Any) -> bool:
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0
    )


def wholes(name: str, values: Any, length: int | None = None, least: int = 0) -> tuple[int, ...]:
    return tuple(whole(f"each of {name}", value, least) for value in items(name, values, length))


def axis(value: Any, rank: int) -> int:
    if (found := whole("axis", value)) >= rank:
        raise ArgumentError(f"there is no axis {found} at rank {rank}")
    return found


def axes(values: Any, rank: int, length: int | None = None) -> tuple[int, ...]:
    """None means every axis."""
    found = tuple(range(rank)) if values is None else tuple(axis(x, rank) for x in items("axes", values, length))
    if len(set(found)) < len(found):
        raise ArgumentError(f"the axes {list(found)} repeat")
    return found


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def finite(name: str, value: Any) -> float:
    if not math.isfinite(found := number(name, value, dtypes.FLOAT64)):
        raise ArgumentError(f"{name} must be finite, not {value!r}")
    return found


def number(name: str, value: Any, dtype: DType) -> Number:
    """The nearest value of `dtype`. For an integer type that saturates, and NaN is 0."""
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"{name} must be a number, not {value!r}")
    exact = int(value) if isinstance(value, numbers.Integral) else float(value)
    if dtype.kind == "f":
        is_too_large = isinstance(exact, int) and exact.bit_length() >= 1024
        return dtypes.exactly((math.inf if exact > 0 else -math.inf) if is_too_large else exact, dtype)
    return 0 if exact != exact else round(min(max(exact, dtypes.lowest(dtype)), dtypes.highest(dtype)))


def name(what: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ArgumentError(f"the name of {what} must be a string that is not empty, not {value!r}")
    return value
