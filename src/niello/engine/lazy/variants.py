"""The plan of one segment for one combination of layouts, and how stores are bound to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from niello import settings
from niello.engine.lazy import checks, segment
from niello.engine.lazy.memory import HOST, Frozen, Memory
from niello.engine.lazy.segment import Outcome, Statement
from niello.engine.lazy.storage import MatrixStore, PatternStore, VectorStore, pool_of
from niello.engine.lazy.values import Form, Lazy, empty_form, scalar_form
from niello.errors import DeviceError, ShapeError
from niello.ir import dims
from niello.ir.guards import GuardError
from niello.ir.sparse import MOST_ENTRIES
from niello.runtime import trace
from niello.runtime.devices import Device
from niello.runtime.executable import Call, Executable
from niello.runtime.plan import Job

_MOST_REMEMBERED = 64

_Left = tuple[list[Any], Mapping[str, int]]  # A run's buffers and sizes.


class Variant:
    """Its tensors are named as `segment` says. Those that are single numbers live here, and are set for each run."""

    def __init__(self, built: segment.Segment, device: Device, memory: Memory) -> None:
        from niello.compiler.pipeline import compile_graph

        self.segment, self.memory = built, memory
        self.plan = plan = compile_graph(self.segment.graph, device.target)
        if settings.checks():
            checks.check_plan(built, plan)
        self._executable = Executable(plan, device)
        self._calls: dict[tuple[int, ...], Call] = {}
        self._spare_of = {f"slab{x.slab}": k for k, x in enumerate(self.segment.spares) if x.slab is not None}
        self._outcome_of = {f"result{outcome.statement}": outcome for outcome in self.segment.outcomes}
        self._names = [tuple(spec.name.split(".")) for spec in plan.inputs + plan.outputs]
        self._numbers = [
            np.zeros(1, spec.dtype) if field in ("scalar", "count", "used") else None
            for spec, (_, field) in zip(plan.tensors, self._names)
        ]
        self._number_buffers: list[Any] = [None if x is None else memory.upload(x) for x in self._numbers]
        cells = [(name, array.data) for name, array in zip(self._names, self._numbers) if array is not None]
        given_count = sum(array is not None for array in self._numbers[: len(plan.inputs)])
        given, taken = dict(cells[:given_count]), dict(cells[given_count:])
        self.scalars: list[tuple[int, Any]] = [(int(x[2:]), given[x, field]) for x, field in given if field == "scalar"]
        self.counts = [(int(x[2:]), given[x, field]) for x, field in given if field == "count"]
        self.slabs = [(number, given[x, "used"], taken[x, "used"]) for x, number in self._spare_of.items()]
        self.outcomes: list[tuple[Outcome, Any, Any]] = [
            (outcome, taken.get((x, "count")), taken.get((x, "scalar"))) for x, outcome in self._outcome_of.items()
        ]
        is_simple = len(plan.stages) == 1 and all(outcome.kind != "matrix" for outcome in self.segment.outcomes)
        self.prepare: Callable[[Job], Callable[[], None]] | None = (
            getattr(device, "prepare", None) if is_simple else None
        )

    def call_for(self, inputs: Sequence[Lazy]) -> Call:
        sizes = {f"in{k}.{axis}": size for k, x in enumerate(inputs) for axis, size in enumerate(x.shape)}
        sizes |= {f"in{k}.entries": x.count for k, x in enumerate(inputs) if len(x.shape) == 2}
        if (key := tuple(sizes.values())) not in self._calls:
            try:
                remember(self._calls, key, self._executable.bind(sizes))
            except GuardError as error:
                raise _refusal(error) from None
        return self._calls[key]

    def buffers(self, inputs: Sequence[Lazy], spares: Sequence[VectorStore]) -> list[Any]:
        """One for each of the plan's tensors. Those of a new matrix are left for the plan to allocate."""

        def store_of(owner: str) -> Any:
            if outcome := self._outcome_of.get(owner):
                if outcome.kind == "in place":
                    return inputs[outcome.source].store
                return spares[outcome.source] if outcome.kind == "spare" else None
            if owner.startswith("slab"):
                return spares[self._spare_of[owner]] if owner in self._spare_of else None
            return inputs[int(owner[2:])].store

        def find(owner: str, field: str) -> Any:
            store = store_of(owner)
            found = store and getattr(store.pattern if field in ("offsets", "columns") else store, field)
            return found.within(self.memory) if isinstance(found, Frozen) else found

        buffers = [find(*name) if own is None else own for name, own in zip(self._names, self._number_buffers)]
        return buffers + [None] * len(self.plan.carried)

    def run(self, call: Call, buffers: list[Any]) -> _Left:
        """The single numbers are all that passes between the host and another memory."""
        numbers = list(zip(self._numbers, self._number_buffers)) if self.memory is not HOST else []
        for array, buffer in numbers[: len(self.plan.inputs)]:
            if array is not None:
                self.memory.write(buffer, array)
        sizes = call.run(buffers, given={number for number, buffer in enumerate(buffers) if buffer is not None})
        for array, buffer in numbers[len(self.plan.inputs) :]:
            if array is not None:
                array[:] = self.memory.download(buffer)
        return buffers, sizes

    def settle_matrix(self, result: Lazy, outcome: Outcome, inputs: Sequence[Lazy], left: _Left) -> None:
        buffers, sizes = left
        own = {
            field: Frozen(buffer, spec.shape_for(sizes)[0], self.memory)
            for (owner, field), spec, buffer in zip(self._names, self.plan.tensors, buffers)
            if owner == f"result{outcome.statement}"
        }
        is_new = "offsets" in own
        pattern = PatternStore(own["offsets"], own["columns"]) if is_new else inputs[outcome.source].store.pattern
        result.count = pattern.columns.length
        if result.count:
            is_twin = result.operation is segment.BY_COLUMNS
            fullness = pattern.fullness(result.shape[not is_twin])
            result.form = Form(
                "columns" if is_twin else "rows", result.shape, result.dtype, outcome.is_uniform, fullness
            )
            result.store = MatrixStore(pattern, own["values"])


