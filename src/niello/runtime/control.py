"""Runs branches and loops for a device that cannot run them itself. The host reads one scalar to decide each turn."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from niello.ir.dtypes import Array
from niello.runtime import trace
from niello.runtime.plan import Control

Body = Callable[[list[Any]], object]  # Runs on a buffer for each of its tensors.


class DrivenControl:
    """A control at known sizes. A body is bound when it first runs."""

    def __init__(self, control: Control, download: Callable[[Any], Array], bind_body: Callable[[int], Body]) -> None:
        self._control, self._download, self._bound_body = control, download, functools.cache(bind_body)

    def run(self, buffers: list[Any]) -> None:
        """Put the buffers of its results among `buffers`."""
        steering, *arguments = (buffers[number] for number in self._control.operands)
        results = (self._loop if self._control.kind == "while" else self._switch)(steering, arguments)
        for result, number in self._control.results:
            buffers[number] = results[result]

    def _switch(self, index: Any, arguments: list[Any]) -> list[Any]:
        chosen, count = int(self._download(index)), len(self._control.bodies)
        return self._run_body(chosen if 0 <= chosen < count else count - 1, arguments)

    def _loop(self, condition: Any, arguments: list[Any]) -> list[Any]:
        with trace.merging_rounds():
            while self._download(condition):
                condition, *state = self._run_body(0, arguments)
                arguments[: len(state)] = state
        return arguments

    def _run_body(self, number: int, arguments: list[Any]) -> list[Any]:
        plan, first_output = self._control.bodies[number], len(arguments)
        buffers = arguments + [None] * (len(plan.outputs) + len(plan.carried))
        self._bound_body(number)(buffers)
        return buffers[first_output : first_output + len(plan.outputs)]
