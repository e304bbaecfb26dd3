"""Guards, further plans, and sizes that depend on data."""

import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node, on_each_device

import niello
from niello.ir.builder import Builder
from niello.runtime import devices


def adder(rank=1):
    inputs = {name: (np.float32, [f"{name}{axis}" for axis in range(rank)]) for name in "ab"}
    return model_of([node("Add", "a b")], inputs)


def test_a_broadcast_of_one_gets_a_plan_that_is_kept(empty_cache):
    model = niello.load(adder())

    def compiled_for(left, right):
        a, b = floats(left), floats(right, seed=1)
        with niello.trace() as trace:
            assert_close(model.run({"a": a, "b": b})["y"], a + b)
        return trace.compiled

    assert [compiled_for(*sizes) for sizes in [(5, 5), (1, 1), (0, 0)]] == [0, 0, 0]
    assert compiled_for(5, 1) > 0
    assert [compiled_for(*sizes) for sizes in [(9, 1), (7, 7), (0, 1), (5, 1)]] == [0, 0, 0, 0]


@on_each_device
def test_sizes_that_no_plan_can_serve(device):
    model = niello.load(adder(), device=device)
    with pytest.raises(niello.ShapeError, match="do not broadcast when a0 = 4, b0 = 5"):
        model.run({"a": floats(4), "b": floats(5)})
    assert_close(model.run({"a": floats(4), "b": floats(4)})["y"], 2 * floats(4))


def test_one_name_is_one_size():
    model = niello.load(model_of([node("Add", "a b")], dict.fromkeys("ab", (np.float32, ["n"]))))
    with pytest.raises(niello.ShapeError, match="n is 4 in input 'a'"):
        model.run({"a": floats(4), "b": floats(5)})


def test_more_kinds_of_broadcast_than_plans_are_kept():
    model = niello.load(adder(rank=3), device="reference")
    for sizes in 2 * list(itertools.product([(2, 2), (1, 3), (4, 1)], repeat=3)):
        a, b = (floats(*shape) for shape in zip(*sizes))
        assert_close(model.run({"a": a, "b": b})["y"], a + b)


def test_a_file_that_changed_is_not_mixed_into_a_loaded_model(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(adder().SerializeToString())
    model = niello.load(path)
    path.write_bytes(adder(rank=2).SerializeToString())
    assert_close(model.run({"a": floats(4), "b": floats(4)})["y"], 2 * floats(4))
    with pytest.raises(niello.FormatError, match="has changed"):
        model.run({"a": floats(4), "b": floats(1)})


def test_sizes_from_data_in_turn_compile_nothing():
    nodes = [
        node("Compress", "x keep", "rows", axis=0),
        node("MatMul", "rows w", "product"),
        node("Relu", "product", "positive"),
        node("NonZero", "positive", "where"),
        node("ReduceSum", "x", "total"),
    ]
    w = np.round(floats(6, 9) * 2)
    inputs = {"x": (np.float32, ["n", 6]), "keep": (bool, ["n"])}
    model = niello.load(model_of(nodes, inputs, {"w": w}, "product where total"))
    with niello.trace() as trace:
        for rows, share in [(40, 0.5), (40, 0), (40, 1), (1, 1), (0, 1), (900, 0.1)]:
            x, keep = np.round(floats(rows, 6) * 2), np.random.default_rng(0).random(rows) < share
            product, where, total = model.run({"x": x, "keep": keep}).values()
            assert_close(product, x[keep] @ w)
            assert_close(where, np.array(np.nonzero(x[keep] @ w > 0)))
            assert total.item() == x.sum()
    assert trace.compiled == 0


@on_each_device
def test_a_size_from_data_may_broadcast_or_not_fit(device):
    nodes = [node("Compress", "x keep", "kept", axis=0), node("Add", "kept x")]
    x = floats(3)
    model = niello.load(model_of(nodes, {"x": x, "keep": (bool, [3])}), device=device)
    for keep in ([True] * 3, [False, True, False], [True] * 3):
        assert_close(model.run({"x": x, "keep": keep})["y"], x[keep] + x)
    with pytest.raises(niello.ShapeError, match="broadcast"):
        model.run({"x": x, "keep": [True, False, True]})


def test_a_caller_whose_sizes_have_a_plan_does_not_wait_for_one_that_compiles():
    is_compiling, may_finish = threading.Event(), threading.Event()

    class Slow:
        path = None

        def read(self, hints):
            if hints:
                is_compiling.set()
                assert may_finish.wait(60)
            builder = Builder(hints)
            return builder.finish({"y": builder.input("a", "f", ["m"]) + builder.input("b", "f", ["n"])}), []

    model, ones = niello.Model(Slow(), devices.create("cpu")), functools.partial(np.ones, dtype="f")
    with ThreadPoolExecutor(1) as pool:
        broadcasting = pool.submit(model.run, {"a": ones(3), "b": ones(1)})
        assert is_compiling.wait(60)
        assert model.run({"a": ones(5), "b": ones(5)})["y"].tolist() == [2] * 5
        may_finish.set()
        assert broadcasting.result()["y"].tolist() == [2] * 3
