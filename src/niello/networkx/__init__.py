"""The NetworkX back end, on the public GraphBLAS API. NetworkX imports it only when a call first asks for it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from niello.networkx import centrality, communities, components, distances, hops, routes, subgraphs, triangles, weighted
from niello.networkx.gains import RULES
from niello.networkx.graph import Conversion

__all__: list[str] = []


def _dispatched(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(G: Conversion, *args: Any, **kwargs: Any) -> Any:
        return function(G.read(), *args, **kwargs)

    return call


_FUNCTIONS = {
    name: _dispatched(getattr(module, name))
    for module in (centrality, communities, components, distances, hops, routes, subgraphs, triangles, weighted)
    for name in module.__all__
}
_PARAMETERS = {name: dict(inspect.signature(function).parameters) for name, function in _FUNCTIONS.items()}


def _can_run(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool | str:
    """True, or why not. It is asked before the quickest of calls, so the rest is declined by a NotImplementedError."""
    known = _PARAMETERS[name]
    return (len(args) <= len(known) and kwargs.keys() <= known.keys()) or "an argument is unknown"


def _should_run(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return name in RULES and RULES[name](**dict(zip(_PARAMETERS[name], args)), **kwargs)


def _convert_from_nx(graph: Any, *_: Any, **__: Any) -> Conversion:
    return Conversion(graph)


def _convert_to_nx(result: Any, *, name: str | None = None) -> Any:
    return result.original if isinstance(result, Conversion) else result


# NetworkX takes any attribute that is named like one of its functions for that function, so this is not the module.
backend = SimpleNamespace(
    can_run=_can_run,
    should_run=_should_run,
    convert_from_nx=_convert_from_nx,
    convert_to_nx=_convert_to_nx,
    **_FUNCTIONS,
)