class Binding:
    """A variant for given sizes and matrices, with a prepared launch for each set of vector stores that it has met."""

    def __init__(self, variant: Variant, inputs: Sequence[Lazy]) -> None:
        self._variant, self._call = variant, variant.call_for(inputs)
        self._pools = [
            (pool_of(spare.dtype, dims.evaluate(spare.size, self._call.sizes), variant.memory), spare.slab is not None)
            for spare in variant.segment.spares
        ]
        self._checks = settings.checks()
        sources = {outcome.source for outcome in variant.segment.outcomes if outcome.kind == "spare"}
        self._passing = [number for number in range(len(self._pools)) if number not in sources]
        self._vectors = [number for number, x in enumerate(inputs) if type(x.store) is VectorStore]
        self._launches: dict[tuple[int, ...], Callable[[], None]] = {}

    def run(self, inputs: Sequence[Lazy], statements: Sequence[Statement]) -> None:
        """This is on the path of every step of an algorithm, which is why it avoids calls."""
        variant, spares, serials = self._variant, [], []
        for number in self._vectors:
            serials.append(inputs[number].store.serial)
        for pool, listed in self._pools:
            spares.append(store := pool.take(listed))
            serials.append(store.serial)
        for number, cell in variant.scalars:
            cell[0] = inputs[number].store
        for number, cell in variant.counts:
            cell[0] = inputs[number].count
        for number, cell, _ in variant.slabs:
            cell[0] = spares[number].used

        if (launch := self._launches.get(key := tuple(serials))) and not trace.active:
            launch()
        elif trace.active:
            with trace.expecting(segment.frontiers(statements)):
                left = self._run_unprepared(inputs, spares, key)
        else:
            left = self._run_unprepared(inputs, spares, key)

        for number, _, cell in variant.slabs:
            spares[number].used = cell[0]
        for number in self._passing:
            spares[number].recycle()
        for outcome, counted, scalar in variant.outcomes:
            result, kind = statements[outcome.statement][0], outcome.kind
            if kind == "spare" or kind == "in place":
                if kind == "spare":
                    store = spares[outcome.source]
                else:
                    base = inputs[outcome.source]
                    store, base.store = base.store, None
                    store.listed = False
                result.count = count = store.used if store.listed else counted[0] if counted else result.shape[0]
                if count:
                    result.store, result.form = store, store.form_for(count)
                    continue
                store.recycle()
            elif kind == "matrix":
                variant.settle_matrix(result, outcome, inputs, left)
            elif counted and counted[0]:
                result.count, result.store, result.form = 1, scalar[0], scalar_form(result.dtype)
            if result.form is None:
                result.count, result.form = 0, empty_form(result.shape, result.dtype)
        if self._checks:
            checks.check_run(spares, [statements[outcome.statement][0] for outcome, _, _ in variant.outcomes])

    def abandon(self, inputs: Sequence[Lazy], statements: Sequence[Statement], cause: BaseException) -> None:
        """After a run that may have begun. What it updates in place is lost, since a second run could add twice."""
        problem = f"a vector was lost, because {type(cause).__name__} came while it was being updated in place"
        for outcome in self._variant.segment.outcomes:
            result = statements[outcome.statement][0]
            result.form = result.store = None
            if outcome.kind == "in place":
                base = inputs[outcome.source]
                base.form = base.store = None
                base.error = cause if isinstance(cause, DeviceError) else DeviceError(problem)

    def _run_unprepared(self, inputs: Sequence[Lazy], spares: Sequence[VectorStore], key: tuple[int, ...]) -> _Left:
        buffers = self._variant.buffers(inputs, spares)
        try:
            left = self._variant.run(self._call, buffers)
        except GuardError as error:
            raise _refusal(error) from None
        if self._variant.prepare:
            remember(self._launches, key, self._variant.prepare(Job(self._call.program, buffers)))
        return left


def remember(table: dict[Any, Any], key: Any, value: Any, most: int = _MOST_REMEMBERED) -> None:
    if len(table) >= most:
        table.clear()
    table[key] = value


def _refusal(error: GuardError) -> ShapeError:
    """Front ends check shapes when they record, so the limit on entries is the only guard that can fail."""
    return ShapeError(f"a matrix may have at most {MOST_ENTRIES} entries, and this result has more ({error})")
