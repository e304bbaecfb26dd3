"""The 8-bit floats and the types narrower than a byte, beyond the standard's node tests. `ml_dtypes` is the oracle."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_close, code, declare, floats, model_of, node, on_each_device

import niello

NAMES = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float6_e2m3fn float6_e3m2fn float4_e2m1fn"
FLOATS = [np.dtype(name) for name in NAMES.split()]
INTEGERS = [np.dtype(name) for name in ("int4", "uint4", "int2", "uint2")]
POWERS = np.dtype(ml_dtypes.float8_e8m0fnu)
OPSET = onnx.defs.onnx_opset_version()


def every(dtype):
    bits = (ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(1 << bits, dtype=np.uint8).view(dtype)


@pytest.mark.parametrize("device", ["cpu", "gpu", "reference"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_to_the_nearest_with_ties_to_even(dtype, device):
    exact = np.unique(every(dtype).astype(np.float32))
    exact = exact[np.isfinite(exact)]
    steps = np.concatenate([exact, [2 * exact[-1] - exact[-2]]])
    ties = np.float32([*(steps[1:] + steps[:-1]) / 2, 0])
    x = np.concatenate(
        [exact, ties, *(np.nextafter(ties, np.float32(x)) for x in (-1e9, 1e9)), np.float32([1e30, np.inf])]
    )
    feeds = {"x": np.concatenate([x, -x]), "codes": every(dtype)}
    nodes = [node("Cast", "x", "free", to=code(dtype), saturate=0), node("Cast", "x", "held", to=code(dtype))]
    model = model_of(
        [*nodes, node("Cast", "codes", "back", to=code(np.float32))], feeds, outputs="free held back", opset=OPSET
    )
    free, held, back = niello.load(model, device=device).run(feeds).values()
    assert_close(free, feeds["x"].astype(dtype))
    assert held.tobytes() == feeds["x"].clip(exact[0], exact[-1]).astype(dtype).tobytes()
    assert_close(back, every(dtype).astype(np.float32), 0, 0)


@on_each_device
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_as_they_are_told(device, mode):
    x = np.float32(np.outer([2.0**-127, 2.0**-126, 0.25, 1, 2.0**126], [1, 1.25, 1.5, 1.75]))
    model = model_of([node("Cast", "x", to=code(POWERS), round_mode=mode)], {"x": x}, opset=OPSET)
    assert_close(niello.load(model, device=device).run({"x": x})["y"], numpy_helper.to_float8e8m0(x, True, mode))


@on_each_device
@pytest.mark.parametrize("dtype", [*INTEGERS[::2], FLOATS[0], FLOATS[2], FLOATS[-1]], ids=str)
def test_they_move_through_views_branches_and_loops(dtype, device):
    def body(nodes, inputs):
        return helper.make_graph(nodes, "body", inputs, [onnx.ValueInfoProto(name=x.output[0]) for x in nodes])

    rounds = [node("Identity", "going", "again"), node("Transpose", "state", "next"), node("Identity", "state", "row")]
    parameters = [declare("k", (np.int64, [])), declare("going", (bool, [])), onnx.ValueInfoProto(name="state")]
    nodes = [
        node("Pad", "x pads", "padded"),
        node(
            "If",
            "flag",
            "chosen",
            then_branch=body([node("Identity", "padded", "a")], []),
            else_branch=body([node("Reshape", "w square", "b")], []),
        ),
        node("Loop", "count yes chosen", "last rows", body=body(rounds, parameters)),
        node("Flatten", "rows", "y"),
    ]
    x, w = ((floats(*shape) * 2).astype(dtype) for shape in ((3, 5), (25,)))
    constants = {"w": w, "pads": [1, 0, 1, 0], "square": [5, 5], "yes": True}
    feeds = {"x": x, "flag": np.array(True), "count": np.array(3)}
    loaded = niello.load(model_of(nodes, feeds, constants, "y last", OPSET), device=device)
    assert [each.dtype for each in (loaded.inputs[0], *loaded.outputs)] == [dtype] * 3
    for flag, first in [(True, np.pad(x, [(1, 1), (0, 0)])), (False, w.reshape(5, 5))]:
        y, last = loaded.run(feeds | {"flag": np.array(flag)}).values()
        assert_close(y, np.stack([first, first.T, first]).reshape(3, 25))
        assert_close(last, first.T)


@pytest.mark.parametrize("storage", ["raw", "listed", "external"])
@pytest.mark.parametrize("dtype", [*INTEGERS, FLOATS[0], FLOATS[4], FLOATS[-1]], ids=str)
def test_initializers_are_read_and_saved(tmp_path, dtype, storage):
    w, x = (floats(67, 71) * 2).astype(dtype), floats(3).astype(dtype)
    nodes = [node("Cast", "w", "same", to=code(dtype)), node("Cast", "x", "wide", to=code(np.float32))]
    model = model_of(nodes, {"x": x}, {"w": w}, "same wide", OPSET)
    if storage == "listed":
        model.graph.initializer[0].CopyFrom(helper.make_tensor("w", code(dtype), w.shape, w.ravel()))
    expected = ReferenceEvaluator(model).run(None, {"x": x})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=storage == "external")
    niello.load(tmp_path / "m.onnx").save(tmp_path / "m.niello")
    for name, device in [("m.onnx", "cpu"), ("m.niello", "cpu"), ("m.niello", "reference")]:
        for actual, wanted in zip(niello.load(tmp_path / name, device=device).run({"x": x}).values(), expected):
            assert_close(actual, wanted)


def test_nothing_else_takes_them():
    x = floats(2, 2).astype(FLOATS[2])
    for operator in node("Add", "x x"), node("FusedMatMul", "x x", domain="com.microsoft"):
        with pytest.raises(TypeError, match="float8_e5m2"):
            niello.load(model_of([operator], {"x": x}), device="reference")
    with pytest.raises(TypeError, match="takes float8_e5m2"):
        niello.load(model_of([node("Identity", "x")], {"x": x}), device="reference").run({"x": x.view(np.uint8)})
