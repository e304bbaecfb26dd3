"""Graphs far deeper than Python's stack, and far wider than one kernel should be."""

import functools

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime

import niello

# These bound the time to compile, without a clock.
MOST_KERNELS = 40
MOST_LINES_IN_A_KERNEL = 400


def check(source, feeds, expected):
    model = niello.load(source)
    assert_close(model.run(feeds)["y"], expected)
    assert_close(niello.load(source, device="reference").run(feeds)["y"], expected)
    assert len(model.signatures) <= MOST_KERNELS
    assert max(len(str(signature).splitlines()) for signature in model.signatures) <= MOST_LINES_IN_A_KERNEL
    assert model.explain().ir("optimized")


X = np.round(floats(3, 3) * 4)
LINKS = {
    "maps": ([("Max", "{0} {0}"), ("Add", "{} x")], lambda x: x + X),
    "views": ([("Transpose", "{}"), ("Slice", "{} last before zero last")], lambda x: x.T[::-1]),
    "launches": ([("MatMul", "{} turn"), ("Gather", "{} order")], lambda x: np.roll(x, 1, 1)[[2, 0, 1]]),
}


@pytest.mark.parametrize("kind", LINKS)
def test_a_chain_of_5000_nodes(kind, tmp_path):
    link, step = LINKS[kind]
    nodes, expected = [node("Identity", "x", "t0")], X
    for k, (op_type, inputs) in enumerate(link * 2501):
        nodes.append(node(op_type, inputs.format(f"t{k}"), f"t{k + 1}"))
    nodes.append(node("Identity", nodes[-1].output[0]))
    for _ in range(2501):
        expected = step(expected)
    constants = {"last": [-1], "before": [-9], "zero": [0], "order": [2, 0, 1]}
    constants["turn"] = np.roll(np.eye(3, dtype=np.float32), 1, 1)
    # A file, so that the plan is also written to the cache.
    (path := tmp_path / "chain.onnx").write_bytes(model_of(nodes, {"x": X}, constants).SerializeToString())
    check(path, {"x": X}, expected)


@pytest.mark.parametrize(("op_type", "shape"), [("Concat", [2, 3]), ("Concat", ["m", "n"]), ("Sum", ["m", 3])])
def test_a_node_with_1000_inputs(op_type, shape):
    feeds = {f"x{k}": np.round(floats(2, 3, seed=k) * 4) for k in range(1000)}
    nodes = [node(op_type, " ".join(feeds), **({"axis": 1} if op_type == "Concat" else {}))]
    expected = np.hstack(list(feeds.values())) if op_type == "Concat" else sum(feeds.values())
    check(model_of(nodes, dict.fromkeys(feeds, (np.float32, shape))), feeds, expected)


def test_a_balanced_tree_of_1024_leaves():
    feeds = {f"t{k}": np.round(floats(5, seed=k) * 4) for k in range(1024, 2048)}
    nodes = [node("Add", f"t{2 * k} t{2 * k + 1}", f"t{k}") for k in range(1023, 0, -1)]
    check(model_of([*nodes, node("Neg", "t1")], feeds), feeds, -sum(feeds.values()))


def test_a_tensor_that_grows_by_100_concatenations():
    nodes = [node("Concat", f"t{k} x", f"t{k + 1}", axis=0) for k in range(100)]
    nodes = [node("Neg", "x", "t0"), *nodes, node("Identity", "t100")]
    x = floats(3)
    check(model_of(nodes, {"x": (np.float32, ["n"])}), {"x": x}, np.concatenate([-x, *[x] * 100]))


@pytest.mark.parametrize(("start", "end"), [(1, -1), (2, -3)])
def test_a_free_size_that_is_sliced_40_times(start, end):
    nodes = [node("Slice", f"t{k} start end", f"t{k + 1}") for k in range(40)]
    source = model_of([*nodes, node("Identity", "t40")], {"t0": (np.float32, ["n"])}, {"start": [start], "end": [end]})
    x = floats(1000)
    check(source, {"t0": x}, functools.reduce(lambda x, _: x[start:end], nodes, x))


@pytest.mark.parametrize("options", [{"ceil_mode": 1}, {"auto_pad": "SAME_UPPER"}], ids=["ceil_mode", "same"])
def test_a_free_size_that_is_halved_10_times(options):
    nodes = [node("MaxPool", f"t{k}", f"t{k + 1}", kernel_shape=[3], strides=[2], **options) for k in range(10)]
    source = model_of([*nodes, node("Identity", "t10")], {"t0": (np.float32, [1, 1, "n"])})
    feeds = {"t0": floats(1, 1, 5001)}
    check(source, feeds, run_onnxruntime(source, feeds)[0])
