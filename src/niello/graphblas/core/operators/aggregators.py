"""Aggregators: formulas over one or more reductions of the same entries."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from niello.errors import ArgumentError
from niello.graphblas.core.operators import formulas, registry
from niello.graphblas.core.operators.catalog import MONOIDS
from niello.graphblas.core.operators.kinds import EVERY_TYPE, Domain, Monoid, Operator, Typed, TypedMonoid, always
from niello.graphblas.dtypes import BOOL, FP32, FP64, INT64, DataType
from niello.ir import dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import functions
from niello.ir.composites.elementwise import cast, unary, where


class Groups(NamedTuple):
    """The sets of entries that each give one result: the rows of a matrix, or all of a collection."""

    total: Callable[[Monoid, Value], Value]  # Reduces something that is computed for each entry.
    at_entries: Callable[[Value], Value]  # Hands each entry something that is computed for its group.
    stored: Value  # The entries, before they were cast to the aggregator's type.
    indices: tuple[Value, ...]  # Of each entry, along the axes that its group runs along.


Aggregate = Callable[[Value, Groups], Value]

_PLUS, _TIMES, _MIN, _MAX = (MONOIDS[name] for name in ("plus", "times", "min", "max"))
_NUMBERS: Domain = {**EVERY_TYPE, BOOL: INT64}
_SUMS: Domain = {**always(INT64), FP32: FP64, FP64: FP64}
_FLOATS: Domain = {**always(FP64), FP32: FP32}


class _Reducing:
    """What typed and untyped aggregators share."""

    def __call__(self, x: Any, *, rowwise: bool = False, columnwise: bool = False) -> Any:
        """`agg.sum(v)` is `v.reduce(agg.sum)`. A Matrix gives a Scalar too, unless a direction is named."""
        if not hasattr(type(x), "_call") or not x.shape:
            raise ArgumentError(f"{self} takes a Vector or a Matrix, not {type(x).__name__}")
        if (rowwise and columnwise) or ((rowwise or columnwise) and x.ndim == 1):
            raise ArgumentError("only one of rowwise and columnwise may be set, and only for a Matrix")
        if x.ndim == 1:
            return x.reduce(self)
        return (x.reduce_rowwise if rowwise else x.reduce_columnwise if columnwise else x.reduce_scalar)(self)


class TypedAggregator(_Reducing, Typed):  # type: ignore[misc]
    parent: Aggregator

    def aggregate(self, groups: Groups) -> Value:
        return self.parent.aggregate(cast(groups.stored, self.type.np_type), groups)


class Aggregator(_Reducing, Operator[TypedAggregator]):  # type: ignore[misc]
    """Unless it is typed, it works in its `default` type if it has one. One that is only a `monoid` runs as that."""

    namespace, arity, typed_class = "agg", 1, TypedAggregator

    def __init__(
        self,
        name: str,
        aggregate: Aggregate,
        domain: Domain,
        default: DataType | None = None,
        monoid: Monoid | None = None,
    ) -> None:
        def without_reductions(x: Value) -> Value:
            """They keep their types, so this has the type of the result."""
            return aggregate(x, Groups(lambda _, values: values, lambda totals: totals, x, (cast(x, dtypes.INT64),)))

        super().__init__(name, without_reductions, domain)
        self.aggregate, self.default, self.monoid = aggregate, default, monoid
        self.gives_index = name.startswith("arg") or name.endswith("_index")
        self.is_positional = self.gives_index or name in ("first", "last")


class Composite(_Reducing):
    """An aggregator of a user's own. `finalize` takes the result of each of the `composite`, and a dict of options."""

    def __init__(self, name: str, *, composite: Sequence[Any], finalize: Callable[..., Any], types: Any = None) -> None:
        self.name, self._parts, self._finalize = name, tuple(composite), finalize

    def __repr__(self) -> str:
        return f"agg.{self.name}"

    def over(self, reduce: Callable[[Any], Any]) -> Any:
        return self._finalize(*(reduce(part).new() for part in self._parts), {})


def _count(x: Value, groups: Groups) -> Value:
    return groups.total(_PLUS, cast(formulas.one(x), dtypes.INT64))


def _size(x: Value, groups: Groups) -> Value:
    return cast(_count(x, groups), dtypes.FLOAT64)


def _scale_for(magnitude: Value) -> Value:
    """A power of two that brings it to where squares, and their sums, neither overflow nor underflow."""
    large, small = (magnitude.builder.constant([2.0**power]) for power in (600, -600))
    return where(magnitude > 2.0**400, small, where(magnitude < 2.0**-400, large, 1))


