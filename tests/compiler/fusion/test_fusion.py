import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime

import niello


def launches_of(nodes, feeds, constants=None):
    """The results are checked on the way."""
    for number, each in enumerate(nodes):
        each.name = f"{each.op_type}{number}"
    source = model_of(nodes, feeds, constants, opset=20)
    model = niello.load(source)
    with niello.trace() as trace:
        actual = model.run(feeds)["y"]
    assert_close(actual, run_onnxruntime(source, feeds)[0], atol=1e-4)
    assert trace.submissions == 1
    return trace.launches


def assert_is_one_launch(nodes, feeds, constants=None):
    (launch,) = launches_of(nodes, feeds, constants)
    assert set(launch.ops) >= {each.name for each in nodes if each.op_type != "Transpose"}


def test_matmul_bias_and_gelu_as_an_exporter_spells_it():
    nodes = [
        node("MatMul", "x w", "p"),
        node("Add", "b p", "s"),
        node("Div", "s root", "d"),
        node("Erf", "d", "e"),
        node("Add", "e one", "a"),
        node("Mul", "s a", "m"),
        node("Mul", "m half"),
    ]
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    assert_is_one_launch(nodes, {"x": floats(2, 9, 24)}, {"w": floats(24, 40), "b": floats(40), **numbers})


def test_convolution_bias_residual_and_relu():
    nodes = [
        node("Transpose", "x", "t", perm=[0, 3, 1, 2]),
        node("Conv", "t w b", "c", pads=[1] * 4),
        node("Add", "c t", "s"),
        node("Relu", "s", "r"),
        node("Transpose", "r", perm=[0, 2, 3, 1]),
    ]
    (launch,) = launches_of(nodes, {"x": floats(1, 7, 7, 32)}, {"w": floats(32, 32, 3, 3) / 8, "b": floats(32)})
    assert {"Conv1", "Add2", "Relu3"} <= set(launch.ops)


def test_layer_norm_as_an_exporter_spells_it():
    nodes = [
        node("Add", "x skip", "s"),
        node("ReduceMean", "s last", "mean"),
        node("Sub", "s mean", "d"),
        node("Pow", "d two", "p"),
        node("ReduceMean", "p last", "variance"),
        node("Add", "variance epsilon", "v"),
        node("Sqrt", "v", "deviation"),
        node("Div", "d deviation", "n"),
        node("Mul", "n gain"),
    ]
    constants = {"last": [-1], "two": np.float32(2), "epsilon": np.float32(1e-5), "gain": floats(50)}
    assert_is_one_launch(nodes, {"x": floats(3, 5, 50), "skip": floats(3, 5, 50, seed=1)}, constants)


def test_masked_softmax():
    nodes = [node("Add", "x mask", "s"), node("Softmax", "s")]
    assert_is_one_launch(nodes, {"x": floats(2, 7, 33), "mask": floats(2, 1, 33)})


def test_a_chain_of_maps_and_views():
    nodes = [
        node("Transpose", "x", "t"),
        node("Mul", "t row", "m"),
        node("Sigmoid", "m", "s"),
        node("Max", "s t", "a"),
        node("Exp", "a"),
    ]
    assert_is_one_launch(nodes, {"x": floats(13, 21), "row": floats(13)})


@pytest.mark.parametrize("image", [(6, 6), (11,)], ids=["2d", "1d"])
def test_layouts_change_only_at_the_ends_of_a_chain_of_convolutions(image):
    taps, pads = [3] * len(image), [1] * 2 * len(image)
    constants = {"w": floats(32, 32, *taps) / 16, "d": floats(32, 1, *taps) / 3, "b": floats(32)}

    def count(blocks):
        nodes = [node("Conv", "x w", "x0", pads=pads)]
        for k in range(blocks):
            nodes += [
                node("Conv", f"x{k} d", f"c{k}", pads=pads, group=32),
                node("BatchNormalization", f"c{k} b b b one", f"n{k}"),
                node("Conv", f"n{k} w b", f"e{k}", pads=pads),
                node("Add", f"e{k} x{k}", f"s{k}"),
                node("Relu", f"s{k}", f"x{k + 1}"),
            ]
        nodes.append(node("Identity", f"x{blocks}"))
        return len(launches_of(nodes, {"x": floats(1, 32, *image)}, {**constants, "one": np.ones(32, np.float32)}))

    assert count(3) - count(1) == 4
    assert count(1) <= 3 + 2


def test_padding_joins_the_convolution_or_the_pool_after_it():
    nodes = [
        node("Transpose", "x", "t", perm=[0, 3, 1, 2]),
        node("Pad", "t amounts", "p"),
        node("Conv", "p w", "c", strides=[2, 2], pads=[1, 0, 0, 0]),
        node("Relu", "c", "r"),
        node("MaxPool", "r", "m", kernel_shape=[3, 3], pads=[1] * 4),
        node("Transpose", "m", perm=[0, 2, 3, 1]),
    ]
    constants = {"w": floats(20, 16, 3, 3), "amounts": [0, 0, 0, 2, 0, 0, 1, 1]}
    convolution, pool = launches_of(nodes, {"x": floats(2, 9, 8, 16)}, constants)
    assert "Relu3" in convolution.ops and "MaxPool4" in pool.ops


def test_arithmetic_on_long_constants_is_done_while_compiling():
    nodes = [node("Add", "variance epsilon", "v"), node("Sqrt", "v", "deviation"), node("Div", "x deviation")]
    constants = {"variance": floats(3000) ** 2, "epsilon": np.float32(0.1)}
    (launch,) = launches_of(nodes, {"x": floats(2, 3000)}, constants)
    assert launch.ops == ("Div2",)


def test_a_value_that_is_also_a_reshaped_result_is_stored_once():
    nodes = [node("Softmax", "x", "p"), node("Reshape", "p shape", "y"), node("MatMul", "p w", "z")]
    source = model_of(nodes, feeds := {"x": floats(6, 20)}, {"shape": [2, 3, 20], "w": floats(20, 8)}, "y z")
    model = niello.load(source)
    assert len(model.explain().kernels) == 2
    for actual, expected in zip(model.run(feeds).values(), run_onnxruntime(source, feeds), strict=True):
        assert_close(actual, expected)
