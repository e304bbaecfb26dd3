"""Tries seeds until they or the time run out."""

import itertools
import time
from dataclasses import dataclass, field

from differential.shrinking import shrink
from differential.trials import Sandbox

TOGETHER = 4  # How many programs take turns.


@dataclass
class Tally:
    programs: int = 0
    invalid: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def search(generator, seeds, devices, seconds=float("inf"), shrink_seconds=60, most_failures=1, tell=print):
    tally, start, seeds = Tally(), time.monotonic(), iter(seeds)
    with Sandbox(generator) as sandbox:
        for device in itertools.cycle(devices):
            batch = list(itertools.islice(seeds, TOGETHER))
            elapsed = time.monotonic() - start
            if not batch or elapsed > seconds or len(tally.failures) >= most_failures:
                break
            programs = [sandbox.write(seed) for seed in batch]
            invalid, failure = sandbox.trial(programs, device)
            tally.programs += len(batch) - len(invalid)
            for number, cause in invalid.items():
                tally.invalid.append(f"{generator}: the oracle refuses seed {batch[number]}: {cause}")
                tell(tally.invalid[-1])
            if failure:
                sandbox.close()  # What a failure leaves behind would fail the programs after it.
                title = f"{generator}: seed {batch[failure.program]} fails on {device}"
                title += f" after {time.monotonic() - start:.0f} s, among {batch[0]} to {batch[-1]}"
                programs, failure = shrink(generator, programs, device, failure, shrink_seconds)
                sources = "\n# In turns with:\n".join(map("\n".join, programs))
                tally.failures.append(f"{title}\n{sources}\n{failure.kind} {failure.message}")
                tell(tally.failures[-1])
    return tally
