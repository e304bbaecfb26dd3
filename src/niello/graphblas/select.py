"""Tests of an entry, such as `select.tril` and `select.valuegt`."""

from typing import Any

from niello.errors import ArgumentError
from niello.graphblas.core.expressions import Expression
from niello.graphblas.core.operators.registry import SELECT

__all__ = ["column", "from_string", "index", "register_anonymous", "register_new", "row", "value"]

from_string = SELECT.from_string
register_anonymous = SELECT.register_anonymous
register_new = SELECT.register_new
__getattr__ = SELECT.finder(globals())
__dir__ = SELECT.names


def value(comparison: Any) -> Any:
    """`select.value(x > 5)` keeps the entries of `x` whose value passes."""
    x, relation, thunk = _parts(comparison)
    return x.select(f"value{relation}", thunk)


def row(comparison: Any) -> Any:
    """`select.row(A <= 5)` keeps the entries of `A` whose row passes."""
    return _by_position("row", *_parts(comparison))


def column(comparison: Any) -> Any:
    """`select.column(A <= 5)` keeps the entries of `A` whose column passes."""
    return _by_position("col", *_parts(comparison))


def index(comparison: Any) -> Any:
    """`select.index(v <= 5)` keeps the entries of `v` whose index passes."""
    return _by_position("index", *_parts(comparison))


def _parts(comparison: Any) -> tuple[Any, str, Any]:
    op = comparison.op if type(comparison) is Expression and not comparison._recipe.is_reversed else None
    if op is None or op.name not in ("eq", "ne", "lt", "le", "gt", "ge") or comparison._operands[1].shape:
        raise ArgumentError("expected a comparison with a scalar, as in select.value(x > 5)")
    x, thunk = comparison._operands[:2]
    return x, op.name, thunk


def _by_position(axis: str, x: Any, relation: str, thunk: Any) -> Any:
    if relation in ("lt", "ge"):
        relation, thunk = {"lt": "le", "ge": "gt"}[relation], x.kinds[0].from_value(1).apply("rminus", thunk)
    return x.select(axis + relation, thunk)
