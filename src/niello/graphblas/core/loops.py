"""`repeat`, which records a step, and leaves the rounds to the engine."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from niello.engine import lazy
from niello.engine.lazy import loops
from niello.errors import ArgumentError
from niello.graphblas.core import arrays, journal
from niello.graphblas.core.operand import Operand, describe
from niello.graphblas.core.scalar import Scalar
from niello.graphblas.core.variables import Watch
from niello.graphblas.dtypes import BOOL, INT64
from niello.graphblas.exceptions import InvalidValue

_ENDLESS = 2**63 - 1
_RECORDED = "the step of repeat is recorded and not called for each round, so"
_ADVICE = "Keep what changes in Vectors and Scalars from outside the step, and update those with <<"


def repeat(step: Callable[[Scalar], Any], max_rounds: int | None = None) -> int:
    """Run `step` until it returns a collection without entries or a Scalar that is not true, and return how often.

    It gets the number of the round as a Scalar. It is called twice to record its statements, which then run as one
    native loop. So it may not look at a value, and must do the same in each call. With `max_rounds` it may return None.
    """
    if not callable(step):
        raise ArgumentError(f"the step of repeat must be a function, not {describe(step)}")
    if (most_rounds := _ENDLESS if max_rounds is None else arrays.integer(max_rounds, "max_rounds")) < 0:
        raise InvalidValue(f"max_rounds may not be negative, but is {max_rounds}")
    if lazy.current_recording():
        raise ArgumentError(f"{_RECORDED} it cannot call repeat itself; write the outer loop in Python")
    if not most_rounds:
        return 0
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(loops.discard, recording := lazy.Recording())
        containers = _record(step, recording)
        if recording.condition is None and max_rounds is None:
            raise ArgumentError("a step that returns nothing never ends, so it needs max_rounds")
        state = [container._lazy for container in containers]
        try:
            return loops.repeat(recording, state, min(most_rounds, _ENDLESS))
        finally:
            for container, value in zip(containers, state):
                container._lazy = value


def _record(step: Callable[[Scalar], Any], recording: lazy.Recording) -> list[Any]:
    """Returns the containers that are its state. The first call finds them, and in the second they are unknown."""
    watch, trial = Watch(step), lazy.Recording()
    lazy.flush()
    try:
        containers = _call(step, trial, [])
        between, written = watch.look(), _call(step, recording, containers)
        if name := watch.changed_since(between):
            raise ArgumentError(f"{_RECORDED} nothing may change from call to call, as `{name}` does. {_ADVICE}")
        if loops.is_kept(trial) or loops.is_kept(recording):
            raise ArgumentError(f"{_RECORDED} nothing that it computes can be kept from call to call. {_ADVICE}")
        if len(written) != len(containers) or not loops.agree(trial, recording, [x._lazy for x in containers]):
            raise ArgumentError(f"{_RECORDED} its statements and numbers may not change from call to call. {_ADVICE}")
    except BaseException:
        watch.rebind()
        raise
    finally:
        loops.discard(trial)
    return containers


def _call(step: Callable[[Scalar], Any], recording: lazy.Recording, containers: Sequence[Any]) -> list[Any]:
    """Returns the containers that it has written and that are still there, each as it was before."""
    try:
        with lazy.recording_into(recording):
            for container in containers:
                recording.state.append(recording.placeholder(container.shape, container.dtype.np_type))
                container._become(recording.state[-1])
            condition = _condition(step(Scalar._of(lazy.hold(recording.number), INT64)))
            written = journal.survivors(recording)
            loops.close(recording, [container._lazy for container in written], condition)
            shapes = [container.shape for container in written]
            if condition:
                lazy.release(condition)
    finally:
        journal.undo(recording)
    if shapes != [container.shape for container in written]:
        raise ArgumentError(f"{_RECORDED} it may not resize what was made outside it")
    return written


def _condition(returned: Any) -> lazy.Lazy | None:
    if returned is None:
        return None
    if not isinstance(returned, Operand):
        raise ArgumentError(
            f"{_RECORDED} it must return a Vector, a Matrix or a Scalar to go by, and not a {describe(returned)}, "
            "which could not change"
        )
    operand = returned._as_operand()
    operand = operand if operand.shape else operand.dup(BOOL)
    return lazy.hold(operand._lazy)
