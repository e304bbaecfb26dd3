import argparse
import functools
import random
import sys

from differential import DEVICES, GENERATORS
from differential.search import search


def main():
    parser = argparse.ArgumentParser("differential", description="Compare compiled random programs with an oracle.")
    parser.add_argument("--generators", nargs="+", choices=GENERATORS, default=list(GENERATORS))
    parser.add_argument("--devices", nargs="+", choices=[*DEVICES, "reference"], default=DEVICES)
    parser.add_argument("--minutes", type=float, default=5, help="for each generator")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first; by default a new one")
    parser.add_argument("--count", type=int, default=10**9, help="the most programs to try")
    parser.add_argument("--failures", type=int, default=5, help="stop a generator after so many")
    parser.add_argument("--shrink", type=float, default=60, help="seconds to spend on each failure")
    options, status, tell = parser.parse_args(), 0, functools.partial(print, flush=True)
    seeds = range(options.seed, options.seed + options.count)
    for name in options.generators:
        tally = search(name, seeds, options.devices, options.minutes * 60, options.shrink, options.failures, tell)
        counts = (
            f"{tally.programs} programs, {len(tally.failures)} failures, {len(tally.invalid)} refused by the oracle"
        )
        tell(f"{name}, from seed {options.seed}: {counts}")
        status |= bool(tally.failures)
    return status


if __name__ == "__main__":
    sys.exit(main())
