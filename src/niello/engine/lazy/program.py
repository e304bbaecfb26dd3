"""A recorded round with its values numbered, so that equal rounds are equal programs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from niello.engine.lazy.recording import Recording
from niello.engine.lazy.values import Lazy, Operation, Sure
from niello.ir.dtypes import DType
from niello.locks import cached_property

ROUND = 0  # The slot of the round's number. The state follows it, then the other inputs, and then the results.


class Slot(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    operation: Operation | None = None
    operands: tuple[int, ...] = ()


@dataclass(frozen=True)
class Program:
    slots: tuple[Slot, ...]
    first_result: int
    following: tuple[int, ...]
    condition: int | None
    required: tuple[int, ...]

    @property
    def state(self) -> range:
        return range(ROUND + 1, ROUND + 1 + len(self.following))

    @property
    def fixed(self) -> range:
        return range(self.state.stop, self.first_result)

    @cached_property
    def last_uses(self) -> dict[int, int]:
        """The last slot whose statement reads each. What outlasts the round is read past the end."""
        lasting = ROUND, *self.fixed, *self.following, *self.required, self.condition
        uses = {operand: number for number, slot in enumerate(self.slots) for operand in slot.operands}
        return uses | dict.fromkeys((slot for slot in lasting if slot is not None), len(self.slots))


def number(recording: Recording) -> tuple[Program, dict[int, Lazy]]:
    """Also returns the required scalars, less those that are sure to have a value whatever the state is."""
    inputs: Sequence[Lazy] = [recording.number, *recording.state, *recording.inputs]
    numbers = {x: k for k, x in enumerate([*inputs, *(statement.result for statement in recording.statements)])}
    slots = [Slot(value.shape, value.dtype) for value in inputs]
    sure = [Sure.ALL, *(Sure.NONE if x.shape or not x.count else Sure.ALL for x in inputs[1:])]
    for result, operation, operands in recording.statements:
        slots.append(slot := Slot(result.shape, result.dtype, operation, tuple(map(numbers.__getitem__, operands))))
        sure.append(
            operation.sure(*map(sure.__getitem__, slot.operands))
            if recording.required and operation.sure
            else Sure.NONE
        )
    required = {numbers[value]: value for value in recording.required if not sure[numbers[value]]}
    condition = numbers[recording.condition] if recording.condition else None
    following = tuple(map(numbers.__getitem__, recording.following))
    return Program(tuple(slots), len(inputs), following, condition, tuple(required)), required
