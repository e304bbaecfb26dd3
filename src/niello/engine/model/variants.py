"""A graph's plans on one device, and the choice among them for the sizes at hand."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from niello import locks, settings
from niello.engine.model.plans import Planner, Updates
from niello.engine.model.sharing import with_shared_constants
from niello.errors import NoPlanError, ShapeError
from niello.ir.dtypes import Array
from niello.ir.guards import GuardError
from niello.ir.specs import bind_sizes
from niello.runtime.devices import Device
from niello.runtime.executable import BoundStage, Executable
from niello.runtime.plan import Plan, Tuned

if TYPE_CHECKING:
    from niello.compiler.search.tuner import TuningReport

_SEARCH_SECONDS = 60  # For each new bucket of sizes, when NIELLO_FIND asks for a search.
_MOST_PLANS = 16
_MOST_REMEMBERED_SHAPES = 1024

Shapes = tuple[tuple[int, ...], ...]
T = TypeVar("T")


class Variants:
    """`plan` assumes the common case. Sizes that break its guards get a plan of their own. Threads may share one."""

    def __init__(self, planner: Planner, device: Device) -> None:
        self._planner, self._device = planner, device
        self._updates: Updates = ()
        self._start(planner.first_plans())

    def _start(self, plans: Sequence[Plan]) -> None:
        self.plan = plans[0]
        self._unloaded = plans  # Until the first run, since they may be for a CPU that this one cannot run.
        self._executables: list[Executable] = []
        self._calls: dict[Shapes, BoundStage] = {}
        self._lock = locks.new()
        self._compiling = locks.new(is_awaited=False)  # Only callers that need a new plan wait for it.

    @property
    def plans(self) -> Sequence[Plan]:
        """All that have been needed so far."""
        with self._lock:
            return [executable.plan for executable in self._executables] or self._unloaded

    def twin(self, device: Device) -> Variants:
        """One that starts with the same plans, and goes its own way from there."""
        twin = copy.copy(self)
        twin._device = device
        twin._start(self.plans)
        return twin

    def updating(self, updates: Updates) -> Variants:
        """One whose plans update these inputs in place."""
        twin = copy.copy(self)
        twin._updates = updates
        twin._start([twin._another_plan({})])
        return twin

    def run(self, arrays: Sequence[Array]) -> dict[str, Array]:
        """The outputs for arrays of the inputs' types."""
        shapes = tuple([array.shape for array in arrays])
        if shapes not in self._calls and settings.searches():
            call = self.bind(shapes)
            if not call.executable.plan.is_tuned_for(call.sizes):
                self.tune(arrays, _SEARCH_SECONDS, only_new=True)
        return self.attempt(shapes, BoundStage.compute, arrays)

    def bind(self, shapes: Shapes) -> BoundStage:
        """The first stage of the plan that serves inputs of these shapes."""
        return self.attempt(shapes, lambda call: call)

    def attempt(self, shapes: Shapes, action: Callable[..., T], *arguments: object) -> T:
        """Call `action` with the first stage of each plan in turn, and the `arguments`, until one's guards hold.

        After the inputs' shapes come those of the buffers of the inputs that are updated.
        """
        if call := self._calls.get(shapes):
            try:
                return action(call, *arguments)
            except GuardError:
                pass  # A size that depends on the data needs another plan.
        return self._search(shapes, lambda call: action(call, *arguments))

    def tune(self, arrays: Sequence[Array], seconds: float, only_new: bool = False) -> TuningReport:
        """Search for faster kernels for these inputs. Other threads may go on running, and get each as it is found."""
        from niello.compiler.search.tuner import Tuner, TuningReport

        def after_running(call: BoundStage) -> BoundStage:
            call.compute(arrays)  # Only this shows which plan serves sizes that depend on the data.
            return call

        if self._device.target is None:
            return TuningReport()
        call = self._search(tuple(array.shape for array in arrays), after_running)
        return Tuner(call.executable.plan, self._device, call.sizes, arrays, self._adopt).run(seconds, only_new)

    def _adopt(self, tuned: Sequence[Tuned]) -> None:
        with self._lock:
            plans = [replace(x.plan, tuned=_latest(*x.plan.tuned, *tuned)) for x in self._executables]
            self.plan, self._executables = plans[0], [Executable(plan, self._device) for plan in plans]
            self._calls.clear()

    def _search(self, shapes: Shapes, action: Callable[[BoundStage], T]) -> T:
        """Try each plan, and then make new ones from the sizes that broke their guards."""
        sizes = hints = bind_sizes(self.plan.inputs, shapes)
        buffers = {name: shape for (name, _), shape in zip(self._updates, shapes[len(self.plan.inputs) :])}
        tried: list[Executable] = []
        used_hints: list[dict[str, int]] = []
        surest = hints
        while True:
            try:
                executable = self._untried(tried) or self._new(tried, hints, used_hints)
            except ShapeError:
                if surest == hints:
                    raise
                hints = surest
                continue
            if executable is None:
                break
            tried.append(executable)
            rooms = {append.room: buffers[append.input][append.axis] for append in executable.plan.appends}
            try:
                call = executable.bind(sizes | rooms)
                result = action(call)
            except GuardError as failure:
                hints = max({k: x for k, x in failure.sizes.items() if k not in rooms}, hints, key=len)
                surest = _up_to_broken_guard(executable.plan, hints)
                continue
            with self._lock:
                if len(self._calls) >= _MOST_REMEMBERED_SHAPES:
                    self._calls.clear()
                if executable in self._executables:  # Unless it was tuned or dropped meanwhile.
                    self._calls[shapes] = call
            return result
        raise NoPlanError(f"the model cannot run with the sizes {hints}")

    def _untried(self, tried: Sequence[Executable]) -> Executable | None:
        with self._lock:
            if not self._executables:
                self._executables, self._unloaded = [Executable(plan, self._device) for plan in self._unloaded], ()
            return next((executable for executable in self._executables if executable not in tried), None)

    def _new(self, tried: Sequence[Executable], hints: dict[str, int], used: list[dict[str, int]]) -> Executable | None:
        if hints in used or len(used) >= _MOST_PLANS:
            return None
        with self._compiling:
            if executable := self._untried(tried):  # Another thread has made it meanwhile.
                return executable
            used.append(hints)
            executable = Executable(self._another_plan(hints), self._device)
            with self._lock:
                if len(self._executables) >= _MOST_PLANS:
                    del self._executables[1]
                    self._calls.clear()
                self._executables.append(executable)
            return executable

    def _another_plan(self, hints: Mapping[str, int]) -> Plan:
        with_shared_constants(self.plan)  # So that these are the ones that are found.
        return with_shared_constants(self._planner.plan(hints, self._updates))


def _latest(*tuned: Tuned) -> tuple[Tuned, ...]:
    return tuple({x.key: x for x in tuned}.values())


def _up_to_broken_guard(plan: Plan, hints: dict[str, int]) -> dict[str, int]:
    """Measures are numbered as they are made, so past a decision that changes, a hint may be meant for another."""
    numbers = {name: int(name[1:]) for name in hints if re.fullmatch(r"#\d+", name)}
    broken = next((x for x in plan.guards if x.free <= hints.keys() and not x.holds(hints)), None)
    if broken is None:
        return hints
    last = max((numbers.get(name, -1) for name in broken.free), default=-1)
    return {name: size for name, size in hints.items() if numbers.get(name, -1) <= last}
