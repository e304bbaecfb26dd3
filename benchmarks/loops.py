"""Recurrent layers and small loops, beside ONNX Runtime and JAX. `python -m benchmarks.loops WORD...` picks rows."""

import functools
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import niello
from benchmarks.models import THREADS
from niello.cli import peers
from niello.cli.console import print_table
from niello.runtime.comparison import worst_difference

STEPS = 300
GATES = {"LSTM": 4, "GRU": 3}


def weights(*shape):
    return (np.random.default_rng(shape).uniform(-1, 1, shape) / np.sqrt(shape[-1])).astype(np.float32)


def declare(name, shape, code=onnx.TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, code, shape)


def model_of(node, inputs, outputs, constants):
    stored = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph([node], "model", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)


def layer(kind, width, steps="steps", **options):
    """As PyTorch exports one, with as many inputs as hidden units."""
    rows = GATES[kind] * width
    options = {"linear_before_reset": 1} | options if kind == "GRU" else options
    node = helper.make_node(kind, ["x", "W", "R", "B"], ["y", "last"], hidden_size=width, **options)
    constants = {"W": weights(1, rows, width), "R": weights(1, rows, width)[:, ::-1].copy(), "B": weights(1, 2 * rows)}
    outputs = [declare("y", [steps, 1, "batch", width]), declare("last", [1, "batch", width])]
    return model_of(node, [declare("x", [steps, "batch", width])], outputs, constants)


def small_loop(width=32):
    """A vector goes through one small matrix again and again, and each round's is stacked."""
    flag, count, row = ([], onnx.TensorProto.BOOL), ([], onnx.TensorProto.INT64), [1, width]
    nodes = [("MatMul", "s W", "product"), ("Add", "product x", "sum"), ("Tanh", "sum", "next")]
    nodes += [("Identity", "next", "row"), ("Identity", "going", "again")]
    body = helper.make_graph(
        [helper.make_node(kind, inputs.split(), [output]) for kind, inputs, output in nodes],
        "body",
        [declare("i", *count), declare("going", *flag), declare("s", row)],
        [declare("again", *flag), declare("next", row), declare("row", row)],
    )
    node = helper.make_node("Loop", ["rounds", "on", "x"], ["last", "y"], body=body)
    inputs, outputs = [declare("rounds", *count), declare("x", row)], [declare("last", row), declare("y", ["n", *row])]
    return model_of(node, inputs, outputs, {"W": weights(width, width), "on": np.array(True)})


def sequence(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def beside_onnxruntime(model, feeds):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        theirs = peers.load_onnxruntime(path, THREADS)
    return functools.partial(niello.load(model, threads=THREADS).run, feeds), functools.partial(theirs, feeds)


def beside_jax(batch, width):
    """A `scan` of a plain recurrent cell. Its parameters are arguments, as is usual in JAX."""
    import jax

    import niello.stablehlo

    def apply(w, r, xs):
        def step(state, x):
            state = jax.numpy.tanh(x @ w + state @ r)
            return state, state

        return {"y": jax.lax.scan(step, jax.numpy.zeros_like(xs[0]), xs)[1]}

    arguments = weights(width, width), weights(width, width).T.copy(), sequence(STEPS, batch, width)
    theirs = functools.partial(jax.jit(apply), *jax.device_put(arguments))
    return functools.partial(niello.stablehlo.jit(apply), *arguments), lambda: jax.block_until_ready(theirs())


def rows():
    for kind, width, batch in itertools.product(GATES, (64, 128, 256), (1, 16)):
        feeds = {"x": sequence(STEPS, batch, width)}
        yield f"{kind} {batch}x{width}", functools.partial(beside_onnxruntime, layer(kind, width), feeds)
    feeds = {"rounds": np.array(STEPS), "x": sequence(1, 32)}
    yield "Loop 1x32", functools.partial(beside_onnxruntime, small_loop(), feeds)
    for batch, width in (1, 32), (16, 128):
        yield f"scan {batch}x{width}", functools.partial(beside_jax, batch, width)


def lengths():
    """The length is fixed in each file. All are loaded after one that compiles the kernels."""
    table = [["steps of an LSTM 1x128", "load", "run"]]
    for steps in (10, 1000, 10_000):
        model, feeds = layer("LSTM", 128, steps), {"x": sequence(steps, 1, 128)}
        niello.load(model, threads=THREADS)
        start = time.perf_counter()
        loaded = niello.load(model, threads=THREADS)
        loading, running = time.perf_counter() - start, peers.race({"": functools.partial(loaded.run, feeds)})[""]
        table.append([str(steps), f"{loading * 1e3:.0f}", f"{running * 1e3:.2f}"])
    print_table(table)


def main() -> None:
    print(f"{THREADS} threads, {STEPS} steps of batch x width. Times in ms.")
    table, ratios = [["loop", "Niello", "peer", "ratio", "difference"]], []
    for name, make in rows():
        if all(word in name for word in sys.argv[1:]):
            calls = dict(zip(("niello", "peer"), make()))
            results = ({key: np.asarray(value) for key, value in call().items()} for call in calls.values())
            difference, (ours, theirs) = worst_difference(*results), peers.race(calls).values()
            ratios.append(theirs / ours)
            table.append([name, f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}", f"{ratios[-1]:.2f}x", f"{difference:.0e}"])
    print_table(table)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x")
    if not sys.argv[1:]:
        lengths()


if __name__ == "__main__":
    main()
