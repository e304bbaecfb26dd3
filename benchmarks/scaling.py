"""How the CPU's work would spread over more threads, simulated: `python -m benchmarks.scaling [NAME ...]`.

Each job runs on one thread. Every launch is cut into the shares that so many threads would get. Each piece of a share
is timed as its owner would run it, and as a thief would, and the launcher's stealing is played out on those times.
To leave memory bandwidth aside, a launch's inputs and scratch memory are read just before it, for one thread too. What
moving data between cores costs, and Python's time between launches, are also left out.
"""

import argparse
import ctypes
import functools
import heapq
import itertools
import statistics
import time
import timeit
from collections import Counter, deque
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

import niello
from benchmarks import graphs, models
from benchmarks.exports import model_file
from niello import graphblas
from niello.cli.console import print_table
from niello.cli.demo import rmat
from niello.graphblas import io
from niello.ir import dims
from niello.runtime.devices.cpu import abi, table, target

TEAMS = (8, 32, 64)
BARRIER_SECONDS = 1e-6
ROUNDS = 9
WORDS = ctypes.POINTER(ctypes.c_int64)
KERNEL = ctypes.CFUNCTYPE(None, WORDS, ctypes.c_int64, ctypes.c_int64, WORDS)
FORK = ctypes.CFUNCTYPE(None, WORDS, ctypes.c_int64, ctypes.c_int64)


Step = list[list[float]]  # The seconds of each piece of each thread's share.


def schedule_length(in_order: Step, afresh: Step) -> float:
    """A thread that has run out takes from the end of the longest share, with nothing of it in its scratch memory."""
    if len(in_order) == 1:
        return sum(in_order[0])
    left = [deque(zip(*both)) for both in zip(in_order, afresh)]
    clocks = [(0.0, thread) for thread in range(len(left))]
    while any(left):
        now, thread = heapq.heappop(clocks)
        took = left[thread].popleft()[0] if left[thread] else max(left, key=len).pop()[1]
        heapq.heappush(clocks, (now + took, thread))
    return max(clocks)[0] + BARRIER_SECONDS


class Simulation:
    """It stands between the launcher and the kernels of all that is loaded while it is patched in."""

    def __init__(self, is_cold: bool) -> None:
        self.is_cold = is_cold
        self.threads, self.is_afresh, self.steps, self._callbacks = 1, False, [], []
        self._load = table.Template.load

    def load(self, template: table.Template, step) -> table.LoadedKernel:
        loaded = self._load(template, step)
        self._callbacks.append(KERNEL(functools.partial(self._launch, step.kernel, KERNEL(loaded.address))))
        return loaded._replace(address=address_of(self._callbacks[-1]))

    def _launch(self, kernel, run, arguments, begin: int, end: int, scratch) -> None:
        signature, forked = kernel.signature, []
        sizes = {
            name: arguments[k] for k, name in enumerate(signature.sizes, len(signature.inputs + signature.outputs))
        }

        if not self.is_cold:
            for k, node in enumerate(signature.inputs):
                fetch(arguments[k], dims.evaluate(node.size, sizes) * node.dtype.itemsize)
            fetch(address_of(scratch), abi.Scratch.PAYLOAD * 8 + dims.evaluate(kernel.binary.scratch, sizes))

        def fork(_, phase: int, items: int) -> None:
            start, place = time.perf_counter(), abi.Call.PHASE - abi.Call.ARGUMENTS
            arguments[place] = phase
            self.steps.append((kernel.solver, self._share(run, arguments, 0, items, scratch, self.threads)))
            arguments[place] = 0
            forked.append(time.perf_counter() - start)

        real = scratch[abi.Scratch.TEAM], scratch[abi.Scratch.FORK]
        team, callback = (ctypes.c_int64 * abi.Team.MUTEX)(*ctypes.cast(real[0], WORDS)[: abi.Team.MUTEX]), FORK(fork)
        team[abi.Team.THREADS] = self.threads
        scratch[abi.Scratch.TEAM], scratch[abi.Scratch.FORK] = ctypes.addressof(team), address_of(callback)
        threads = self.threads if dims.evaluate(kernel.binary.work, sizes) >= abi.LEAST_SHARED_WORK else 1
        step = self._share(run, arguments, begin, end, scratch, threads)
        self.steps.append((kernel.solver, [[step[0][0] - sum(forked)]] if forked else step))
        scratch[abi.Scratch.TEAM], scratch[abi.Scratch.FORK] = real

    def _share(self, run, arguments, begin: int, end: int, scratch, threads: int) -> Step:
        def timed(first: int, last: int) -> float:
            if self.is_afresh:
                scratch[abi.Scratch.MEMO] = 0
            start = time.perf_counter()
            if first < last:
                run(arguments, first, last, scratch)
            return max(time.perf_counter() - start - call_seconds(), 0)

        if threads == 1 or end - begin <= 1:
            return [[timed(begin, end)]]
        shares = []
        for share in split(begin, end, threads):
            scratch[abi.Scratch.MEMO] = 0
            shares.append(list(itertools.starmap(timed, halves(*share))))
        return shares

    def seconds(self, job: Callable[[], object], teams: tuple[int, ...]) -> list[Counter]:
        """For each team, by solver. The teams take turns, and each piece counts with its median time."""
        rounds = {way: [] for way in itertools.product(teams, (False, True))}
        for _, (self.threads, self.is_afresh) in itertools.product(range(ROUNDS), rounds):
            self.steps = []
            job()
            rounds[self.threads, self.is_afresh].append(self.steps)
        totals = [Counter() for _ in teams]
        for total, threads in zip(totals, teams):
            for (solver, in_order), (_, afresh) in zip(usual(rounds[threads, False]), usual(rounds[threads, True])):
                total[solver] += schedule_length(in_order, afresh)
        return totals


