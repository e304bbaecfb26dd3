"""Tensors, and the order in which writes, dispatches and reads take effect."""

import gc
import runpy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from webnn_cases import dispatch, on_each_device

import niello
from niello.webnn import MLGraphBuilder, ml

pytestmark = on_each_device


@pytest.fixture
def context(device):
    with ml.create_context(device_type=device) as made:
        yield made


def linear(context, alpha=1, beta=0, size=3):
    builder = MLGraphBuilder(context)
    return builder.build({"y": builder.linear(builder.input("x", "float32", [size]), alpha=alpha, beta=beta)})


def tensors(context, count, size=3):
    return [context.create_tensor("float32", [size], readable=True, writable=True) for _ in range(count)]


def test_fifty_chained_dispatches_of_two_graphs_are_one_submission(context):
    graphs, (x, y) = [linear(context, beta=1), linear(context, alpha=2)], tensors(context, 2)
    with niello.trace() as trace:
        context.write_tensor(x, np.float32([-2, -2 + 2**-10, -2 - 2**-8]))
        for step in range(50):
            context.dispatch(graphs[step % 2], {"x": x}, {"y": y})
            x, y = y, x
        assert trace.submissions == 0
        assert context.read_tensor(x).tolist() == [-2, -2 + 2**15, -2 - 2**17]
        context.read_tensor(y)
    assert (trace.submissions, len(trace.launches)) == (1, 50)


def test_writes_between_dispatches_keep_their_place(context):
    graph, (x, *results) = linear(context, alpha=2), tensors(context, 5)
    data = np.zeros(3, np.float32)
    with niello.trace() as trace:
        for result in results:
            data += 1
            context.write_tensor(x, data)
            context.dispatch(graph, {"x": x}, {"y": result})
        context.write_tensor(results[1], [-1, -1, -1])
        data[:] = 99
        assert [context.read_tensor(each)[0] for each in (x, *results)] == [4, 2, -1, 6, 8]
    assert trace.submissions == 1


def test_random_calls_act_as_if_each_ran_at_once(context, rng):
    graph, pool, expected = linear(context, beta=1), tensors(context, 4), [0] * 4
    for step, action in enumerate(rng.random(3000)):
        i, j = rng.permutation(4)[:2]
        if action < 0.8:
            context.dispatch(graph, {"x": pool[i]}, {"y": pool[j]})
            expected[j] = expected[i] + 1
        elif action < 0.98:
            context.write_tensor(pool[i], [step] * 3)
            expected[i] = step
        else:
            assert context.read_tensor(pool[i]).tolist() == [expected[i]] * 3


def test_the_queue_is_bounded(context):
    graph, (x, y) = linear(context, beta=1), tensors(context, 2)
    with niello.trace() as trace:
        for _ in range(1000):
            context.dispatch(graph, {"x": x}, {"y": y})
            x, y = y, x
    assert trace.submissions == 3
    assert context.read_tensor(x)[0] == 1000


def test_the_memory_that_the_queue_holds_is_bounded(context):
    data = np.ones(4 << 20, np.float32)
    graph, (x, y) = linear(context, size=data.size), tensors(context, 2, data.size)
    tracemalloc.start()
    try:
        for _ in range(50):
            context.write_tensor(x, data)
            context.dispatch(graph, {"x": x}, {"y": y})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 22 * data.nbytes


def test_queued_work_outlives_its_graph_and_inputs(context, rng):
    weights, builder = rng.random(1 << 16, np.float32), MLGraphBuilder(context)
    graph = builder.build({"y": builder.add(builder.input("x", "float32", weights.shape), builder.constant(weights))})
    x, y = tensors(context, 2, weights.size)
    context.write_tensor(x, weights)
    context.dispatch(graph, {"x": x}, {"y": y})
    graph.destroy()
    x.destroy()
    del graph, builder, x
    gc.collect()
    tensors(context, 8, weights.size)  # These would take the memory if it had been freed.
    np.testing.assert_array_equal(context.read_tensor(y), 2 * weights)