def _exact_parts(x: Value, stored: Value) -> tuple[Value, Value]:
    """`x` as the sum of two float64s, since one cannot hold every integer of 64 bits."""
    if stored.dtype.kind == "f" or stored.dtype.itemsize < 8:
        return cast(x, dtypes.FLOAT64), x.builder.constant(0.0)
    low = x.builder.map(scalar.REM, stored, 2 ** (64 - 53))
    return cast(stored - low, dtypes.FLOAT64), cast(low, dtypes.FLOAT64)


def _scaled_mean(high: Value, low: Value | float, groups: Groups) -> tuple[Value, Value]:
    """The mean of `high + low` times a scale, and that scale. The sum has twice the precision, as terms may cancel.

    Adding and subtracting a large enough number rounds each term to a grid on which sums are exact.
    """
    largest, size = groups.total(_MAX, abs(high + low)), _size(high, groups)
    scale = _scale_for(largest)
    high, low = (groups.at_entries(scale) * part for part in (high, low))
    offset = groups.at_entries(largest * scale * size * 4)
    coarse = where(functions.is_finite(offset), (high + offset) - offset, 0)
    return (groups.total(_PLUS, coarse) + groups.total(_PLUS, high - coarse + low)) / size, scale


def _mean(x: Value, groups: Groups) -> Value:
    mean, scale = _scaled_mean(*_exact_parts(x, groups.stored), groups)
    return cast(mean / scale, x.dtype)


def _dispersion(lost_degrees: int, is_root: bool) -> Aggregate:
    """From the distances to the rounded mean. Their own mean takes that rounding out."""

    def aggregate(x: Value, groups: Groups) -> Value:
        (high, low), size = _exact_parts(x, groups.stored), _size(x, groups)
        centre, scale = _scaled_mean(high, low, groups)
        distance = high * groups.at_entries(scale) - groups.at_entries(centre) + low * groups.at_entries(scale)
        distance -= groups.at_entries(groups.total(_PLUS, distance) / size)
        variance = groups.total(_PLUS, distance * distance) / (size - lost_degrees)
        return (unary(scalar.SQRT, variance) if is_root else variance / scale) / scale

    return aggregate


def _root_of_squares(is_mean: bool) -> Aggregate:
    def aggregate(x: Value, groups: Groups) -> Value:
        scale = _scale_for(groups.total(_MAX, abs(x)))
        scaled = x * groups.at_entries(scale)
        squares = groups.total(_PLUS, scaled * scaled)
        return unary(scalar.SQRT, squares / _size(x, groups) if is_mean else squares) / scale

    return aggregate


def _log_add_exp(base: float) -> Aggregate:
    def aggregate(x: Value, groups: Groups) -> Value:
        largest = groups.total(_MAX, x)
        peak = groups.at_entries(largest)
        ties = groups.total(_PLUS, cast(x.equals(peak), x.dtype))
        rest = groups.total(_PLUS, where(x.equals(peak), 0, unary(scalar.EXP, (x - peak) * math.log(base))))
        return largest + functions.log1p(rest + (ties - 1)) / math.log(base)

    return aggregate


def _geometric_mean(x: Value, groups: Groups) -> Value:
    """The root of the product is the more exact, but logarithms take over where a part of it could leave the range."""
    wide, size = cast(x, dtypes.FLOAT64), _size(x, groups)
    logarithm = unary(scalar.LOG, abs(wide))
    is_in_range = groups.total(_PLUS, abs(logarithm)) < 700
    signs = where(wide < 0, -1, formulas.one(wide))
    root = formulas.power(groups.total(_TIMES, where(groups.at_entries(is_in_range), wide, signs)), 1 / size)
    return cast(where(is_in_range, root, root * unary(scalar.EXP, groups.total(_PLUS, logarithm) / size)), x.dtype)


def _harmonic_mean(x: Value, groups: Groups) -> Value:
    scale = _scale_for(groups.total(_MIN, abs(x)))
    mean, own_scale = _scaled_mean(1 / (x * groups.at_entries(scale)), 0.0, groups)
    return own_scale / mean / scale


def _sum_of(term: Callable[[Value], Value]) -> Aggregate:
    return lambda x, groups: groups.total(_PLUS, term(x))


def _index_of(extreme: Monoid) -> Aggregate:
    """The lowest of several. A number wins over NaN."""

    def aggregate(x: Value, groups: Groups) -> Value:
        best = groups.at_entries(groups.total(extreme, x))
        return groups.total(_MIN, where(x.equals(best) | best.differs(best), groups.indices[0], 2**63 - 1))

    return aggregate


