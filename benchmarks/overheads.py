"""Start-up time, peak memory and the cost of one call, beside ONNX Runtime."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx.parser

import niello
from benchmarks.exports import model_file
from niello.cli import peers
from niello.cli.console import print_table

FIRST_RESULT = """
import sys, numpy as np
ones = np.ones((1, 128), np.int64)
ids = np.random.default_rng(0).integers(1000, 20000, ones.shape)
feeds = {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones}
if sys.argv[1] == "niello":
    import niello
    niello.load(sys.argv[2], threads=2).run(feeds)
else:
    import onnxruntime
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    onnxruntime.InferenceSession(sys.argv[2], options).run(None, feeds)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")), flush=True)
"""
RELU = '<ir_version: 9, opset_import: ["" : 20]> relu (float[n] x) => (float[n] y) { y = Relu(x) }'


def first_result(runtime: str, source: object, cache: str) -> tuple[float, float]:
    """Seconds from the start of a process to MiniLM's first result, and its peak memory by then in MB."""
    command, start = [sys.executable, "-c", FIRST_RESULT, runtime, str(source)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "NIELLO_CACHE_DIR": cache}) as process:
        kibibytes = int(process.stdout.readline())
        return time.perf_counter() - start, kibibytes * 1024 / 1e6


def main() -> None:
    path = model_file("minilm")
    samples = {"Niello, empty cache": [], "Niello, warm cache": [], "ONNX Runtime": []}
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            for row, runtime in zip(samples.values(), ["niello", "niello", "peer"]):
                row.append(first_result(runtime, path, cache))
    rows = [["MiniLM, 1 x 128", "first result", "peak memory"]]
    for name, results in samples.items():
        seconds, megabytes = map(statistics.median, zip(*results))
        rows.append([name, f"{seconds:.2f} s", f"{megabytes:.0f} MB"])
    print_table(rows)

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(RELU), relu := Path(folder, "relu.onnx"))
        runners = {"Niello": niello.load(relu, threads=2).run, "ONNX Runtime": peers.load_onnxruntime(relu, 2)}
    feeds = {"x": np.ones(8, np.float32)}

    def hundred(run) -> None:
        for _ in range(100):
            run(feeds)

    seconds = peers.race({name: functools.partial(hundred, run) for name, run in runners.items()})
    print("\nA one-operator model's run: " + ", ".join(f"{name} {x * 1e4:.1f} µs" for name, x in seconds.items()))
