"""Tunes a plan for one set of inputs: shares out the time, and lets in only the winners that also win in the model."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from niello.compiler import backends
from niello.compiler.kernels import Choice
from niello.compiler.search.perfdb import PerfDb
from niello.compiler.search.problems import Problem, observe
from niello.compiler.search.trials import Trials
from niello.compiler.search.verdicts import has_won
from niello.errors import PerfDbError
from niello.ir.dtypes import Array
from niello.ir.printing import format_table
from niello.runtime import progress
from niello.runtime.devices import Device
from niello.runtime.executable import Executable
from niello.runtime.kernel import Kernel
from niello.runtime.plan import Job, Plan, Tuned

_SMALLEST_SHARE = 0.005  # Of the model's time. A kernel that takes less is not searched.
_BEYOND_DOUBT = 0.9  # As a ratio of times.
_ROUNDS_TO_ESTIMATE, _ROUNDS_TO_COMPARE = 3, 8  # At the least.
_MOST_ROUNDS, _RACE_SECONDS = 24, 0.5
_MOST_ROUNDS_TO_DECIDE, _SHARE_TO_DECIDE = 100, 0.25  # The share is of a kernel's time for its search.


@dataclass(frozen=True)
class TunedKernel:
    """One signature. The times are those of all its launches in one run of the model."""

    ops: tuple[str, ...]
    launches: int
    candidates: int  # How many were timed.
    solver: str
    config: str
    seconds_before: float
    seconds_after: float


@dataclass(frozen=True)
class TuningReport:
    """Prints as a table with a row for each signature, the costliest first."""

    kernels: tuple[TunedKernel, ...] = ()

    @property
    def seconds_before(self) -> float:
        return sum(kernel.seconds_before for kernel in self.kernels)

    @property
    def seconds_after(self) -> float:
        return sum(kernel.seconds_after for kernel in self.kernels)

    def __str__(self) -> str:
        rows = [["ms before", "ms after", "launches", "tried", "solver", "config", "first operation"]]
        for x in self.kernels:
            times = f"{x.seconds_before * 1e3:.3f}", f"{x.seconds_after * 1e3:.3f}"
            rows.append(
                [*times, str(x.launches), str(x.candidates), x.solver, x.config, ascii(x.ops[0])[1:-1] if x.ops else ""]
            )
        before, after = self.seconds_before * 1e3, self.seconds_after * 1e3
        gain = before / after if after else 1
        return f"{format_table(rows)}\nbefore {before:.3f} ms, after {after:.3f} ms ({gain:.2f}x)"

    __repr__ = __str__


class Tuner:
    """`adopt` is given the tuned kernels each time that they grow, so an interrupted search loses nothing."""

    def __init__(
        self,
        plan: Plan,
        device: Device,
        sizes: Mapping[str, int],
        arrays: Sequence[Array],
        adopt: Callable[[tuple[Tuned, ...]], None],
    ) -> None:
        assert device.target is not None
        self._plan, self._device, self._target = plan, device, device.target
        self._sizes, self._arrays, self._adopt = sizes, arrays, adopt

    def run(self, seconds: float, only_new: bool = False) -> TuningReport:
        """With `only_new`, every signature ends up with an entry, and those that had one are left alone."""
        started, original = time.monotonic(), self._plan
        problems = observe(original, self._sizes, self._arrays)
        known = {x.key for x in original.tuned} if only_new else set()
        if all(problem.key in known for problem in problems):
            return TuningReport()
        first_kernels = {problem: problem.kernel for problem in problems}
        if not only_new:
            self._drop_poor_entries(problems, started + seconds)
        (costs,) = self._race([self._plan], problems)
        problems.sort(key=costs.__getitem__, reverse=True)
        least = _SMALLEST_SHARE * sum(costs.values())
        waiting = [x for x in problems if x.key not in known and costs[x] >= least]
        timed = dict.fromkeys(problems, 0)
        with progress.reporting("Tuning") as report:
            while waiting and (left := started + seconds - time.monotonic()) > 0:
                report(len(problems) - len(waiting), len(problems))
                share = costs[waiting[0]] / (sum(map(costs.__getitem__, waiting)) or 1)
                problem = waiting.pop(0)
                timed[problem] = self._search(problem, time.monotonic() + left * share)
                known.add(problem.key)
        for problem in problems:
            if only_new and problem.key not in known:
                self._keep_incumbent(problem)
        changed = [problem for problem in problems if problem.kernel is not first_kernels[problem]]
        return self._report(original, costs, timed, changed)

    def _drop_poor_entries(self, problems: Sequence[Problem], deadline: float) -> None:
        """A default that is far faster than what was stored goes in first, as the time may not reach every kernel."""
        stored = {x.key for x in self._plan.tuned}
        for problem in problems:
            if problem.key in stored and time.monotonic() < deadline:
                trials = self._trials(problem)
                if trials.try_defaults() < _BEYOND_DOUBT:
                    self._keep(problem, *trials.best)

    def _report(
        self, original: Plan, costs: Mapping[Problem, float], timed: Mapping[Problem, int], changed: Sequence[Problem]
    ) -> TuningReport:
        """A kernel that did not change has one time, since a second could differ only by noise."""
        old, new = self._race([original, self._plan], changed) if changed else ({}, {})
        rows = []
        for x, count in timed.items():
            times = old.get(x, costs[x]), new.get(x, costs[x])
            rows.append(TunedKernel(x.ops, len(x.launches), count, x.kernel.solver, x.kernel.config, *times))
        return TuningReport(tuple(rows))

    def _trials(self, problem: Problem) -> Trials:
        weight_bytes = sum(constant.nbytes for constant in self._plan.constants)
        return Trials(problem, self._target, getattr(self._device, "threads", None), weight_bytes)

    def _search(self, problem: Problem, deadline: float) -> int:
        """Returns how many candidates were timed."""
        trials = self._trials(problem)
        seconds_to_decide = (deadline - time.monotonic()) * _SHARE_TO_DECIDE
        trials.climb(deadline - seconds_to_decide)
        choice, kernel = trials.best
        challenger = self._plan_with(Tuned(problem.key[1], kernel))
        if kernel is not problem.kernel and self._wins_in_the_model(challenger, problem, seconds_to_decide):
            self._keep(problem, choice, kernel)
        else:
            self._keep_incumbent(problem)
        return trials.timed

    def _wins_in_the_model(self, challenger: Plan, problem: Problem, seconds: float) -> bool:
        """It decides which cache its results are left in, so the next launch counts too."""
        watched = {number + later for number in problem.launches for later in (0, 1)}
        rounds = self._rounds([self._plan, challenger], _MOST_ROUNDS_TO_DECIDE, max(seconds, _RACE_SECONDS))
        own = statistics.median(_total(old, problem.launches) for old, _ in rounds)
        return has_won([_total(old, watched) - _total(new, watched) for old, new in rounds], own)

    def _keep_incumbent(self, problem: Problem) -> None:
        """A default is stored as such, so that it follows the heuristic when that improves."""
        if not any(x.key == problem.key for x in self._plan.tuned):
            solver = backends.serving(self._target).solver(problem.kernel.solver)
            choice = Choice(problem.signature, solver, solver.default_config(problem.signature, self._target))
            self._keep(problem, choice, problem.kernel)

    def _keep(self, problem: Problem, choice: Choice, kernel: Kernel) -> None:
        self._plan, problem.kernel = self._plan_with(Tuned(problem.key[1], kernel)), kernel
        try:
            PerfDb(target=self._target).store(*choice, problem.sizes)
        except PerfDbError as error:
            warnings.warn(f"what tuning finds will last only as long as this model: {error}", stacklevel=2)
        self._adopt(self._plan.tuned)

    def _plan_with(self, tuned: Tuned) -> Plan:
        return replace(self._plan, tuned=(*self._plan.tuned, tuned))

    def _race(self, plans: Sequence[Plan], problems: Sequence[Problem]) -> list[dict[Problem, float]]:
        """The time that each problem takes in each plan."""
        return [
            {x: statistics.median(_total(run, x.launches) for run in runs) for x in problems}
            for runs in zip(*self._rounds(plans, _MOST_ROUNDS, _RACE_SECONDS))
        ]

    def _rounds(self, plans: Sequence[Plan], most: int, seconds: float) -> list[list[list[float]]]:
        """For each round and each plan, the time of each launch."""
        device = _Stopwatch(self._device)
        calls = [Executable(plan, device).bind(self._sizes) for plan in plans]
        for call in calls:
            if call.executable.plan.kept_stages:
                call.compute(self._arrays)
        deadline = time.monotonic() + seconds
        rounds: list[list[list[float]]] = []
        fewest = _ROUNDS_TO_COMPARE if len(plans) > 1 else _ROUNDS_TO_ESTIMATE
        while len(rounds) < fewest or (len(rounds) < most and time.monotonic() < deadline):
            times: list[list[float]] = [[] for _ in calls]
            # Whichever goes second finds the caches and the clock rate as the first left them.
            for call, device.seconds in list(zip(calls, times))[:: -1 if len(rounds) % 2 else 1]:
                call.compute(self._arrays)
            rounds.append(times)
        return rounds


class _Stopwatch:
    """A device that notes the time of each launch. A trace would also see those of other threads."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.target, self.load, self.allocate = device.target, device.load, device.allocate
        self.upload, self.write, self.download = device.upload, device.write, device.download
        self.seconds: list[float] = []

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        self._device.submit(jobs, self.seconds)


def _total(seconds: Sequence[float], launches: Iterable[int]) -> float:
    return sum(seconds[number] for number in launches if number < len(seconds))
