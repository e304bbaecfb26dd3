"""What a minute of tuning gains, from the defaults and from poor configs: `python -m benchmarks.tuning [NAME ...]`."""

import dataclasses
import functools
import operator
import os
import statistics
import sys
import tempfile
import time
import timeit
from unittest import mock

import niello
from benchmarks import models
from benchmarks.exports import model_file
from niello.cli.console import print_table
from niello.compiler import backends
from niello.runtime.devices.cpu import target
from niello.tuning import PerfDb

SECONDS = 25
SHAPES = {"minilm": (1, 128), "resnet50": models.IMAGE}


def pin_poor_configs(model: niello.Model, feeds) -> None:
    """Each kernel gets far shorter tiles and smaller blocks than its search would ever try."""
    explanation, host = model.explain(feeds), target.host()
    for step in explanation._plan.steps:
        signature, solver = step.kernel.signature, backends.serving(host).solver(step.kernel.solver)
        if valid := [x for x in solver.search_space(signature, host) if solver.is_valid_config(signature, host, x)]:
            sizes = [explanation._sizes[name] for name in step.sizes]
            least = min(valid, key=dataclasses.astuple)
            for name, value in vars(least).items():
                if solver.is_valid_config(signature, host, less := dataclasses.replace(least, **{name: value // 4})):
                    least = less
            PerfDb().store(signature, solver, least, sizes)


def speeds(models_by_name: dict[str, niello.Model], feeds) -> dict[str, float]:
    """Against the default. The differences are of a few percent, so the turns are as short as can be."""
    times, deadline = {name: [] for name in models_by_name}, time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        for name, model in models_by_name.items():
            times[name].append(timeit.repeat(functools.partial(model.run, feeds), number=1, repeat=2)[-1])
    return {name: statistics.median(map(operator.truediv, times["default"], own)) for name, own in times.items()}


def main() -> None:
    table = [["speed against the defaults", "poor", "tuned from poor", "tuned from the defaults"]]
    for name in sys.argv[1:] or SHAPES:
        load, loaded = functools.partial(niello.load, model_file(name), threads=models.THREADS), {}
        for start in ("default", "poor"):
            with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NIELLO_CACHE_DIR=cache):
                feeds = models.feeds_for(model := load(), SHAPES[name])
                if start == "poor":
                    pin_poor_configs(model, feeds)
                loaded[start], loaded[f"tuned from {start}"] = load(), (model := load())
                model.tune(feeds)
        ratios = speeds(loaded, feeds)
        table.append([name, *(f"{ratios[key]:.2f}x" for key in ("poor", "tuned from poor", "tuned from default"))])
    print_table(table)


if __name__ == "__main__":
    main()