def _at_end(extreme: Monoid) -> Aggregate:
    """The entry with the lowest or the highest indices, in row-major order."""

    def aggregate(x: Value, groups: Groups) -> Value:
        is_chosen = x.builder.constant(np.ones((1,) * x.rank, bool))
        for index in groups.indices:
            end = groups.total(extreme, where(is_chosen, index, extreme[INT64].identity))
            is_chosen &= index.equals(groups.at_entries(end))
        return groups.total(_MAX, where(is_chosen, x, math.nan if x.dtype.kind == "f" else dtypes.lowest(x.dtype)))

    return aggregate


_TABLE: dict[str, tuple[Aggregate, Domain]] = {
    "count": (lambda x, groups: cast(_count(x, groups), x.dtype), _NUMBERS),
    "argmin": (_index_of(_MIN), EVERY_TYPE),
    "argmax": (_index_of(_MAX), EVERY_TYPE),
    "first_index": (lambda _, groups: groups.total(_MIN, groups.indices[0]), EVERY_TYPE),
    "last_index": (lambda _, groups: groups.total(_MAX, groups.indices[0]), EVERY_TYPE),
    "first": (_at_end(_MIN), EVERY_TYPE),
    "last": (_at_end(_MAX), EVERY_TYPE),
    "count_nonzero": (_sum_of(lambda x: cast(x.differs(0), x.dtype)), _SUMS),
    "count_zero": (_sum_of(lambda x: cast(x.equals(0), x.dtype)), _SUMS),
    "exists": (lambda x, groups: groups.total(MONOIDS["any"], formulas.one(x)), always(INT64)),
    "sum_of_squares": (_sum_of(lambda x: x * x), _SUMS),
    "sum_of_inverses": (_sum_of(lambda x: 1 / x), {dtype: FP64 for dtype in EVERY_TYPE if dtype is not BOOL}),
    "hypot": (_root_of_squares(is_mean=False), always(FP64)),
    "logaddexp": (_log_add_exp(math.e), always(FP64)),
    "logaddexp2": (_log_add_exp(2), always(FP64)),
    "L1norm": (_sum_of(abs), _SUMS),
    "Linfnorm": (lambda x, groups: groups.total(_MAX, abs(x)), _SUMS),
    "peak_to_peak": (lambda x, groups: groups.total(_MAX, x) - groups.total(_MIN, x), _NUMBERS),
    "mean": (_mean, _FLOATS),
    "varp": (_dispersion(0, is_root=False), always(FP64)),
    "vars": (_dispersion(1, is_root=False), always(FP64)),
    "stdp": (_dispersion(0, is_root=True), always(FP64)),
    "stds": (_dispersion(1, is_root=True), always(FP64)),
    "geometric_mean": (_geometric_mean, _FLOATS),
    "harmonic_mean": (_harmonic_mean, always(FP64)),
    "root_mean_square": (_root_of_squares(is_mean=True), always(FP64)),
}
_PLAIN = {"sum": "plus", "prod": "times", "all": "land", "any": "lor", "min": "min", "max": "max"}
_PLAIN |= {"any_value": "any", "bitwise_all": "band", "bitwise_any": "bor"}

_DEFAULTS = {"count": INT64, "sum_of_inverses": FP64}


def _plain(name: str, monoid: Monoid) -> Aggregator:
    return Aggregator(name, lambda x, groups: groups.total(monoid, x), monoid._domain, monoid=monoid)


_NAMED = {name: Aggregator(name, *parts, _DEFAULTS.get(name)) for name, parts in _TABLE.items()}
_NAMED |= {name: _plain(name, MONOIDS[monoid]) for name, monoid in _PLAIN.items()}
_NAMED |= {"L0norm": _NAMED["count_nonzero"], "L2norm": _NAMED["hypot"]}
AGGREGATORS = registry.Namespace(Aggregator, _NAMED, {"+": "sum", "*": "prod", "&": "all", "|": "any"})


def typed_reduction(op: Any, role: str, dtype: DataType) -> TypedAggregator | TypedMonoid:
    """A string that spells both a monoid and an aggregator, as "any" does, means the monoid."""
    if isinstance(op, str):
        op = registry.resolve(op, role, registry.MONOIDS, AGGREGATORS, registry.BINARY)
    if not isinstance(op, Aggregator | TypedAggregator):
        return registry.typed_monoid(op, role, dtype)
    typed = op[op.default or dtype] if isinstance(op, Aggregator) else op
    return typed.parent.monoid[typed.type] if typed.parent.monoid else typed
