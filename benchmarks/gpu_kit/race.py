"""Checks each problem against PyTorch, tunes its kernels, and times both."""

import argparse
import statistics
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from niello import graphblas
from niello.compiler.backends.gpu.backend import BACKEND
from niello.compiler.search.trials import CLEARLY_FASTER
from niello.runtime.comparison import worst_difference
from niello.runtime.devices.gpu.target import GpuTarget
from niello.runtime.kernel import Kernel
from niello.tuning import PerfDb

from . import candidates, peers
from .candidates import Key, TrialDevice
from .problems import DEVICE, ROWS, Problem

_HEADINGS = "problem", "size", "Niello, ms", "tuned, ms", "PyTorch, ms", "PyTorch / tuned", "difference", "notes"
_BURST_SECONDS = 0.05


def main(target: GpuTarget, arguments: Sequence[str], rows: Sequence[str], output: Path | None, is_small: bool) -> int:
    """Returns the exit status. With `is_small`, the full sizes cannot be chosen."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of: {'; '.join(rows)}")
    parser.add_argument("--size", choices=["small"] + ["full"] * (not is_small), help="small on a software adapter")
    parser.add_argument("--output", type=Path, default=output, help="the folder for results.md and perfdb.txt")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.rows if name not in rows]:
        parser.error(f"there is no row {unknown[0]!r}; there are: {'; '.join(rows)}")
    device = TrialDevice(target)
    graphblas.use(device=DEVICE)  # To come back to the CPU would need its compiler.
    adapter = device.connection.target
    size = options.size or ("small" if is_small or adapter.is_software else "full")
    where, peer_name = (torch.device("cpu"), "cpu") if adapter.is_software else peers.accelerator()
    lines = [f"Niello on {adapter.name}; PyTorch {torch.__version__} on {peer_name}.", ""]
    if adapter.is_software or where.type == "cpu":
        who = "The adapter is software" if adapter.is_software else "PyTorch has no GPU here"
        lines += [f"{who}, so this table checks results and does not compare two programs on a GPU.", ""]
    lines += [_line(_HEADINGS), _line(["---"] * len(_HEADINGS))]
    print(*lines, sep="\n", flush=True)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        database = PerfDb(Path(folder, "perf.db"), adapter)
        for name in options.rows or rows:
            numbers = getattr(ROWS[name], size)
            try:
                cells, is_right = _Race(device, ROWS[name].make(*numbers), where, size == "small").run(database)
            except Exception as error:  # The other rows are still worth having.
                traceback.print_exc()
                cells, is_right = [""] * 5 + [f"FAILED: {' '.join(str(error).split())[:200]}"], False
            failures += not is_right
            lines.append(_line([name, " x ".join(map(str, numbers)), *cells]))
            print(lines[-1], flush=True)
            if options.output:  # After each row, in case a driver ends the process.
                options.output.mkdir(parents=True, exist_ok=True)
                (options.output / "results.md").write_text("\n".join(lines) + "\n", "utf-8")
                (options.output / "perfdb.txt").write_text(database.export_text(), "utf-8")
    if options.output:
        print(f"\nThe table is in {options.output / 'results.md'}. For the configs: niello perfdb import perfdb.txt")
    return 1 if failures else 0


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


class _Race:
    def __init__(self, device: TrialDevice, problem: Problem, where: torch.device, is_small: bool) -> None:
        self._device, self._problem, self._is_small = device, problem, is_small
        self._peer = peers.prepare(problem.peer, problem.data, where)
        self._expected = self._peer().cpu().numpy()
        self._differences: list[float] = []

    def run(self, database: PerfDb) -> tuple[list[str], bool]:
        """The row's cells, and whether every result was right."""
        problem, notes = self._problem, []
        self._device.choose({})
        problem.run()  # It also does what later runs find done, such as a decoder's earlier tokens.
        if not self._is_right():
            return [""] * 4 + [f"{self._differences[0]:.0e}", "WRONG"], False
        default, winners = self._seconds(problem.run), self._tune(notes)
        self._device.choose(winners)
        problem.run()
        notes += [] if self._is_right() else ["WRONG when tuned"]
        is_right, tuned, theirs = not notes, self._seconds(problem.run), self._seconds(self._peer)
        for (signature, bucket), kernel in winners.items() if is_right else ():
            solver = BACKEND.solver(kernel.solver)
            database.store(signature, solver, solver.parse_config(kernel.config), bucket)
        notes += [f"{2e-9 * problem.multiply_adds / tuned:,.1f} GFLOP/s"] if problem.multiply_adds else []
        times = [f"{seconds * 1e3:.3f}" for seconds in (default, tuned, theirs)]
        return [*times, f"{theirs / tuned:.2f}", f"{max(self._differences):.0e}", "; ".join(notes)], is_right

    def _tune(self, notes: list[str]) -> dict[Key, Kernel]:
        """In each round, every kernel is its next candidate. So each is timed where it runs, by the GPU's clock."""
        best, most = self._kernel_seconds(), 1 if self._is_small else candidates.MOST
        options = {key: own for key in best if (own := candidates.candidates(key[0], self._device.target, most))}
        winners = {key: own[0] for key, own in options.items()}
        for number in range(1, max(map(len, options.values()), default=0)):
            self._device.choose(choices := {key: own[number] for key, own in options.items() if number < len(own)})
            seconds = self._kernel_seconds()
            if not self._is_right():
                notes.append(f"WRONG with candidates {number}")
                continue
            for key in (key for key in choices if seconds[key] < CLEARLY_FASTER * best[key]):
                best[key], winners[key] = seconds[key], choices[key]
        return winners

    def _kernel_seconds(self) -> Counter[Key]:
        runs: list[Counter[Key]] = [Counter() for _ in range(2 if self._is_small else 5)]
        try:
            for self._device.seconds in runs:
                self._problem.run()
        finally:
            self._device.seconds = None
        return Counter({key: min(run[key] for run in runs) for key in runs[-1]})

    def _is_right(self) -> bool:
        self._differences.append(worst_difference({"": self._problem.result()}, {"": self._expected}))
        return self._differences[-1] <= self._problem.tolerance

    def _seconds(self, call: Callable[[], object]) -> float:
        """The median, over some bursts, of the best call in each."""
        bests = []
        for _ in range(1 if self._is_small else 9):
            times, deadline = [], time.perf_counter() + _BURST_SECONDS
            while (start := time.perf_counter()) < deadline or not times:
                call()
                times.append(time.perf_counter() - start)
            bests.append(min(times))
        return statistics.median(bests)
