"""A device, with the plans that were made for it."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from niello.engine.lazy import segment
from niello.engine.lazy.binding import Binding, SegmentPlan, remember
from niello.engine.lazy.memory import memory_of
from niello.engine.lazy.segment import Statement
from niello.engine.lazy.storage import MatrixStore, most_entries
from niello.engine.lazy.values import Lazy
from niello.runtime import devices

_MOST_PLANS = 2048


class Place:
    def __init__(self, name: str, threads: int | None, forget: Callable[[], object]) -> None:
        self.device = devices.create(name, threads)
        self.memory = memory_of(self.device)
        self.bindings: dict[tuple[Any, ...], Binding] = {}
        self.loops: dict[tuple[Any, ...], Any] = {}
        self._plans: dict[tuple[Any, ...], SegmentPlan] = {}
        self._forget = forget
        if when_lost := getattr(self.device, "when_lost", None):
            when_lost(self._make_way)

    def _make_way(self, reason: str) -> None:
        """Later work opens the device again. What was only in its memory is gone."""
        self._forget()

    def plan_for(
        self, statements: Sequence[Statement], inputs: Sequence[Lazy], held: Container[Lazy], is_long: bool = False
    ) -> SegmentPlan:
        """It depends on layouts, types and which matrices share a pattern, but not on sizes.

        If it `is_long`, or an operand's pattern is, the patterns that it makes have int64 offsets.
        """
        numbers = {value: number for number, value in enumerate([*inputs, *(result for result, _ in statements)])}
        patterns = [operand.store.pattern for operand in inputs if type(operand.store) is MatrixStore]
        is_long = is_long or any(pattern.is_long for pattern in patterns)
        key = (
            *((result.operation, *map(numbers.__getitem__, operands)) for result, operands in statements),
            *((x.layout, len(x.shape), x.dtype, x.is_uniform, x.fullness) for value in inputs if (x := value.form)),
            tuple((patterns.index(pattern), pattern.is_long) for pattern in patterns),
            tuple(value in held for value in numbers),
            is_long,
        )
        if key not in self._plans:
            built = segment.build(statements, inputs, held, most_entries() if is_long else None)
            remember(self._plans, key, SegmentPlan(built, self.device, self.memory), _MOST_PLANS)
        return self._plans[key]
