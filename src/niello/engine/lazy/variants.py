"""The plan of one segment for one combination of forms, and how buffers are bound to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from niello.engine.lazy import segment
from niello.engine.lazy.segment import Outcome, Statement
from niello.engine.lazy.storage import MatrixStore, PatternStore, VectorStore, pool_of
from niello.engine.lazy.values import Layout, Lazy, form_of
from niello.errors import ShapeError
from niello.ir import dims
from niello.ir.dtypes import Array
from niello.ir.guards import GuardError
from niello.ir.sparse import MOST_ENTRIES
from niello.runtime import trace
from niello.runtime.devices import Device
from niello.runtime.executable import Call, Executable
from niello.runtime.plan import Job

_MOST_REMEMBERED = 64
_NUMBERS = ("scalar", "count", "used")  # The fields that are single numbers, which the variant has room for.


def vector_layout(count: int, size: int, has_listing: bool) -> Layout:
    """Past an eighth of the size, a pass over everything on all threads beats walking a list."""
    if count == size:
        return "full"
    return "list" if has_listing and count <= max(size >> 3, 64) else "bitmap"


class _Binding:
    """What follows from the operands' shapes, and a prepared launch for each set of stores that has been met."""

    def __init__(self, call: Call, spares: Sequence[segment.Spare]) -> None:
        self.call = call
        self.spares = [(x.dtype.char, dims.evaluate(x.size, call.sizes), x.slab is not None) for x in spares]
        self.launches: dict[tuple[int, ...], Callable[[], None]] = {}


