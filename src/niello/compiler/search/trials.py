"""The search for one problem: it climbs from the kernel in use, one field of the config at a time."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from niello import settings
from niello.compiler import backends, kernels
from niello.compiler.backends.solver import HEURISTIC_INIT_REQUEST
from niello.compiler.kernels import Choice
from niello.compiler.search.problems import Problem
from niello.compiler.search.verdicts import CLEARLY_FASTER
from niello.errors import NielloError
from niello.ir.dtypes import HALF_FLOATS, Array
from niello.runtime.comparison import worst_difference
from niello.runtime.devices.host import aligned_copy
from niello.runtime.kernel import Kernel, StreamConfig
from niello.runtime.target import Target

_WORTH_RETIMING = 1.03
_LEADERS = 2
_ROUNDS_TO_SIFT, _ROUNDS_TO_RETIME = 1, 5  # At the least.
_MOST_ROUNDS_OVER_LEAST = 5
_SHARE_OF_A_RACE = 0.06  # Of the time that is left.
_BURST_SECONDS = 0.008
_MOST_COPIES = 256
_BEYOND_ANY_CACHE = 64 << 20


class Candidate(NamedTuple):
    choice: Choice
    kernel: Kernel


def _candidate(kernel: Kernel) -> Candidate:
    """With its config as it was resolved, which is where the next steps start from."""
    assert kernel.target
    solver = backends.serving(kernel.target).solver(kernel.solver)
    config = solver.parse_config(kernel.config) if kernel.config else HEURISTIC_INIT_REQUEST
    return Candidate(Choice(kernel.signature, solver, config), kernel)


class Trials:
    def __init__(self, problem: Problem, target: Target, threads: int | None, weight_bytes: int) -> None:
        """`weight_bytes` is the size of all the model's constants, which pass through the caches on every run."""
        self._problem, self._target, self._threads = problem, target, threads
        self.best = _candidate(problem.kernel)
        self.timed = 0
        self._tried = {self.best.choice}
        # Where a kernel rounds to integers, it may differ from the reference by a whole step.
        self._expected = [self._results(Kernel(problem.signature)), self._results(problem.kernel)]
        self._tolerance = 1e-2 if any(node.dtype in HALF_FLOATS for node in problem.signature.nodes) else 1e-4
        self._inputs, self._outputs = problem.operands()
        own_bytes = sum(problem.inputs[k].nbytes for k in problem.constants)
        copies = min(min(weight_bytes, _BEYOND_ANY_CACHE) // max(own_bytes, 1), _MOST_COPIES)
        others = [self._with_new_constants() for _ in range(copies - 1)]
        self._rotation = itertools.cycle([self._inputs, *others])
        self._repeats = 1
        self._repeats = min(max(round(_BURST_SECONDS / max(self._time(problem.kernel), 1e-6)), 2), 50)

    def climb(self, deadline: float) -> None:
        """Leave in `best` the fastest found by then. The first batch is tried whatever the time."""
        start = None
        while start is not self.best:
            start = self.best
            for batch in self._batches():
                if untried := [choice for choice in batch if choice not in self._tried]:
                    self._tried.update(untried)
                    self._contest(untried, deadline)
                    if time.monotonic() > deadline:
                        return

    def try_defaults(self) -> float:
        """Returns the time of what is then `best`, over that of the kernel in use."""
        return self._contest(next(self._batches()), deadline=0)

    def _batches(self) -> Iterator[list[Choice]]:
        """Each solver's default, and then the other values of each field in whichever config is the best by then."""
        signature, target = self._problem.signature, self._target
        rivals = [x for x in backends.serving(target).applicable(signature, target) if not x.is_last_resort]
        yield [Choice(signature, x, x.default_config(signature, target)) for x in rivals]
        solver = self.best.choice.solver
        space = list(solver.search_space(signature, target))
        for field in dataclasses.fields(solver.config_type):
            values = dict.fromkeys(getattr(config, field.name) for config in space)
            configs = (dataclasses.replace(self.best.choice.config, **{field.name: value}) for value in values)
            yield [Choice(signature, solver, x) for x in configs if solver.is_valid_config(signature, target, x)]

    def _contest(self, choices: Sequence[Choice], deadline: float) -> float:
        """Returns the new best's time over the old one's."""
        built = kernels.try_to_build(choices, self._target)
        # Configs that give the same code could differ only by noise.
        distinct = {kernel.binary.code: kernel for kernel in built if kernel}
        distinct.pop(self.best.kernel.binary.code, None)
        entrants = [_candidate(kernel) for kernel in distinct.values() if self._is_right(kernel)]
        self.timed += len(entrants)
        ratios = self._ratios(entrants, _ROUNDS_TO_SIFT, deadline)
        leaders = [x for x in sorted(entrants, key=ratios.__getitem__)[:_LEADERS] if ratios[x] < _WORTH_RETIMING]
        ratios = self._ratios(leaders, _ROUNDS_TO_RETIME, deadline)
        if leaders and ratios[winner := min(leaders, key=ratios.__getitem__)] < CLEARLY_FASTER:
            self.best = winner
        return ratios.get(self.best, 1)

    def _ratios(self, entrants: Sequence[Candidate], fewest: int, deadline: float) -> dict[Candidate, float]:
        """Each one's time over the best's. They take turns, so that a change in the machine's speed hits them alike."""
        if not entrants:
            return {}
        end = time.monotonic() + (deadline - time.monotonic()) * _SHARE_OF_A_RACE
        table: list[list[float]] = []
        while len(table) < fewest or (len(table) < fewest * _MOST_ROUNDS_OVER_LEAST and time.monotonic() < end):
            table.append([self._time(x.kernel) for x in (self.best, *entrants)])
        ratios = {x: statistics.median(row[k] / row[0] for row in table) for k, x in enumerate(entrants, 1)}
        for entrant, ratio in ratios.items():
            settings.debug(1, f"{entrant.kernel} takes {ratio:.3f} of the time of {self.best.kernel}")
        return ratios

    def _time(self, kernel: Kernel) -> float:
        rotation = tuple(itertools.islice(self._rotation, 1 + self._repeats))
        stream = StreamConfig(self._threads, 1, self._repeats, rotation)
        return max(kernel.run(self._problem.sizes, self._inputs, self._outputs, stream).seconds, 1e-9)

    def _is_right(self, kernel: Kernel) -> bool:
        try:
            results = self._results(kernel)
            difference = min(worst_difference(results, expected) for expected in self._expected)
        except NielloError as error:
            settings.debug(1, f"dropping {kernel}: {error}")
            return False
        if difference > self._tolerance:
            settings.debug(1, f"dropping {kernel}, which differs from the reference by {difference:.1e}")
        return difference <= self._tolerance

    def _results(self, kernel: Kernel) -> dict[str, Array]:
        inputs, outputs = self._problem.operands()
        kernel.run(self._problem.sizes, inputs, outputs, StreamConfig(self._threads))
        return {str(number): output for number, output in enumerate(outputs)}

    def _with_new_constants(self) -> list[Array]:
        return [aligned_copy(x) if k in self._problem.constants else x for k, x in enumerate(self._inputs)]