def usual(runs: list[list[tuple[str, Step]]]) -> Iterator[tuple[str, Step]]:
    for solvers, steps in (zip(*alike) for alike in zip(*runs)):
        yield solvers[0], [list(map(statistics.median_low, zip(*shares))) for shares in zip(*steps)]


def split(begin: int, end: int, count: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(begin + (end - begin) * k // count for k in range(count + 1)))


def halves(begin: int, end: int) -> Iterator[tuple[int, int]]:
    """A thread takes half of what is left of its share at a time."""
    while begin < end:
        yield begin, (begin := (begin + end + 1) // 2)


def fetch(address: int, count: int) -> None:
    """Into the caches, as far as they hold it."""
    np.frombuffer((ctypes.c_char * count).from_address(address), np.uint8)[::64].max(initial=0)


def address_of(pointer) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value


@functools.cache
def call_seconds() -> float:
    nothing, words = KERNEL(address_of(ctypes.CDLL(None).abs)), WORDS()
    return min(timeit.repeat(lambda: nothing(words, 0, 0, words), number=100)) / 100


def model(name: str, shape: tuple[int, ...]) -> Callable[[], object]:
    loaded = niello.load(model_file(name), threads=1)
    return functools.partial(loaded.run, models.feeds_for(loaded, shape))


def pagerank() -> Callable[[], object]:
    graphblas.use(threads=1)
    return functools.partial(graphs.finished, graphs.ALGORITHMS["pagerank"], io.from_scipy_sparse(rmat(18)), 0)


def gcn() -> Callable[[], object]:
    import torch

    from benchmarks import gnn

    compiled = torch.compile(gnn.TwoLayers("gcn"), backend="niello", fullgraph=True, options={"threads": 1})
    return torch.no_grad()(functools.partial(compiled, *gnn.inputs("gcn", 18)))


JOBS = {
    "minilm": functools.partial(model, "minilm", (8, 128)),
    "resnet50": functools.partial(model, "resnet50", models.IMAGE),
    "pagerank": pagerank,
    "gcn": gcn,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=JOBS)
    parser.add_argument("--cold", action="store_true", help="leave each launch's inputs where the job left them")
    options = parser.parse_args()
    print(f"{target.host().name}. Simulated efficiency: the time on one thread, over the threads times their time.")
    rows = [["job", "one thread, ms", *(f"{threads} threads" for threads in TEAMS), "at 32, the time goes to"]]
    for name in options.names:
        simulation = Simulation(options.cold)
        with mock.patch.object(table.Template, "load", lambda *both, own=simulation: own.load(*both)):
            (job := JOBS[name]())()
            alone, *shared = simulation.seconds(job, (1, *TEAMS))
        efficiencies = [f"{alone.total() / threads / x.total():.0%}" for threads, x in zip(TEAMS, shared)]
        costliest = ", ".join(
            f"{k} {x / shared[1].total():.0%} ({alone[k] / 32 / x:.0%})" for k, x in shared[1].most_common(4)
        )
        rows.append([name, f"{alone.total() * 1e3:.1f}", *efficiencies, costliest])
    print_table(rows)


if __name__ == "__main__":
    main()
