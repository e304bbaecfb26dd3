"""Operators of every kind under one name. Where kinds share a name, a binary operator wins over a monoid."""

from typing import Any

from niello.errors import ArgumentError
from niello.graphblas.core.operators import registry
from niello.graphblas.core.operators.aggregators import AGGREGATORS

__all__ = ["from_string"]

_NAMESPACES = registry.UNARY, registry.BINARY, registry.MONOIDS, registry.SEMIRINGS, registry.INDEX_UNARY, AGGREGATORS


def from_string(string: str) -> Any:
    return registry.resolve(string, "the string", *_NAMESPACES)


def __getattr__(name: str) -> Any:
    try:
        return from_string(name)
    except ArgumentError:
        raise AttributeError(f"there is no operator op.{name}") from None
