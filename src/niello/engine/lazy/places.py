"""A device, with the plans that were made for it."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from niello import settings
from niello.engine.lazy import segment
from niello.engine.lazy.binding import Binding, SegmentPlan, remember
from niello.engine.lazy.direction import SwitchPoints
from niello.engine.lazy.memory import memory_of
from niello.engine.lazy.segment import Statement
from niello.engine.lazy.storage import MatrixStore, most_entries
from niello.engine.lazy.values import Lazy
from niello.ir.graph import Graph
from niello.runtime import devices
from niello.runtime.plan import Plan

if TYPE_CHECKING:
    from niello.compiler.search.perfdb import Entry

_MOST_PLANS = 2048
WIDEST_COST = 1000


SWITCH_POINTS = "switch_points"  # In the perf-db, it stands for both an entry's signature and its solver.


class Place:
    """`trial` are entries that count as if they were the perf-db's latest."""

    switch_points = SwitchPoints()

    def __init__(
        self, name: str, threads: int | None, forget: Callable[[], object], trial: Sequence[Entry] = ()
    ) -> None:
        self.device = devices.create(name, threads)
        self.memory = memory_of(self.device)
        self.bindings: dict[tuple[Any, ...], Binding] = {}
        self.loops: dict[tuple[Any, ...], Any] = {}
        self.plans: dict[tuple[Any, ...], SegmentPlan] = {}
        self._entries = [*self._stored_entries(), *trial]
        for entry in self._entries:
            if entry.solver == SWITCH_POINTS:
                self.switch_points = _parsed(entry.config) or self.switch_points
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
        if key not in self.plans:
            built = segment.build(statements, inputs, held, most_entries() if is_long else None)
            remember(
                self.plans, key, SegmentPlan(built, self._compile(built.graph), self.device, self.memory), _MOST_PLANS
            )
        return self.plans[key]

    def _stored_entries(self) -> list[Entry]:
        if self.device.target is None or not settings.perf_db_path().exists():
            return []
        from niello.compiler.search import lookup

        return lookup.stored_entries(self.device.target)

    def _compile(self, graph: Graph) -> Plan:
        from niello.compiler.pipeline import compile_graph

        plan = compile_graph(graph, target := self.device.target)
        if not self._entries or target is None:
            return plan
        from niello.compiler.search import lookup

        return replace(plan, tuned=lookup.tuned_kernels(plan, target, self._entries))


def as_config(costs: SwitchPoints) -> str:
    return ",".join(f"{name}={value:g}" for name, value in costs._asdict().items())


def _parsed(config: str) -> SwitchPoints | None:
    with contextlib.suppress(TypeError, ValueError):
        costs = SwitchPoints(**{name: float(value) for name, value in (item.split("=") for item in config.split(","))})
        if all(1 / WIDEST_COST <= cost <= WIDEST_COST for cost in costs):
            return costs
    warnings.warn(f"skipping an entry of the perf-db that is not valid: switch_points {config}", stacklevel=2)
    return None
