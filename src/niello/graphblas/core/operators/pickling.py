"""Pickles a built-in operator as its name, and a user's own as what it was made from, which needs no function."""

from __future__ import annotations

import copyreg
import operator
from typing import Any

from niello.graphblas.core.operators import registry
from niello.graphblas.core.operators.aggregators import AGGREGATORS
from niello.graphblas.core.operators.kinds import Operator, Semiring, Typed

_NAMESPACES: dict[str, registry.Namespace[Any]] = {
    namespace.kind.namespace: namespace
    for namespace in (
        *(registry.UNARY, registry.BINARY, registry.MONOIDS, registry.SEMIRINGS),
        *(registry.INDEX_UNARY, registry.SELECT, AGGREGATORS),
    )
}


def _named(namespace: str, name: str) -> Any:
    return _NAMESPACES[namespace].from_string(name)


def _reduce(op: Operator[Any]) -> Any:
    if op.made_by:
        return op.made_by
    return (
        (registry.semiring_from, (op.monoid, op.binaryop))
        if isinstance(op, Semiring)
        else (_named, (op.namespace, op.name))
    )


def _reduce_typed(op: Typed) -> Any:
    return operator.getitem, (op.parent, op.type)


def register() -> None:
    for namespace in _NAMESPACES.values():
        copyreg.pickle(namespace.kind, _reduce)
        copyreg.pickle(namespace.kind.typed_class, _reduce_typed)