class Variant:
    def __init__(
        self, statements: Sequence[Statement], inputs: Sequence[Lazy], holders: Mapping[Lazy, int], device: Device
    ) -> None:
        from niello.compiler.pipeline import compile_graph

        self._segment = built = segment.build(statements, inputs, holders)
        self._plan = plan = compile_graph(built.graph, device.target)
        self._executable = Executable(plan, device)
        self._bindings: dict[tuple[Any, ...], _Binding] = {}
        self._names = [spec.name.split(".") for spec in plan.inputs + plan.outputs]
        self._numbers = [
            np.zeros(1, spec.dtype) if field in _NUMBERS else None
            for spec, (_, field) in zip(plan.tensors, self._names)
        ]
        self._spare_of = {f"slab{x.slab}": k for k, x in enumerate(built.spares) if x.slab is not None}
        self._outcome_of = {f"result{outcome.statement}": outcome for outcome in built.outcomes}
        named = [(*name, None if x is None else memoryview(x)) for name, x in zip(self._names, self._numbers)]
        given, taken = named[: len(plan.inputs)], named[len(plan.inputs) :]
        self._scalars = [(int(owner[2:]), view) for owner, field, view in given if field == "scalar"]
        self._counts = [(int(owner[2:]), view) for owner, field, view in given if field == "count"]
        self._stale, self._used = (
            [(self._spare_of[owner], view) for owner, _, view in side if view and owner in self._spare_of]
            for side in (given, taken)
        )
        views = {(owner, field): view for owner, field, view in taken}
        self._outcomes = [
            (outcome, views.get((owner, "count")), views.get((owner, "scalar")))
            for owner, outcome in self._outcome_of.items()
        ]
        self._stored = [k for k, x in enumerate(inputs) if x.shape and x.count]
        self._matrices = [k for k in self._stored if len(inputs[k].shape) == 2]
        is_simple = len(plan.stages) == 1 and all(outcome.kind != "matrix" for outcome in built.outcomes)
        self._prepare = getattr(device, "prepare", None) if is_simple else None

    def run(self, inputs: Sequence[Lazy], statements: Sequence[Statement]) -> None:
        shapes = tuple([x.shape for x in inputs] + [inputs[k].count for k in self._matrices])
        binding = self._bindings.get(shapes) or self._bind(shapes, inputs)
        spares = [pool_of(code, size).take(listed) for code, size, listed in binding.spares]
        for number, view in self._scalars:
            view[0] = inputs[number].store
        for number, view in self._counts:
            view[0] = inputs[number].count
        for number, view in self._stale:
            view[0] = spares[number].used
        if self._prepare is None or trace.active:
            buffers = self._run_stages(binding.call, inputs, spares)
        else:
            buffers = []
            serials = tuple([inputs[k].store.serial for k in self._stored] + [x.serial for x in spares])
            launch = binding.launches.get(serials)
            if launch is None:
                job = Job(binding.call.program, self._buffers(inputs, spares))
                launch = _remember(binding.launches, serials, self._prepare(job))
            launch()
        for number, view in self._used:
            spares[number].used = view[0]
        for outcome, count, scalar in self._outcomes:
            result = statements[outcome.statement][0]
            if outcome.kind == "spare":
                store, spares[outcome.source] = spares[outcome.source], None
                _settle_vector(result, store, store.used if store.listed else count[0] if count else result.shape[0])
            elif outcome.kind == "in place":
                base = inputs[outcome.source]
                store, base.store = base.store, None
                store.listed = False
                _settle_vector(result, store, count[0] if count else result.shape[0])
            elif outcome.kind == "matrix":
                self._settle_matrix(result, outcome, inputs, buffers)
            elif count and count[0]:
                result.count, result.store, result.form = 1, scalar[0], form_of("scalar", 0, result.dtype)
            else:
                _settle_empty(result)
        for store in spares:
            if store is not None:
                pool_of(*store.pool).give(store)

    def _bind(self, shapes: tuple[Any, ...], inputs: Sequence[Lazy]) -> _Binding:
        sizes = {f"in{k}.{axis}": size for k, x in enumerate(inputs) for axis, size in enumerate(x.shape)}
        sizes |= {f"in{k}.entries": inputs[k].count for k in self._matrices}
        try:
            call = self._executable.bind(sizes)
        except GuardError as error:
            raise _refusal(error) from None
        return _remember(self._bindings, shapes, _Binding(call, self._segment.spares))  # type: ignore[no-any-return]

    def _run_stages(self, call: Call, inputs: Sequence[Lazy], spares: Sequence[VectorStore]) -> list[Any]:
        buffers = self._buffers(inputs, spares)
        try:
            call.run(buffers, given={number for number, buffer in enumerate(buffers) if buffer is not None})
        except GuardError as error:
            raise _refusal(error) from None
        return buffers

    def _buffers(self, inputs: Sequence[Lazy], spares: Sequence[VectorStore]) -> list[Array | None]:
        """Those of a new matrix are left for the plan to allocate."""

        def find(owner: str, field: str) -> Array | None:
            if owner.startswith("in"):
                store = inputs[int(owner[2:])].store
            elif owner.startswith("slab"):
                store = spares[self._spare_of[owner]] if owner in self._spare_of else None
            else:
                outcome = self._outcome_of[owner]
                sources = {"spare": spares, "in place": [x.store for x in inputs]}
                store = sources[outcome.kind][outcome.source or 0] if outcome.kind in sources else None
            return store and getattr(store.pattern if field in ("offsets", "columns") else store, field)

        buffers = [find(*name) if number is None else number for name, number in zip(self._names, self._numbers)]
        return buffers + [None] * len(self._plan.carried)

    def _settle_matrix(self, result: Lazy, outcome: Outcome, inputs: Sequence[Lazy], buffers: Sequence[Array]) -> None:
        own = {field: x for (owner, field), x in zip(self._names, buffers) if owner == f"result{outcome.statement}"}
        layout: Layout = "columns" if result.operation is segment.BY_COLUMNS else "rows"
        if outcome.source is None:
            pattern = PatternStore(own["offsets"], own["columns"])
        else:
            pattern = inputs[outcome.source].store.pattern
        if not len(pattern.columns):
            _settle_empty(result)
            return
        result.count, result.store = len(pattern.columns), MatrixStore(pattern, own["values"])
        result.form = form_of(layout, 2, result.dtype, outcome.is_uniform)


def _settle_vector(result: Lazy, store: VectorStore, count: int) -> None:
    if not count:
        pool_of(*store.pool).give(store)
        _settle_empty(result)
        return
    is_wanted_listed = result.operation is segment.RELIST
    layout = "list" if is_wanted_listed else vector_layout(count, result.shape[0], store.listed)
    store.listed = layout == "list"
    result.count, result.store, result.form = count, store, form_of(layout, 1, result.dtype)


def _settle_empty(result: Lazy) -> None:
    result.count, result.store, result.form = 0, None, form_of("empty", len(result.shape), result.dtype)


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(memory) >= _MOST_REMEMBERED:
        memory.clear()
    memory[key] = value
    return value


def _refusal(error: GuardError) -> ShapeError:
    """Front ends check shapes when they record, so the limit on entries is the only guard that can fail."""
    return ShapeError(f"a matrix may have at most {MOST_ENTRIES} entries, and this result has more ({error})")
