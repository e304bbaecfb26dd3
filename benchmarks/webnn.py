"""What a WebNN dispatch itself costs, on a graph so tiny that its kernel takes next to no time."""

import statistics
import time

import numpy as np

import niello
from niello.webnn import MLGraphBuilder, ml

CHAIN, ROUNDS, BURSTS = 50, 9, 100


def main() -> None:
    context = ml.create_context(device_type="cpu", threads=2)
    builder = MLGraphBuilder(context)
    graph = builder.build({"y": builder.linear(builder.input("x", "float32", [16]), beta=1)})
    a, b = (context.create_tensor("float32", [16], readable=True, writable=True) for _ in range(2))
    zeros = np.zeros(16, np.float32)

    def burst() -> tuple[float, float]:
        x, y = a, b
        context.write_tensor(x, zeros)
        start = time.perf_counter()
        for _ in range(CHAIN):
            context.dispatch(graph, {"x": x}, {"y": y})
            x, y = y, x
        queued = time.perf_counter()
        result = context.read_tensor(x)
        read = time.perf_counter()
        assert (result == CHAIN).all()
        return (queued - start) / CHAIN, (read - start) / CHAIN

    with niello.trace() as trace:
        burst()
    print(f"{CHAIN} chained dispatches and one read: {trace.submissions} submission")
    rounds = [np.min([burst() for _ in range(BURSTS)], axis=0) for _ in range(ROUNDS)]
    names = ["a queued dispatch", "the same, with its share of the run and the read"]
    for name, seconds in zip(names, zip(*rounds)):
        print(f"{name:<50}{statistics.median(seconds) * 1e6:6.1f} µs")
