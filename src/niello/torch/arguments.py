"""An operator's arguments as a converter gets them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def bind(
    converter: Callable[..., Any], schema: Any, given: Sequence[Any], named: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
    """What `converter` takes by position, the rest by name, and their defaults. Python's functions have no schema."""
    formals = schema.arguments if schema else []
    defaults = {formal.name: formal.default_value for formal in formals}
    names = [formal.name for formal in formals if not formal.kwarg_only]
    names += map(str, range(len(names), len(given)))
    values = {**defaults, **named, **dict(zip(names, given))}
    taken = names[: _positions(converter)]
    others = {name: value for name, value in values.items() if name not in taken}
    return [values[name] for name in taken], others, {name: defaults.get(name) for name in others}


@functools.cache
def _positions(converter: Callable[..., Any]) -> int | None:
    """How many arguments it takes after the call, or None for any number."""
    parameters = inspect.signature(converter).parameters.values()
    return None if any(each.kind == each.VAR_POSITIONAL for each in parameters) else len(parameters) - 1
