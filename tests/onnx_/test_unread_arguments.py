"""What a converter does not read is refused, unless the operator itself has no use for it."""

import numpy as np
import pytest
from onnx_models import assert_close, check_operator, compute, floats

import niello
from niello.onnx.operators import CONVERTERS

X = floats(1, 2, 4, 6)
SCALE = np.array(0.1, np.float32)


@pytest.mark.parametrize(
    ("op_type", "constants", "options"),
    [
        ("QuantizeLinear", {"scale": SCALE}, {"axis": 3, "saturate": 0}),
        ("Dropout", {}, {"ratio": 0.2, "opset": 10}),
        ("Dropout", {"ratio": SCALE}, {"seed": 1}),
        ("Pad", {"pads": [0, 0, 1, 1] * 2, "fill": SCALE}, {"mode": "edge"}),
        ("MaxPool", {}, {"kernel_shape": [2, 2], "storage_order": 1, "auto_pad": "VALID", "pads": [0] * 4}),
        ("ReduceSum", {"axes": [1]}, {"noop_with_empty_axes": 1}),
        ("BatchNormalization", dict.fromkeys("abcd", np.float32([1, 2])), {"momentum": 0.5}),
        (
            "Resize",
            {"roi": np.float32([0] * 4 + [1] * 4), "scales": np.float32([1, 1, 2, 2])},
            {"mode": "linear", "nearest_mode": "floor", "cubic_coeff_a": -0.5, "extrapolation_value": 1.0},
        ),
    ],
)
def test_what_has_no_bearing_is_accepted(op_type, constants, options):
    check_operator("reference", op_type, {"x": X}, constants, **options)


def test_a_converter_cannot_overlook_anything(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "Trilu", lambda call: call[0])
    compute("reference", "Trilu", {"x": X}, upper=1)
    with pytest.raises(niello.UnsupportedError, match="upper"):
        compute("reference", "Trilu", {"x": X}, upper=0)
    with pytest.raises(niello.UnsupportedError, match="input 1"):
        compute("reference", "Trilu", {"x": X}, {"k": 1})


def test_stash_type_sets_the_precision():
    huge = {"x": np.float32([[3e30, 4e30]])}
    result = compute("reference", "RMSNormalization", huge, {"scale": np.float32([1, 1])}, stash_type=11, opset=23)
    assert_close(result, np.float32([[3, 4]]) / np.float32(12.5**0.5))
