"""What it costs to have more threads than cores: four threads against one, all on one core."""

import functools
import os

import numpy as np

import niello
from benchmarks.exports import model_file
from niello.cli import peers
from niello.cli.console import milliseconds, print_table


def main() -> None:
    path = model_file("minilm")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # The threads that start later inherit it.
    models = {threads: niello.load(path, threads=threads) for threads in (1, 4)}
    rows = [["MiniLM on one core", "1 thread", "4 threads", "ratio"]]
    for length in (8, 128):
        ones = np.ones((1, length), np.int64)
        feeds = {"input_ids": 2000 * ones, "attention_mask": ones, "token_type_ids": 0 * ones}
        seconds = peers.race({str(threads): functools.partial(x.run, feeds) for threads, x in models.items()})
        one, four = seconds["1"], seconds["4"]
        rows.append([f"1 x {length}", milliseconds(one), milliseconds(four), f"{four / one:.2f}x"])
    print_table(rows)
