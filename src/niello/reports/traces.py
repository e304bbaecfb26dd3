"""The trace that users get, which draws and exports itself."""

from __future__ import annotations

import json
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from niello.reports import pages
from niello.runtime.trace import Launch, Record, recording

_MOST_BARS = 400
_MOST_ROWS = 1000


class Trace(Record, pages.Page):
    title = "Trace"

    def html(self) -> str:
        by_kernel: defaultdict[tuple[str, str, tuple[str, ...]], list[Launch]] = defaultdict(list)
        for launch in self.launches:
            by_kernel[launch.solver, launch.config, launch.ops].append(launch)
        kernels = [
            _Total(*kernel, sum(x.runs for x in own), sum(x.seconds for x in own)) for kernel, own in by_kernel.items()
        ]
        iterations = [launch for launch in self.launches if launch.frontier is not None]
        # A long loop's later rounds come added up, with no frontiers.
        products = {id(launch._step) for launch in iterations}
        later = sum(x.runs for x in self.launches if x.frontier is None and id(x._step) in products)
        return pages.render(
            "trace.html",
            title=self.title,
            trace=self,
            total=sum(kernel.seconds for kernel in kernels),
            kernels=sorted(kernels, key=lambda kernel: -kernel.seconds),
            iterations=iterations,
            later=later,
            bars=_bars(iterations),
            most_rows=_MOST_ROWS,
            log10=math.log10,
        )

    def save_perfetto(self, path: str | os.PathLike[str]) -> None:
        """Write the launches as JSON trace events, which Perfetto opens. Each submitting thread has a track."""
        origin, process = min((launch.start for launch in self.launches), default=0), os.getpid()
        events: list[dict[str, Any]] = [{"ph": "M", "pid": process, "name": "process_name", "args": {"name": "niello"}}]
        for launch in self.launches:
            # Both ends are whole nanoseconds, since a viewer drops slices that overlap by a rounding error.
            begin, end = (round((launch.start - origin + x) * 1e9) for x in (0, launch.seconds))
            at = {"pid": process, "tid": launch.thread, "ts": begin / 1e3}
            duration = max(end - begin - 1, 0) / 1e3
            details = {"config": launch.config, "ops": ", ".join(map(pages.printable, launch.ops))}
            details |= {"runs": str(launch.runs)} if launch.runs > 1 else {}
            events.append({"ph": "X", "name": launch.solver, **at, "dur": duration, "args": details})
            if launch.frontier is not None:
                events.append({"ph": "C", "name": "frontier", **at, "args": {"entries": launch.frontier}})
        self._write(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))

    def __repr__(self) -> str:
        return f"<Trace of {len(self.launches)} launches, {self.submissions} submissions, {self.compiled} compiled>"


def trace() -> AbstractContextManager[Trace]:
    """Record the work that any thread compiles or submits inside the block."""
    return recording(Trace())


class _Total(NamedTuple):
    solver: str
    config: str
    ops: tuple[str, ...]
    launches: int
    seconds: float


def _bars(iterations: Sequence[Launch]) -> list[tuple[int, Launch]]:
    """Numbered iterations. If there are too many to see, the largest frontier stands for its neighbours."""
    numbered, stride = list(enumerate(iterations)), math.ceil(len(iterations) / _MOST_BARS) or 1
    return [max(numbered[k : k + stride], key=lambda x: x[1].frontier or 0) for k in range(0, len(numbered), stride)]
