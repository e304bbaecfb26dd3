"""Tunes a sparse job. Its kernels depend on each other's data, so each candidate is timed on the whole job."""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from niello.compiler import backends
from niello.compiler.search.perfdb import Entry, PerfDb
from niello.compiler.search.verdicts import has_won, may_still_win
from niello.engine.lazy import places, queue
from niello.engine.lazy.direction import SwitchPoints
from niello.engine.lazy.places import Place
from niello.ir.printing import format_table
from niello.runtime import progress, trace
from niello.runtime.plan import Step, bucket_of

_SMALLEST_SHARE = 0.05  # Of the job's kernels' time.
_ROUNDS = 8
_FACTORS = 3, 1 / 3


@dataclass(frozen=True)
class JobReport:
    """`changes` pairs a solver, or "switch_points", with the config that it now has."""

    changes: tuple[tuple[str, str], ...]
    candidates: int
    seconds_before: float
    seconds_after: float

    def __str__(self) -> str:
        before, after = self.seconds_before * 1e3, self.seconds_after * 1e3
        table = format_table([("solver", "config"), *self.changes]) if self.changes else "nothing changed"
        return f"{table}\n{self.candidates} tried; before {before:.3f} ms, after {after:.3f} ms ({before / after:.2f}x)"

    __repr__ = __str__


class JobTuner:
    def __init__(self, job: Callable[[], object], seconds: float) -> None:
        self._job, self._deadline = job, time.monotonic() + seconds
        self._first = self._best = self._prepared([])
        self._changes: list[Entry] = []
        self._tried = 0

    def run(self) -> JobReport:
        if (target := self._best.device.target) is not None:
            database = PerfDb(target=target)
            with queue.working_at(self._best), trace.recording(trace.Record()) as record:
                self._finish()
            seconds = Counter[Step]()
            for launch in record.launches:
                seconds.update({launch._step: launch.seconds} if launch._step else {})
            with progress.reporting("Tuning") as report:
                if any(launch.frontier is not None for launch in record.launches):
                    self._climb_switch_points(
                        database, Entry(target.tuning_name, places.SWITCH_POINTS, "", places.SWITCH_POINTS, "")
                    )
                steps = [step for step, took in seconds.most_common() if took >= _SMALLEST_SHARE * seconds.total()]
                for done, step in enumerate(steps):
                    report(done, len(steps))
                    for entries in self._rivals(database, step):
                        self._challenge(database, entries)
        rounds = [(self._time(self._first), self._time(self._best)) for _ in range(3)]
        before, after = map(statistics.median, zip(*rounds))
        changes = {(entry.signature, entry.solver): (entry.solver, entry.config) for entry in self._changes}
        return JobReport(tuple(changes.values()), self._tried, before, after if changes else before)

    def _climb_switch_points(self, database: PerfDb, blank: Entry) -> None:
        for name in SwitchPoints._fields:
            for factor in _FACTORS:
                while (
                    1 / places.WIDEST_COST
                    < (cost := getattr(self._best.switch_points, name) * factor)
                    < places.WIDEST_COST
                ):
                    config = places.as_config(self._best.switch_points._replace(**{name: cost}))
                    if not self._challenge(database, [blank._replace(config=config)]):
                        break

    def _rivals(self, database: PerfDb, step: Step) -> Iterator[list[Entry]]:
        """For each other config of its solver, an entry for each bucket of sizes that the kernel has met."""
        kernel = step.kernel
        assert kernel.target
        buckets = {
            bucket_of(sizes[name] for name in alike.sizes)
            for plan in self._first.plans.values()
            for alike in plan.compiled.steps
            for sizes in plan.bound_sizes
            if alike.kernel.signature == kernel.signature and sizes.keys() >= set(alike.sizes)
        }
        solver = backends.serving(kernel.target).solver(kernel.solver)
        for config in map(str, solver.search_space(kernel.signature, kernel.target)):
            if buckets and config != kernel.config:
                yield [database.entry(kernel.signature, bucket, solver.name, config) for bucket in buckets]

    def _challenge(self, database: PerfDb, entries: Sequence[Entry]) -> bool:
        """A winner is stored at once."""
        if time.monotonic() > self._deadline:
            return False
        self._tried += 1
        challenger, gains = self._prepared(entries), list[float]()
        while len(gains) < _ROUNDS and may_still_win(gains, _ROUNDS):
            order = [self._best, challenger][:: -1 if len(gains) % 2 else 1]
            times = {place: self._time(place) for place in order}
            gains.append(1 - times[challenger] / times[self._best])
        if not has_won(gains, 1):
            return False
        database.add(entries)
        self._best = challenger
        self._changes += entries
        return True

    def _prepared(self, entries: Sequence[Entry]) -> Place:
        place = Place(*queue.setting(), forget=lambda: None, trial=entries)
        for _ in range(2):  # What the first run leaves, such as a transpose, may change the plans of the second.
            self._time(place)
        return place

    def _time(self, place: Place) -> float:
        with queue.working_at(place):
            start = time.perf_counter()
            self._finish()
            return time.perf_counter() - start

    def _finish(self) -> object:
        result = self._job()  # Pending work that nobody holds would be dropped.
        queue.flush()
        return result
