"""Loops that count their rounds, and stack a row from each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from niello.ir import scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import control, shapes
from niello.ir.composites.control import Axis
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.ir.node import Type
from niello.ir.primitives import Gather, Scatter


class Round(NamedTuple):
    state: Sequence[Value]
    rows: Sequence[Value] = ()
    again: Value | None = None  # Only `Loop.until` looks at it.


@dataclass(frozen=True)
class Loop:
    """`step` takes the round's number and the state. Each way to run gives the final state, and then the stacks."""

    builder: Builder
    step: Callable[[Value, list[Value]], Round]
    row_types: Sequence[Type] = ()
    varying: Collection[Axis] = ()

    def times(self, count: Dim, state: Sequence[Value]) -> list[Value]:
        zero = self.builder.constant(0, INT64)
        if count == 1:
            final, rows, _ = self.step(zero, list(state))
            return [*final, *(shapes.stack([row], 0) for row in rows)]
        return self._fill(zero, None, self.builder.sizes(count), [*state, *self._stacks(count)])[2:]

    def until(self, start: Value, limit: Value | None, state: Sequence[Value]) -> list[Value]:
        """From `start`, for as long as each round says `again`, and for at most `limit` rounds."""
        builder, first_stack = self.builder, 1 + len(state)
        zero, true = builder.constant(0, INT64), builder.constant(True)
        if not self.row_types:
            return self._fill(zero, start, limit, state)[2:]

        def with_more_room(current: list[Value]) -> tuple[Value, list[Value]]:
            """The stacks double whenever they are full, so a row is copied once on average."""
            stacks = current[first_stack:]
            larger = [shapes.pad(x, [0] * x.rank, [x.shape[0] + 1] + [0] * (x.rank - 1)) for x in stacks]
            room = builder.sizes(larger[0].shape[0])
            bound = room if limit is None else builder.map(scalar.MIN, room, limit)
            index, again, *rest = self._fill(current[0], true, bound, [*current[1:first_stack], *larger])
            return _below(again, index, limit), [index, *rest]

        initial = [zero, *state, *self._stacks(0)]
        varying = [*((1 + k, axis) for k, axis in self.varying), *((k, 0) for k in range(first_stack, len(initial)))]
        final = control.while_loop(_below(start, zero, limit), initial, with_more_room, varying)
        count = builder.measure(final[0])
        return [*final[1:first_stack], *(shapes.narrow(stack, 0, 0, count) for stack in final[first_stack:])]

    def _fill(self, first: Value, start: Value | None, limit: Value | None, carried: Sequence[Value]) -> list[Value]:
        """`carried` are the state and the stacks. They come after the next round's number, and whether it is wanted."""
        true, first_stack = self.builder.constant(True), 2 + len(carried) - len(self.row_types)

        def advance(current: list[Value]) -> tuple[Value, list[Value]]:
            index, made = current[0], self.step(current[0], current[2:first_stack])
            stacks = [with_row(stack, index, row) for stack, row in zip(current[first_stack:], made.rows)]
            again = true if start is None or made.again is None else made.again
            kept = current[1] if start is None or not self.row_types else again
            following = index + 1
            return _below(again, following, limit), [following, kept, *made.state, *stacks]

        varying = [(2 + k, axis) for k, axis in self.varying]
        return control.while_loop(
            _below(true if start is None else start, first, limit), [first, true, *carried], advance, varying
        )

    def _stacks(self, count: Dim) -> list[Value]:
        builder = self.builder
        return [builder.broadcast(builder.constant(0, dtype), (count, *shape)) for dtype, shape in self.row_types]


def row_of(x: Value, index: Value) -> Value:
    """`x[index]`, which must exist."""
    if (known := index.known) is not None:
        return shapes.squeeze(shapes.narrow(x, 0, known.item(), 1), [0])
    return x.then(Gather("impossible"), *_row_index(x, index))


def with_row(x: Value, index: Value, row: Value) -> Value:
    row = x.builder.conform(row, x.shape[1:], f"a row of {list(row.shape)} does not fit a stack of {list(x.shape)}")
    return x.then(Scatter(), row, *_row_index(x, index))


def _row_index(x: Value, index: Value) -> list[Value]:
    builder, shape = x.builder, x.shape[1:]
    return [builder.broadcast(index, shape), *(builder.iota(shape, axis) for axis in range(len(shape)))]


def _below(condition: Value, index: Value, limit: Value | None) -> Value:
    return condition if limit is None else condition & (index < limit)
