"""The NetworkX back end, on the public GraphBLAS API. NetworkX imports it only when a call first asks for it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from niello.networkx import centrality, components, hops, triangles, weighted
from niello.networkx.graph import Conversion

__all__: list[str] = []


def _dispatched(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(G: Conversion, *args: Any, **kwargs: Any) -> Any:
        return function(G.read(), *args, **kwargs)

    return call


_FUNCTIONS = {
    name: _dispatched(getattr(module, name))
    for module in (centrality, components, hops, triangles, weighted)
    for name in module.__all__
}


def _can_run(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool | str:
    """True, or why not. What only a graph's weights show is declined later, by a NotImplementedError."""
    try:
        weight = inspect.signature(_FUNCTIONS[name]).bind(*args, **kwargs).arguments.get("weight")
    except TypeError as error:
        return str(error)
    if callable(weight):
        return "a weight must be the name of an attribute, not a function"
    if name == "betweenness_centrality" and weight is not None:
        return "betweenness takes no weights"
    return True


def _convert_from_nx(graph: Any, *_: Any, **__: Any) -> Conversion:
    return Conversion(graph)


def _convert_to_nx(result: Any, *, name: str | None = None) -> Any:
    return result.original if isinstance(result, Conversion) else result


# NetworkX takes any attribute that is named like one of its functions for that function, so this is not the module.
backend = SimpleNamespace(
    can_run=_can_run, convert_from_nx=_convert_from_nx, convert_to_nx=_convert_to_nx, **_FUNCTIONS
)
