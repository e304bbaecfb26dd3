"""Other runtimes, at their best settings, and the method by which Niello is timed beside them."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from niello.ir.dtypes import Array

Runner = Callable[[Mapping[str, Array]], Mapping[str, Array]]

_BURST_SECONDS = 0.1
_FEWEST_CALLS_IN_BURST = 2
_PAUSE_SECONDS = 0.15  # Long enough for anyone's spinning threads to fall asleep.


def load_onnxruntime(path: Path, threads: int) -> Runner:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds)))


def load_openvino(path: Path, threads: int, shape: tuple[int, ...] | None = None, precision: str = "f32") -> Runner:
    """With a `shape`, every input is fixed to it."""
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None
    import openvino

    # Without the precision hint it turns to bfloat16 unasked.
    settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    core = openvino.Core()
    model = core.read_model(str(path))
    if shape:
        model.reshape({port.get_any_name(): list(shape) for port in model.inputs})
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    names = [output.get_names() for output in compiled.outputs]

    def run(feeds: Mapping[str, Array]) -> Mapping[str, Array]:
        results = request.infer(dict(feeds), share_inputs=True, share_outputs=True).to_tuple()
        return {name: result for aliases, result in zip(names, results) for name in aliases}

    return run


PEERS: dict[str, Callable[[Path, int], Runner]] = {"onnxruntime": load_onnxruntime, "openvino": load_openvino}


def scipy_pagerank(edges: Any, rounds: int, damping: float = 0.85) -> Array:
    """`edges` is a float CSR array. Only its pattern is used."""
    n, degree = edges.shape[0], np.diff(edges.indptr)
    incoming = type(edges)((np.ones_like(edges.data), edges.indices, edges.indptr), edges.shape).T
    share, sinks = (damping / np.maximum(degree, 1)).astype(edges.dtype), np.flatnonzero(degree == 0)
    rank = np.full(n, 1 / n, edges.dtype)
    for _ in range(rounds):
        rank = incoming @ (rank * share) + (1 - damping + damping * rank[sinks].sum()) / n
    return rank


def race(calls: Mapping[str, Callable[[], object]], rounds: int = 9) -> dict[str, float]:
    """Seconds for each call: the median over `rounds` of its best in a short burst, the bursts taking turns."""
    bests: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(_PAUSE_SECONDS if len(calls) > 1 else 0)
            times: list[float] = []
            deadline = time.perf_counter() + _BURST_SECONDS
            while (start := time.perf_counter()) < deadline or len(times) < _FEWEST_CALLS_IN_BURST:
                call()
                times.append(time.perf_counter() - start)
            bests[name].append(min(times))
    return {name: statistics.median(times) for name, times in bests.items()}
