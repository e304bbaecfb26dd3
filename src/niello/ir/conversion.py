"""What the front ends that convert another graph, one operator at a time, have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar, cast

from niello.errors import UnsupportedError
from niello.ir.builder import Builder

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=Callable[..., Any])


@dataclass(frozen=True)
class OperatorCall:
    """One use of an operator, as its converter sees it.

    It notes which attributes the converter reads, so that the others can be refused and none is ever overlooked.
    """

    builder: Builder
    attributes: Mapping[str, Any]
    defaults: Mapping[str, Any]
    _read: set[int | str] = field(default_factory=set, init=False)

    _refusal: ClassVar[str] = "the attribute {name!r} is not supported with the value {value!r:.60}"

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return self.attributes.get(name, self.defaults.get(name, default))

    def disregard(self, *arguments: int | str) -> None:
        """Accept arguments on which, by the operator's definition, this result does not depend."""
        self._read.update(arguments)

    def refuse_unread(self) -> None:
        for name, value in self.attributes.items():
            if name not in self._read and not self._asks_for_nothing(name, value):
                raise UnsupportedError(self._refusal.format(name=name, value=value))

    def _asks_for_nothing(self, name: str, value: Any) -> bool:
        return name in self.defaults and value == self.defaults[name]


class Converters(dict[str, C]):
    """Converters by the names of their operators."""

    def converts(self, *names: str) -> Callable[[F], F]:
        def register(converter: F) -> F:
            self.update(dict.fromkeys(names, cast(C, converter)))
            return converter

        return register
