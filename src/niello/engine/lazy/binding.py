"""The plan of one segment for one combination of layouts, and how stores are bound to it."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from niello import settings
from niello.engine.lazy import checks, segment
from niello.engine.lazy.memory import HOST, Frozen, Memory
from niello.engine.lazy.segment import Computed, Field, NewMatrix, Role, Spare, Statement
from niello.engine.lazy.storage import MatrixStore, PatternStore, VectorStore, pool_of
from niello.engine.lazy.values import Form, Lazy, empty_form, scalar_form
from niello.errors import DeviceError
from niello.ir import dims
from niello.runtime import trace
from niello.runtime.devices import Device
from niello.runtime.executable import BoundStage, Executable
from niello.runtime.plan import Job, Plan

_MOST_REMEMBERED = 64


class SegmentPlan:
    """Its tensors that are single numbers live here, as cells that are set and read around each run."""

    def __init__(self, built: segment.Segment, plan: Plan, device: Device, memory: Memory) -> None:
        self.segment, self.compiled, self.memory = built, plan, memory
        if settings.checks():
            checks.check_plan(built, plan)
        self._executable = Executable(plan, device)
        self._calls: dict[tuple[int, ...], BoundStage] = {}
        self.roles = [built.roles.get(spec.name) for spec in plan.tensors]
        self._numbers = [
            np.zeros(1, spec.dtype) if role and role.field in (Field.SCALAR, Field.COUNT, Field.USED) else None
            for spec, role in zip(plan.tensors, self.roles)
        ]
        self._number_buffers: list[Any] = [None if x is None else memory.upload(x) for x in self._numbers]
        cells: list[tuple[Any, Any]] = [(x, y if y is None else y.data) for x, y in zip(self.roles, self._numbers)]
        given, taken = ({x: y for x, y in half if y} for half in (cells[: len(plan.inputs)], cells[len(plan.inputs) :]))
        self.scalars = [(home.number, cell) for (home, field), cell in given.items() if field is Field.SCALAR]
        self.counts = [(home.number, cell) for (home, field), cell in given.items() if field is Field.COUNT]
        self.slabs = [(x.number, given[x, Field.USED], taken[x, Field.USED]) for x in built.spares if x.is_listed]
        # Each held result's statement and home, and the cells that tell of its entries and of a scalar's value.
        self.results: list[tuple[int, Any, Any, Any]] = [
            (number, x, taken.get((x, Field.COUNT)) or taken.get((x, Field.USED)), taken.get((x, Field.SCALAR)))
            for number, x in built.homes.items()
        ]
        self.extended = built.extended
        is_simple = len(plan.stages) == 1 and NewMatrix not in map(type, built.homes.values())
        self.prepare = getattr(device, "prepare", None) if is_simple else None

    def call_for(self, inputs: Sequence[Lazy]) -> BoundStage:
        sizes = {name: size for k, x in enumerate(inputs) for name, size in segment.sizes_of(k, x).items()}
        if (key := tuple(sizes.values())) not in self._calls:
            remember(self._calls, key, self._executable.bind(sizes))
        return self._calls[key]

    @property
    def bound_sizes(self) -> list[Mapping[str, int]]:
        return [call.sizes for call in self._calls.values()]

    def buffers(self, inputs: Sequence[Lazy], spares: Sequence[VectorStore]) -> list[Any]:
        """One for each of the plan's tensors. Those of a new matrix are left for the plan to allocate."""

        def find(role: Role | None) -> Any:
            if role is None or not isinstance(home := role.home, Computed | Spare):
                return None
            store: Any = inputs[home.number].store if isinstance(home, Computed) else spares[home.number]
            found = getattr(store.pattern if role.field in (Field.OFFSETS, Field.COLUMNS) else store, role.field)
            return found.within(self.memory) if isinstance(found, Frozen) else found

        return [find(role) if own is None else own for role, own in zip(self.roles, self._number_buffers)]

    def run(
        self, call: BoundStage, buffers: list[Any], inputs: Sequence[Lazy], statements: Sequence[Statement]
    ) -> None:
        """The single numbers are all that passes between the host and another memory."""
        numbers = list(zip(self._numbers, self._number_buffers)) if self.memory is not HOST else []
        for array, buffer in numbers[: len(self.compiled.inputs)]:
            if array is not None:
                self.memory.write(buffer, array)
        sizes = call.run(buffers, given={number for number, buffer in enumerate(buffers) if buffer is not None})
        for array, buffer in numbers[len(self.compiled.inputs) :]:
            if array is not None:
                array[:] = self.memory.download(buffer)
        made = {
            role: Frozen(buffer, spec.shape_for(sizes)[0], self.memory)
            for role, spec, buffer in zip(self.roles, self.compiled.tensors, buffers)
            if role and isinstance(role.home, NewMatrix)
        }
        for number, home in self.segment.homes.items():
            if isinstance(home, NewMatrix):
                _settle_matrix(statements[number][0], home, inputs, made)


def _settle_matrix(result: Lazy, home: NewMatrix, inputs: Sequence[Lazy], made: dict[Role, Frozen]) -> None:
    if home.pattern_of:
        pattern = inputs[home.pattern_of.number].store.pattern
    else:
        pattern = PatternStore(made[Role(home, Field.OFFSETS)], made[Role(home, Field.COLUMNS)], home.is_long)
    result.count = pattern.columns.length
    if result.count:
        is_twin = result.operation is segment.BY_COLUMNS
        fullness = pattern.fullness(result.shape[not is_twin])
        result.store = MatrixStore(pattern, made[Role(home, Field.VALUES)])
        result.form = Form("columns" if is_twin else "rows", result.shape, result.dtype, home.is_uniform, fullness)


