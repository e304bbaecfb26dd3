"""An operator's arguments as a converter gets them. One that the converter does not read must have its default."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from niello.errors import UnsupportedError


class Options:
    """The arguments that a converter does not take by position, by their names in the schema."""

    def __init__(self, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self._values = values
        self._unread = {name: None for name, value in values.items() if not _is_default(value, defaults.get(name))}

    def __getitem__(self, name: str) -> Any:
        self.ignore(name)
        return self._values[name]

    def get(self, name: str, otherwise: Any) -> Any:
        return self[name] if name in self._values else otherwise

    def ignore(self, *names: str) -> None:
        """Say that these have no bearing on the values of the result."""
        for name in names:
            self._unread.pop(name, None)

    def require_all_read(self) -> None:
        for name in self._unread:
            raise UnsupportedError(f"its argument {name!r} is not supported")


def bind(
    converter: Callable[..., Any], schema: Any, given: Sequence[Any], named: Mapping[str, Any]
) -> tuple[list[Any], Options]:
    """What `converter` takes by position, defaults included, and the rest. Python's functions have no schema."""
    formals = schema.arguments if schema else []
    defaults = {formal.name: formal.default_value for formal in formals}
    names = [formal.name for formal in formals if not formal.kwarg_only]
    names += map(str, range(len(names), len(given)))
    values = {**defaults, **named, **dict(zip(names, given))}
    taken = names[: _positions(converter)]
    others = {name: value for name, value in values.items() if name not in taken}
    return [values[name] for name in taken], Options(others, defaults)


@functools.cache
def _positions(converter: Callable[..., Any]) -> int | None:
    """How many arguments it takes after the call, or None for any number."""
    parameters = inspect.signature(converter).parameters.values()
    return None if any(each.kind == each.VAR_POSITIONAL for each in parameters) else len(parameters) - 1


def _is_default(value: Any, default: Any) -> bool:
    return value is None or value == default or (value is False and default is None)
