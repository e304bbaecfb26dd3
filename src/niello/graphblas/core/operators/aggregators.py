"""Aggregators: formulas over one or more reductions of the same entries."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from niello.graphblas.core.operators import formulas
from niello.graphblas.core.operators.catalog import MONOIDS
from niello.graphblas.core.operators.kinds import EVERY_TYPE, Domain, Monoid, Operator, Typed, always
from niello.graphblas.dtypes import BOOL, FP32, FP64, INT64
from niello.ir import dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast, maximum, unary

Total = Callable[[Monoid, Value], Value]  # Reduces something that is computed for each entry.
Aggregate = Callable[[Value, Total], Value]

_PLUS, _TIMES, _MIN, _MAX = (MONOIDS[name] for name in ("plus", "times", "min", "max"))
_NUMBERS: Domain = {**EVERY_TYPE, BOOL: INT64}
_SUMS: Domain = {**always(INT64), FP32: FP64, FP64: FP64}
_FLOATS: Domain = {**always(FP64), FP32: FP32}


class TypedAggregator(Typed):
    pass


class Aggregator(Operator[TypedAggregator]):
    namespace, arity, typed_class = "agg", 1, TypedAggregator

    def __init__(self, name: str, aggregate: Aggregate, domain: Domain) -> None:
        # A reduction keeps its type, so leaving the reductions out gives the type of the result.
        super().__init__(name, lambda x: aggregate(x, lambda _, values: values), domain)
        self.aggregate = aggregate


def _count(x: Value, total: Total) -> Value:
    return total(_PLUS, cast(formulas.one(x), dtypes.INT64))


def _mean(x: Value, total: Total) -> Value:
    return total(_PLUS, x) / cast(_count(x, total), x.dtype)


def _variance(lost_degrees: int) -> Aggregate:
    def aggregate(x: Value, total: Total) -> Value:
        count, whole = cast(_count(x, total), x.dtype), total(_PLUS, x)
        return maximum(total(_PLUS, x * x) - whole * whole / count, 0) / (count - lost_degrees)

    return aggregate


def _root(aggregate: Aggregate) -> Aggregate:
    return lambda x, total: unary(scalar.SQRT, aggregate(x, total))


def _log_add_exp(base: float) -> Aggregate:
    scale = math.log(base)
    return lambda x, total: unary(scalar.LOG, total(_PLUS, unary(scalar.EXP, x * scale))) / scale


def _geometric_mean(x: Value, total: Total) -> Value:
    return formulas.power(total(_TIMES, x), 1 / cast(_count(x, total), x.dtype))


_TABLE: dict[str, tuple[Aggregate, Domain]] = {
    "count": (_count, always(INT64)),
    "count_nonzero": (lambda x, total: total(_PLUS, cast(x.differs(0), x.dtype)), _SUMS),
    "count_zero": (lambda x, total: total(_PLUS, cast(x.equals(0), x.dtype)), _SUMS),
    "exists": (lambda x, total: total(MONOIDS["any"], formulas.one(x)), always(INT64)),
    "sum_of_squares": (lambda x, total: total(_PLUS, x * x), _SUMS),
    "sum_of_inverses": (lambda x, total: total(_PLUS, 1 / x), always(FP64)),
    "hypot": (_root(lambda x, total: total(_PLUS, x * x)), always(FP64)),
    "logaddexp": (_log_add_exp(math.e), always(FP64)),
    "logaddexp2": (_log_add_exp(2), always(FP64)),
    "L1norm": (lambda x, total: total(_PLUS, abs(x)), _SUMS),
    "Linfnorm": (lambda x, total: total(_MAX, abs(x)), _SUMS),
    "peak_to_peak": (lambda x, total: total(_MAX, x) - total(_MIN, x), _NUMBERS),
    "mean": (_mean, _FLOATS),
    "varp": (_variance(0), always(FP64)),
    "vars": (_variance(1), always(FP64)),
    "stdp": (_root(_variance(0)), always(FP64)),
    "stds": (_root(_variance(1)), always(FP64)),
    "geometric_mean": (_geometric_mean, _FLOATS),
    "harmonic_mean": (lambda x, total: 1 / _mean(1 / x, total), always(FP64)),
    "root_mean_square": (_root(lambda x, total: _mean(x * x, total)), always(FP64)),
}
_PLAIN = {"sum": "plus", "prod": "times", "all": "land", "any": "lor", "min": "min", "max": "max"}
_PLAIN |= {"any_value": "any", "bitwise_all": "band", "bitwise_any": "bor"}

AGGREGATORS: dict[str, Any] = {name: Aggregator(name, *parts) for name, parts in _TABLE.items()}
AGGREGATORS |= {name: MONOIDS[monoid] for name, monoid in _PLAIN.items()}
AGGREGATORS |= {"L0norm": AGGREGATORS["count_nonzero"], "L2norm": AGGREGATORS["hypot"]}