def test_threads_share_a_context_and_a_graph(context):
    graph = linear(context, beta=1)

    def count_from(start):
        (x, y), seen = tensors(context, 2), []
        context.write_tensor(x, [start] * 3)
        for step in range(1, 601):
            context.dispatch(graph, {"x": x}, {"y": y})
            x, y = y, x
            if step % 150 == 0:
                seen.append(context.read_tensor(x)[0] - start)
        return seen

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_from, range(0, 8000, 1000))) == [[150, 300, 450, 600]] * 8


def test_a_new_tensor_is_zero_and_a_read_is_a_copy(context):
    tensor = context.create_tensor(data_type="int64", shape=[2, 3], readable=True)
    assert (tensor.data_type, tensor.shape) == ("int64", (2, 3))
    assert (tensor.readable, tensor.writable, tensor.constant) == (True, False, False)
    context.read_tensor(tensor)[...] = 7
    np.testing.assert_array_equal(context.read_tensor(tensor), np.zeros((2, 3), np.int64), strict=True)


VALUES = np.arange(6, dtype=np.int32).reshape(2, 3)


@pytest.mark.parametrize(
    "data",
    [VALUES.T.copy().T, VALUES.ravel(), VALUES.astype(">i4"), VALUES.tobytes(), VALUES.tolist(), torch.tensor(VALUES)],
    ids=["strided", "flat", "swapped", "bytes", "list", "torch"],
)
def test_data_comes_in_any_form(context, data):
    tensor, builder = context.create_tensor("int32", [2, 3], readable=True, writable=True), MLGraphBuilder(context)
    context.write_tensor(tensor, data)
    graph = builder.build({"y": builder.identity(builder.constant(data, data_type="int32", shape=[2, 3]))})
    for actual in (context.read_tensor(tensor), context.compute(graph, {})["y"]):
        np.testing.assert_array_equal(actual, VALUES, strict=True)


def test_reading_into_a_buffer(context):
    tensor = context.create_tensor("int32", [2, 3], readable=True, writable=True)
    context.write_tensor(tensor, VALUES)
    raw, larger = bytearray(24), np.full(7, -1, np.int32)
    context.read_tensor(tensor, raw)
    context.read_tensor(tensor, larger)
    assert (raw, larger.tolist()) == (VALUES.tobytes(), [0, 1, 2, 3, 4, 5, -1])


def test_constants_are_copied_and_outlive_their_tensor(context):
    data = np.float32([1, 2])
    with context.create_constant_tensor(data) as tensor:
        builders = [MLGraphBuilder(context) for _ in range(2)]
        operands = [(b.constant(tensor), b.constant(data), b.input("x", "float32", [2])) for b in builders]
    data[:] = 0
    for builder, (first, second, x) in zip(builders, operands):
        graph = builder.build({"y": builder.mul(builder.add(x, first), second)})
        assert context.compute(graph, {"x": [10, 10]})["y"].tolist() == [11, 24]


def test_scalars_odd_names_and_outputs_that_share_a_value(context):
    builder = MLGraphBuilder(context)
    builder.input("unused", "float32", [4])
    x = builder.input("\0\N{SNOWMAN} x", "float32", [])
    doubled = builder.mul(x, builder.constant(data_type="float32", value=2))
    outputs = {
        "a\0b": doubled,
        "a\0c": doubled,
        "\0\N{SNOWMAN} x": builder.identity(x),
        "\ud800": builder.reshape(x, [1]),
    }
    results = dispatch(context, builder.build(outputs), {"\0\N{SNOWMAN} x": np.float32(3)}, outputs)
    assert [result.tolist() for result in results.values()] == [6, 6, 3, [3]]


def test_an_input_stays_one_even_if_its_value_does_not_matter(context):
    builder = MLGraphBuilder(context)
    a, c = (builder.input(name, "float32", [1, 1]) for name in "ac")
    graph = builder.build({"y": builder.gemm(a, a, c=c, beta=0)})
    assert context.compute(graph, {"a": [[3]], "c": [[1]]})["y"] == 9


@pytest.mark.parametrize("example", ["webnn_pipeline", "webnn_lstm_loop"])
def test_example(example, device, capsys):
    """Each checks its own result against NumPy."""
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{example}.py"))["main"](device)
    assert "in 1 submission" in capsys.readouterr().out
