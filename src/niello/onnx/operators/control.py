"""Branches and loops.

A trial conversion of a body tells the shapes of its results. If those of two branches differ, or a loop carries more
than tensors, the plan holds only for the branch that is taken or the number of rounds that run, under a guard.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from niello.errors import FormatError, ShapeError, UnsupportedError
from niello.ir import dims, limits
from niello.ir.builder import Builder, Recording, Value
from niello.ir.composites import control, loops, shapes
from niello.ir.composites.control import Axis
from niello.ir.composites.elementwise import cast, where
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import BOOL, INT64, DType
from niello.onnx import sizes
from niello.onnx.onnx_call import Item, OnnxCall, Table, as_tensor, checked_axis

_MOST_UNROLLED_ROUNDS = 1024
_UNSTEADY = "a loop that carries a sequence, changes a rank, or stacks rows of changing shapes"

TABLE = Table()

Type = tuple[DType, Shape]


def _types(items: Sequence[Item], inner_sizes: Sequence[str] = ()) -> list[Type] | None:
    """None if one of them is a sequence, or has a size that only the inside of a region knows."""
    tensors = [item for item in items if isinstance(item, Value)]
    types = [(x.dtype, tuple(map(x.builder.resolve, x.shape))) for x in tensors]
    escapes = any(dims.free(extent).intersection(inner_sizes) for _, shape in types for extent in shape)
    return None if escapes or len(tensors) < len(items) else types


@TABLE.converts("If")
def if_(call: OnnxCall) -> Sequence[Item]:
    then, otherwise = call.get("then_branch"), call.get("else_branch")

    def result_types(name: str) -> list[Type] | None:
        try:
            with call.builder.recording(is_trial=True) as recording:
                return _types(call.run_subgraph(call.get(name), (), None), list(recording.measures))
        except ShapeError:
            return None  # These sizes may be meant for the other branch alone.

    def tensors_of(name: str) -> control.Branch:
        return lambda: list(map(as_tensor, call.run_subgraph(call.get(name), (), None)))

    if (taken := sizes.truth(call[0])) is None:
        if (types := result_types("then_branch")) is not None and types == result_types("else_branch"):
            if call.builder.is_on_trial:  # To convert the branches again would double the work at each level.
                return [control.placeholder(call.builder, *type_) for type_ in types]
            return control.if_else(call[0], tensors_of("then_branch"), tensors_of("else_branch"))
        taken = call.builder.decide(call.builder.measure(cast(shapes.reshape(call[0], ()), INT64)), "!=", 0)
    return call.run_subgraph(then if taken else otherwise, (), None)


@dataclass(frozen=True)
class _Round:
    """What a loop's body gives. Each of the `rows` is stacked with those of the other rounds."""

    again: Value
    state: Sequence[Item]
    rows: Sequence[Value]


@dataclass(frozen=True)
class _Trial:
    made: _Round
    operations: int
    recording: Recording


@dataclass(frozen=True)
class _Loop:
    """`step` takes the round's number and the state. It gives the final state, and then the stacks."""

    builder: Builder
    state: Sequence[Item]
    step: Callable[[Value, Sequence[Item]], _Round]

    def run(self, start: Value, limit: Value | None) -> list[Item]:
        varying: set[Axis] = set()
        first = trial = self._trial(varying)
        while changed := self._changed_axes(trial, varying):
            try:
                trial = self._trial(varying := varying | changed)
            except (ShapeError, UnsupportedError):
                changed = None  # The body needs to know those sizes.
                break
        row_types = _types(trial.made.rows, list(trial.recording.measures))
        count = None
        if limit is not None and sizes.truth(trial.made.again):
            count = sizes.as_count(limit if sizes.truth(start) else where(start, limit, 0))
        # A guard on a size that changes may hold in only some of the rounds.
        if changed is None or row_types is None or (varying and count is not None and trial.recording.guards):
            if count is None:
                raise UnsupportedError(f"{_UNSTEADY} may not stop on a condition")
            return self._unrolled(sizes.pinned(self.builder, count, 1), first.made, first.operations)
        state = list(map(as_tensor, self.state))
        if self.builder.is_on_trial:
            length = self._unknown_size() if count is None else count
            stacks = (control.placeholder(self.builder, dtype, (length, *shape)) for dtype, shape in row_types)
            return [*self._unknown_state(varying), *stacks]

        def step(index: Value, current: list[Value]) -> loops.Round:
            made = self.step(index, current)
            return loops.Round(list(map(as_tensor, made.state)), made.rows, made.again)

        loop = loops.Loop(self.builder, step, row_types, varying)
        return [*(loop.until(start, limit, state) if count is None else loop.times(count, state))]

    def _trial(self, varying: Collection[Axis]) -> _Trial:
        before = self.builder.operations
        with self.builder.recording(is_trial=True) as recording:
            made = self.step(control.placeholder(self.builder, INT64, ()), self._unknown_state(varying))
        return _Trial(made, self.builder.operations - before, recording)

    def _changed_axes(self, trial: _Trial, varying: set[Axis]) -> set[Axis] | None:
        """Those beyond `varying`. None if more than extents changes, or the state has a sequence."""
        before, after = _types(self.state), _types(trial.made.state)
        if before is None or after is None or [(x, len(y)) for x, y in before] != [(x, len(y)) for x, y in after]:
            return None
        axes = {(k, a): (x, after[k][1][a]) for k, (_, shape) in enumerate(before) for a, x in enumerate(shape)}
        return {axis for axis, extents in axes.items() if axis not in varying and not self._is_steady(*extents)}

    def _is_steady(self, old: Dim, new: Dim) -> bool:
        """Sizes that have nothing to do with each other are likely two names for one, unless a 1 is broadcast."""
        is_ordered = dims.at_most(old, new) or dims.at_most(new, old)
        if is_ordered or 1 in (old, new) or any(map(self.builder.is_measured_in_body, dims.free(old) | dims.free(new))):
            return old == new
        return self.builder.decide(old, "==", new)

    def _unknown_state(self, varying: Collection[Axis]) -> list[Item]:
        def unknown(k: int, x: Value) -> Value:
            shape = [self._unknown_size() if (k, axis) in varying else extent for axis, extent in enumerate(x.shape)]
            return control.placeholder(self.builder, x.dtype, tuple(shape))

        return [unknown(k, x) if isinstance(x, Value) else x for k, x in enumerate(self.state)]

    def _unknown_size(self) -> Dim:
        return self.builder.measure(control.placeholder(self.builder, INT64, ()))

    def _unrolled(self, count: int, trial: _Round, operations_each: int) -> list[Item]:
        if count > _MOST_UNROLLED_ROUNDS:
            raise UnsupportedError(f"{_UNSTEADY} may have {_MOST_UNROLLED_ROUNDS} rounds, not {count}")
        limits.check_operations(count * operations_each)
        state, rows = self.state, []
        for index in range(count):
            made = self.step(self.builder.constant(index, INT64), state)
            if not sizes.truth(made.again):
                raise UnsupportedError(f"{_UNSTEADY} may not stop on a condition")
            state = made.state
            rows.append(made.rows)
        if rows:
            return [*state, *(shapes.stack(column, 0) for column in zip(*rows))]
        empty = [(x.dtype, (0, *(extent if isinstance(extent, int) else 0 for extent in x.shape))) for x in trial.rows]
        return [*state, *(self._zeros(dtype, shape) for dtype, shape in empty)]

    def _zeros(self, dtype: DType, shape: Shape) -> Value:
        return self.builder.broadcast(self.builder.constant(0, dtype), shape)


