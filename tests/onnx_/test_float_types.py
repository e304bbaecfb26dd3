"""bfloat16, float16 and float64 models."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, code, compute, floats, model_of, node, on_each_device, run, run_onnxruntime

import niello
from niello.onnx import InferenceSession

BFLOAT16 = ml_dtypes.bfloat16


def block(dtype, rounded_to):
    """A convolution and a transformer's layer, with weights that `rounded_to` holds exactly."""
    nodes = [
        node("Conv", "x filter", "c", pads=[1, 1]),
        node("MaxPool", "c", "m", kernel_shape=[2]),
        node("Transpose", "m", "t", perm=[0, 2, 1]),
        node("LayerNormalization", "t gain", "n"),
        node("MatMul", "n m", "s"),
        node("Softmax", "s", "p"),
        node("MatMul", "p n", "a"),
        node("MatMul", "a w", "d"),
        node("Sigmoid", "d", "g"),
        node("Add", "g t"),
    ]
    weights = {"filter": floats(20, 4, 3) / 9, "gain": floats(20), "w": floats(20, 20) / 4}
    constants = {name: values.astype(rounded_to).astype(dtype) for name, values in weights.items()}
    return model_of(nodes, {"x": (dtype, [2, 4, "length"])}, constants, opset=22)


@on_each_device
@pytest.mark.parametrize(("dtype", "tolerance"), [(BFLOAT16, 4e-2), (np.float16, 5e-3), (np.float64, 1e-5)])
def test_a_model_agrees_with_its_float32_form(device, dtype, tolerance):
    x = floats(2, 4, 23).astype(dtype)
    (expected,) = run_onnxruntime(block(np.float32, dtype), {"x": x.astype(np.float32)})
    (actual,) = run(block(dtype, dtype), {"x": x}, device)
    assert actual.dtype == dtype
    assert_close(actual.astype(np.float32), expected, tolerance, tolerance)


def test_every_bfloat16_and_every_tie_between_two_is_cast_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(BFLOAT16)
    assert_close(compute("cpu", "Cast", {"x": every}, to=code(np.float32)), every.astype(np.float32), 0, 0)
    near = ((np.arange(1 << 16, dtype=np.uint32) << 16)[:, None] + np.uint32([1, 0x7FFF, 0x8000, 0x8001])).view(
        np.float32
    )
    with np.errstate(invalid="ignore"):
        assert_close(compute("cpu", "Cast", {"x": near}, to=code(BFLOAT16)), near.astype(BFLOAT16), 0, 0)


@on_each_device
@pytest.mark.parametrize(
    ("dtype", "expected"), [(np.int8, [-128, 0, 2, 127]), (np.int64, [-300, 0, 2, 2**63 - 1]), (bool, [1, 1, 1, 1])]
)
def test_bfloat16_becomes_an_integer_like_any_float(device, dtype, expected):
    x = np.array([-300, np.nan, 2.75, np.inf], BFLOAT16)
    assert_close(compute(device, "Cast", {"x": x}, to=code(dtype)), np.array(expected, dtype))


def test_bfloat16_through_a_session_from_a_file_twice(tmp_path):
    torch = pytest.importorskip("torch")
    model = model_of([node("Mul", "x w")], {"x": (BFLOAT16, [3])})
    model.graph.initializer.append(onnx.helper.make_tensor("w", code(BFLOAT16), [3], [1.5, -2.0, 2.0**100]))
    onnx.save(model, path := tmp_path / "model.onnx")
    for x in ([2, 3, 0.5], torch.tensor([2, 3, 0.5], dtype=torch.bfloat16)):
        session = InferenceSession(path)
        assert session.get_outputs()[0].type == "tensor(bfloat16)"
        assert_close(session.run(None, {"x": x})[0], np.array([3, -6, 2.0**99], BFLOAT16), 0, 0)
    with pytest.raises(TypeError, match="takes bfloat16"):
        niello.load(path).run({"x": np.zeros(3, np.float16)})
