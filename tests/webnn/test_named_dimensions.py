"""An input's dimension may be a name."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from webnn_cases import on_each_device

import niello
from niello.webnn import MLGraphBuilder, ml

pytestmark = on_each_device


@pytest.fixture
def context(device):
    return ml.create_context(device_type=device)


@pytest.fixture
def builder(context):
    return MLGraphBuilder(context)


def test_a_new_size_compiles_nothing(context, builder, rng):
    weights = rng.standard_normal((6, 5), np.float32)
    x = builder.input("x", "float32", ["batch", 2, 3])
    flat = builder.reshape(builder.concat([x, x], 0), [builder.tile(x, [2, 1, 1]).shape[0], 6])
    y = builder.softmax(builder.matmul(flat, builder.constant(weights)), 1)
    assert (x.shape, y.shape) == (("batch", 2, 3), ("2*batch", 5))
    graph = builder.build({"y": y})
    with niello.trace() as trace:
        for batch in (1, 7, 40):
            data = rng.standard_normal((batch, 2, 3), np.float32)
            fed = context.create_tensor("float32", data.shape, writable=True)
            result = context.create_tensor("float32", [2 * batch, 5], readable=True)
            context.write_tensor(fed, data)
            context.dispatch(graph, {"x": fed}, {"y": result})
            expected = torch.tensor(np.tile(data.reshape(batch, 6), (2, 1)) @ weights).softmax(1)
            np.testing.assert_allclose(context.read_tensor(result), expected, atol=1e-6)
    assert trace.compiled == 0
    with pytest.raises(TypeError, match=r"output 'y' has shape \[6, 5\], but its tensor has \[80, 5\]"):
        context.dispatch(graph, {"x": context.create_tensor("float32", [3, 2, 3])}, {"y": result})


def test_sizes_that_break_a_guess_get_another_plan_or_an_error(context, builder):
    a, b, axes = builder.input("a", "int32", ["n"]), builder.input("b", "int32", ["m"]), [0]
    graph = builder.build({"y": builder.reverse(builder.add(a, b, label="join"), axes=axes)})
    axes.clear()
    for n, m in [(3, 3), (1, 4), (4, 1), (5, 5), (1, 2)]:
        x, y, result = (context.create_tensor("int32", [k], readable=True, writable=True) for k in (n, m, max(n, m)))
        context.write_tensor(x, list(range(n)))
        context.write_tensor(y, [10] * m)
        context.dispatch(graph, {"a": x, "b": y}, {"y": result})
        np.testing.assert_array_equal(context.read_tensor(result), (np.arange(n) + np.full(m, 10))[::-1])
    with pytest.raises(niello.ShapeError, match=r"add \[join\].*m = 2, n = 3"):
        context.dispatch(graph, {"a": context.create_tensor("int32", [3]), "b": y}, {"y": result})


def test_one_name_is_one_size(context, builder):
    graph = builder.build({"y": builder.add(*(builder.input(name, "int32", ["n"]) for name in "ab"))})
    with pytest.raises(niello.ShapeError, match="n is 1"):
        context.compute(graph, {"a": [1], "b": [1, 2]})


def test_calls_that_lead_nowhere_constrain_nothing(context, builder):
    x, other = builder.input("x", "int32", ["n"]), builder.input("other", "int32", ["m"])
    builder.add(other, x)
    builder.reshape(x, [2, 2])
    graph = builder.build({"y": builder.neg(x)})
    assert context.compute(graph, {"x": [1, 2, 3]})["y"].tolist() == [-1, -2, -3]


def test_a_name_needs_an_input_that_gives_its_size(builder):
    builder.input("unused", "int32", ["n"])
    with pytest.raises(niello.ShapeError, match="only the inputs that the outputs depend on"):
        builder.build({"y": builder.expand(builder.input("x", "int32", [1]), ["n"])})


def test_images_of_any_size(context, builder, rng):
    w = rng.standard_normal((3, 3, 3, 3), np.float32)
    x, filter_ = builder.input("x", "float32", ["n", 3, "h", "w"]), builder.constant(w)
    y = builder.conv2d(builder.pad(x, [0, 0, 1, 1], [0, 0, 1, 1], mode="reflection", label="mirror"), filter_)
    y = builder.max_pool2d(y, window_dimensions=[2, 2], strides=[2, 2], output_shape_rounding="ceil")
    y = builder.resample2d(builder.conv_transpose2d(y, filter_, strides=[2, 2]), mode="linear", scales=[2, 2])
    graph = builder.build({"y": y, "mean": builder.average_pool2d(y)})
    for shape in [(1, 3, 4, 7), (2, 3, 9, 2)]:
        data = rng.standard_normal(shape, np.float32)
        expected = F.max_pool2d(
            F.conv2d(F.pad(torch.tensor(data), [1] * 4, "reflect"), torch.tensor(w)), 2, ceil_mode=True
        )
        expected = F.interpolate(
            F.conv_transpose2d(expected, torch.tensor(w), stride=2), scale_factor=2, mode="bilinear"
        )
        results = context.compute(graph, {"x": data})
        np.testing.assert_allclose(results["y"], expected, atol=1e-4)
        np.testing.assert_allclose(results["mean"], expected.mean((2, 3), keepdim=True), atol=1e-4)
    with pytest.raises(niello.ShapeError, match=r"pad \[mirror\].*h = 1"):
        context.compute(graph, {"x": np.zeros((1, 3, 1, 5), np.float32)})


def test_indices_are_clamped_to_the_size_that_is_fed(context, builder):
    x, indices = builder.input("x", "int32", ["n", "m"]), builder.input("indices", "int64", ["k", 2])
    left, _ = builder.split(x, 2, axis=1)
    graph = builder.build({"y": builder.gather_nd(x, indices), "left": left})
    results = context.compute(graph, {"x": [[1, 2], [3, 4], [5, 6]], "indices": [[9, -9], [-2, 9]]})
    assert (results["y"].tolist(), results["left"].tolist()) == ([5, 4], [[1], [3], [5]])
    with pytest.raises(niello.ShapeError, match="equal parts"):
        context.compute(graph, {"x": [[1, 2, 3]], "indices": [[0, 0]]})