def _run_body(call: OnnxCall, index: Value, inputs: Sequence[Item], least_outputs: int) -> list[Item]:
    body = call.get("body")
    if len(body.inputs) != len(inputs) or len(body.outputs) < least_outputs:
        raise FormatError(
            f"its body must have {len(inputs)} inputs and at least {least_outputs} outputs, "
            f"not {len(body.inputs)} and {len(body.outputs)}"
        )
    return call.run_subgraph(body, inputs, index)


@TABLE.converts("Loop")
def loop(call: OnnxCall) -> list[Item]:
    true, start = call.builder.constant(True), call.scalar(1)

    def step(index: Value, state: Sequence[Item]) -> _Round:
        again, *rest = _run_body(call, index, [index, true, *state], 1 + len(state))
        going_on = cast(shapes.reshape(as_tensor(again), ()), BOOL)
        return _Round(going_on, rest[: len(state)], list(map(as_tensor, rest[len(state) :])))

    initial = [call.item(position) for position in range(2, len(call.inputs))]
    return _Loop(call.builder, initial, step).run(true if start is None else start, call.scalar(0))


@TABLE.converts("Scan")
def scan(call: OnnxCall) -> list[Value]:
    if call.opset >= 9:
        return _scan(call, call.operands)
    # Opset 8 has a batch axis in front of everything.
    if call.optional(0) is not None:
        raise UnsupportedError("sequence_lens is not supported")
    batch = call.fixed(call.ranked(1, 1).shape[0])
    split = [shapes.unstack(call.ranked(position, 1), batch) for position in range(1, len(call.inputs))]
    return [shapes.stack(parts, 0) for parts in zip(*(_scan(call, operands) for operands in zip(*split)))]


def _scan(call: OnnxCall, operands: Sequence[Value]) -> list[Value]:
    builder, scanned = call.builder, call.get("num_scan_inputs")
    if not 1 <= scanned <= len(operands):
        raise FormatError(f"num_scan_inputs is {scanned}, but it has {len(operands)} inputs")
    carried, true = len(operands) - scanned, builder.constant(True)

    def each(name: str, values: Sequence[Item]) -> list[tuple[Value, int]]:
        given = call.get(name, [0] * len(values))
        if len(given) != len(values):
            raise FormatError(f"{name} must have {len(values)} entries, not {len(given)}")
        return list(zip(map(as_tensor, values), given))

    def directed(name: str, values: Sequence[Item]) -> list[Value]:
        return [shapes.reverse(x, [0]) if backward else x for x, backward in each(name, values)]

    leading = [shapes.move_axis(x, checked_axis(k, x.rank), 0) for x, k in each("scan_input_axes", operands[carried:])]
    inputs = directed("scan_input_directions" if call.opset >= 9 else "directions", leading)
    length: Dim = inputs[0].shape[0]
    for x in inputs:
        builder.require(x.shape[0], "==", length, f"the scanned inputs have {length} and {x.shape[0]} steps")

    def step(index: Value, state: Sequence[Item]) -> _Round:
        results = _run_body(call, index, [*state, *(loops.row_of(x, index) for x in inputs)], carried)
        return _Round(true, results[:carried], list(map(as_tensor, results[carried:])))

    results = _Loop(builder, operands[:carried], step).run(true, builder.sizes(length))
    stacks = each("scan_output_axes", directed("scan_output_directions", results[carried:]))
    return [*map(as_tensor, results[:carried]), *(shapes.move_axis(x, 0, checked_axis(k, x.rank)) for x, k in stacks)]