class Binding:
    """A plan for given sizes and matrices, with a prepared launch for each set of vector stores that it has met."""

    def __init__(self, plan: SegmentPlan, inputs: Sequence[Lazy], held: Container[Lazy]) -> None:
        self._plan, self._call = plan, plan.call_for(inputs)
        self._pools = [
            (pool_of(spare.dtype, dims.evaluate(spare.size, self._call.sizes), plan.memory), spare.is_listed)
            for spare in plan.segment.spares
        ]
        self._checks = settings.checks()
        self._passing = [x.number for x in plan.segment.spares if x not in plan.segment.homes.values()]
        self._vectors = [number for number, x in enumerate(inputs) if type(x.store) is VectorStore]
        self._spent = [k for k in self._vectors if not (inputs[k] in held or Computed(k) in plan.segment.overwritten)]
        self._launches: dict[tuple[int, ...], Callable[[list[bool]], None]] = {}

    def run(self, inputs: Sequence[Lazy], statements: Sequence[Statement]) -> None:
        """This is on the path of every step of an algorithm, which is why it avoids calls.

        An interrupt leaves the statements either all pending, with their operands as they were, or all done.
        """
        plan, spares, serials = self._plan, [], []
        for number in self._vectors:
            serials.append(inputs[number].store.serial)
        for pool, listed in self._pools:
            spares.append(store := pool.take(listed))
            serials.append(store.serial)
        for number, cell in plan.scalars:
            cell[0] = inputs[number].store
        for number, cell in plan.counts:
            cell[0] = inputs[number].count
        for number, cell, _ in plan.slabs:
            cell[0] = spares[number].used

        receipt: list[bool] = []
        has_run = False
        try:
            if trace.active or not plan.prepare:
                self._run_unprepared(inputs, statements, spares, receipt)
            else:
                if (launch := self._launches.get(key := tuple(serials))) is None:
                    launch = plan.prepare(Job(self._call.program, plan.buffers(inputs, spares)))
                    remember(self._launches, key, launch)
                launch(receipt)
            has_run = True
            self._settle(inputs, statements, spares)
        except BaseException:
            # A receipt does not tell of success, but a segment that overwrites has no kernel that can fail.
            if has_run or (receipt and plan.segment.overwritten):
                self._settle(inputs, statements, spares)
            raise
        for number in self._passing:
            spares[number].recycle()
        for number in self._spent:
            store, inputs[number].store = inputs[number].store, None
            store.recycle()
        if self._checks:
            checks.check_run(spares, [statements[number][0] for number in plan.segment.homes])

    def _settle(self, inputs: Sequence[Lazy], statements: Sequence[Statement], spares: Sequence[VectorStore]) -> None:
        """Hand the results what the kernels left. If it is interrupted, a second call does the rest."""
        for number, _, cell in self._plan.slabs:
            spares[number].used = cell[0]
        for number, home, counted, scalar in self._plan.results:
            if (result := statements[number][0]).form is not None:
                continue
            if type(home) is Spare:
                result.store = spares[home.number]
            elif type(home) is Computed and (base := inputs[home.number]).store:
                base.store.listed, base.store.used = home in self._plan.extended, counted[0] if counted else 0
                result.store, base.store = base.store, None
            result.count = count = counted[0] if counted else result.shape[0] if result.store else 0
            if not count:
                store, result.store, result.form = result.store, None, empty_form(result.shape, result.dtype)
                if store:
                    store.recycle()
            elif scalar:
                result.store, result.form = scalar[0], scalar_form(result.dtype)
            else:
                result.form = result.store.form_for(count)
        for result, _ in statements:
            result.operation, result.operands = None, ()

    def _run_unprepared(
        self, inputs: Sequence[Lazy], statements: Sequence[Statement], spares: list[VectorStore], receipt: list[bool]
    ) -> None:
        plan, buffers = self._plan, self._plan.buffers(inputs, spares)
        overwritten = [inputs[home.number] for home in plan.segment.overwritten]
        vectors = segment.frontiers(statements) if trace.active else {}
        # A pending vector is dense, and counts as full.
        frontiers = {key: vector.shape[0] if vector.operation else vector.count for key, vector in vectors.items()}
        with trace.expecting(frontiers), ctrl_c_put_off() if overwritten else contextlib.nullcontext():
            try:
                plan.run(self._call, buffers, inputs, statements)
            except BaseException as error:
                problem = f"a vector was lost, because {type(error).__name__} came while it was being updated in place"
                for base in () if isinstance(error, MemoryError) else overwritten:  # That comes before any kernel runs.
                    base.form = base.store = None  # A second run could add twice.
                    base.error = error if isinstance(error, DeviceError) else DeviceError(problem)
                raise
            receipt.append(True)


@contextlib.contextmanager
def ctrl_c_put_off() -> Iterator[list[Any]]:
    """For work that is more than one native call. It yields the signals so far. Only the main thread gets any."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield []
        return
    caught: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: caught.append(arguments))
    try:
        yield caught
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])


def remember(table: dict[Any, Any], key: Any, value: Any, most: int = _MOST_REMEMBERED) -> None:
    if len(table) >= most:
        table.clear()
    table[key] = value
