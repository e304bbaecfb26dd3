"""Runs a recorded round again and again: natively where it can, and else by queueing its statements for each round."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from niello.engine.lazy import access, hypersparse, native, queue
from niello.engine.lazy.program import Program, number
from niello.engine.lazy.recording import Recording
from niello.engine.lazy.values import Lazy, Operation, hold
from niello.ir.dtypes import INT64

_COPY = Operation("assign", lambda value: value, keeps_dense=True, sure=lambda entries: entries)


def close(recording: Recording, following: Sequence[Lazy], condition: Lazy | None) -> None:
    """Each part of the next state must be a result of its own, and the condition a result too."""
    results = {statement.result for statement in recording.statements}

    def copy(value: Lazy) -> Lazy:
        queue.release(result := recording.add(_COPY, (value,), value.shape, value.dtype))
        return result

    for value in following:
        recording.following.append(value if value in results and value not in recording.following else copy(value))
    recording.condition = condition if condition is None or condition in results else copy(condition)


def discard(recording: Recording) -> None:
    for value in recording.inputs:
        queue.release(value)
    recording.inputs.clear()


def is_kept(recording: Recording) -> bool:
    """Whether some object still holds a value that exists only in the recording."""
    return any(value.holders for value in recording.unknown if value is not recording.number)


def agree(first: Recording, second: Recording, state: Sequence[Lazy]) -> bool:
    """Whether they are the same, if the placeholders of the second stand for the `state` that the first has read."""
    meant = {second.number: first.number, **dict(zip(second.state, state))}
    meant |= {own.result: other.result for own, other in zip(second.statements, first.statements)}

    def outline(recording: Recording) -> tuple[list[object], list[Lazy]]:
        made = [
            (result.shape, result.dtype, operation, len(operands))
            for result, operation, operands in recording.statements
        ]
        read = [operand for statement in recording.statements for operand in statement.operands]
        ends = [*recording.following, *filter(None, [recording.condition])]
        return [made, len(ends)], read + ends

    (made, read), (made_again, read_again) = outline(first), outline(second)
    pairs = ((a, meant.get(b, b)) for a, b in zip(read, read_again))
    return made == made_again and all(a is b or _are_equal(a, b) for a, b in pairs)


def _are_equal(a: Lazy, b: Lazy) -> bool:
    if a.form is None or b.form is None or (a.shape, a.dtype, a.count) != (b.shape, b.dtype, b.count):
        return False
    if not a.count or not a.shape:
        return repr(a.store) == repr(b.store) if a.count else True
    return all(np.array_equal(x, y, equal_nan=True) for x, y in zip(*map(hypersparse.read_entries, (a, b))))


def repeat(recording: Recording, state: list[Lazy], most_rounds: int) -> int:
    """Returns the rounds. It takes over the holds on the `state`, and leaves the next values there, come what may."""
    for value in (*state, *recording.inputs):
        queue.wait(value)
    with hypersparse.compacted(recording, state) as (compact, own_state):
        (program, required), fixed = number(compact), list(compact.inputs)
        with queue.lock:
            place = queue.current_place()
        is_plain = not any(value.is_hypersparse for value in (*own_state, *fixed))
        try:
            if is_plain and native.can_run(program, place):
                return native.run(program, place, own_state, fixed, most_rounds)
            return _drive(program, own_state, fixed, most_rounds)
        except native.LackingError as lacking:
            raise compact.required[required[lacking.slot]]() from None


def _drive(program: Program, state: list[Lazy], fixed: Sequence[Lazy], most_rounds: int) -> int:
    looked_at = [slot for slot in (*program.required, program.condition) if slot is not None]
    for rounds in range(most_rounds):
        values = [access.scalar(rounds, INT64), *state, *fixed]
        for shape, dtype, operation, operands in program.slots[program.first_result :]:
            assert operation is not None
            values.append(queue.record(operation, tuple(values[slot] for slot in operands), shape, dtype))
        seen, spent = {slot: hold(values[slot]) for slot in looked_at}, [*state, *values[program.first_result :]]
        state[:] = [hold(values[slot]) for slot in program.following]
        for value in spent:
            queue.release(value)
        del values, spent
        try:
            queue.flush()
            for slot, value in seen.items():
                queue.wait(value)
                if not value.count and slot in program.required:
                    raise native.LackingError(slot)
            if program.condition is not None and not _holds(seen[program.condition]):
                return rounds + 1
        finally:
            for value in seen.values():
                queue.release(value)
    return most_rounds


def _holds(condition: Lazy) -> bool:
    return bool(condition.count and (condition.shape or condition.store))
