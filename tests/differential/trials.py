"""Runs programs beside their oracle, in a process of its own so that a crash or a hang is only a failure."""

import dataclasses
import functools
import importlib
import multiprocessing
import os
import traceback
import warnings
from typing import NamedTuple

from differential import GENERATORS, RUNS

HANG_SECONDS = 300  # For one run of one program, with its compiling.
_ORDER = (*range(RUNS), 0)  # A plan that has met other sizes must still serve the first.


class Failure(NamedTuple):
    program: int
    kind: str
    message: str


class Outcome(NamedTuple):
    invalid: dict[int, str]  # The programs that the oracle refused.
    failure: Failure | None


class Sandbox:
    """The process lasts from one trial to the next, so pools and caches hold what earlier programs left."""

    def __init__(self, generator):
        self._generator, self._process = generator, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def write(self, seed):
        return importlib.import_module(GENERATORS[self._generator]).write(seed)

    def trial(self, programs, device):
        """Run the programs in turns, until one fails."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(self._generator, theirs), daemon=True)
            self._process.start()
            theirs.close()
        self._pipe.send((programs, device))
        current = 0
        try:
            while self._pipe.poll(HANG_SECONDS):
                if isinstance(current := self._pipe.recv(), Outcome):
                    return current
            failure = Failure(current, "hang", f"no result after {HANG_SECONDS} s")
        except (EOFError, ConnectionError):
            self._process.join()
            failure = Failure(current, "crash", f"the process ended with status {self._process.exitcode}")
        self.close()
        return Outcome({}, failure)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process = None


def _serve(generator, pipe):
    os.environ["NIELLO_CHECK"] = "1"
    warnings.filterwarnings("ignore", ".* is a software adapter")
    import niello

    niello.register_device("avx2", functools.partial(_cpu_device, "haswell"))
    niello.register_device("avx512", functools.partial(_cpu_device, "skylake-avx512"))
    module = importlib.import_module(GENERATORS[generator])
    while True:
        pipe.send(_trial(module, *pipe.recv(), announce=pipe.send))


def _cpu_device(name, threads):
    from niello.runtime import devices
    from niello.runtime.devices.cpu import target

    device, wanted = devices.create("cpu", threads), target.named(name)
    widths = dataclasses.replace(target.host(), vector_bytes=wanted.vector_bytes, registers=wanted.registers)
    device.target = widths if wanted.missing_on(target.host()) else wanted
    return device


def _trial(module, programs, device, announce):
    expected, invalid, compiled = {}, {}, {}
    for number, lines in enumerate(programs):
        announce(number)
        try:
            expected[number] = list(map(module.oracle(lines), range(RUNS)))
        except Exception:
            invalid[number] = traceback.format_exc(-3)
    for run in _ORDER:
        for number, results in expected.items():
            announce(number)
            try:
                if number not in compiled:
                    compiled[number] = module.compiled(programs[number], device)
                module.assert_same(compiled[number](run), results[run])
            except Exception as error:
                message = f"in run {run}: {traceback.format_exc(-6)}"
                return Outcome(invalid, Failure(number, type(error).__name__, message))
    return Outcome(invalid, None)
