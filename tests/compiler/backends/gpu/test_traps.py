"""The ways in which the chain from MLIR through wgpu to a driver goes wrong in silence, and the adapter's limits."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import assert_close, code, compute, floats, model_of, node, one_operator, run

import niello
from niello import stablehlo
from niello.runtime import devices
from niello.webnn import MLGraphBuilder, ml

pytestmark = pytest.mark.usefixtures("gpu")


def load(nodes, inputs, constants=None, outputs=None):
    return niello.load(model_of(nodes, inputs, constants, outputs), device="gpu")


def assert_matches_reference(model, feeds):
    for actual, expected in zip(run(model, feeds, "gpu"), run(model, feeds, "reference"), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_signed_operations_keep_their_sign(dtype):
    nodes = [node("Div", "a b", "quotient"), node("Max", "a b", "most"), node("Cast", "a", "real", to=code(np.float32))]
    feeds = {"a": np.array([-9, 9, -9], dtype), "b": np.array([4, -4, -4], dtype)}
    results = load(nodes, feeds, outputs="quotient most real").run(feeds)
    assert [x.tolist() for x in results.values()] == [[-2, -2, 2], [4, 9, -4], [-9, 9, -9]]


def test_a_widened_index_is_still_negative():
    assert compute("gpu", "Gather", {"x": np.float32([5, 6, 7]), "at": np.int32([-1, 0])}).tolist() == [7, 5]


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float32, np.float64])
def test_colliding_updates(reduction, dtype, rng):
    count = 40 if reduction == "mul" else 3000
    feeds = {"x": rng.integers(-3, 3, 7).astype(dtype), "at": rng.integers(-6, 0, count)}
    feeds["new"] = rng.choice([-2, -1, 1, 3], count).astype(dtype)
    assert_matches_reference(one_operator("ScatterElements", feeds, reduction=reduction), feeds)


@pytest.mark.parametrize(("op_type", "identity"), [("ReduceProd", 1), ("ReduceMax", -np.inf)])
def test_a_loop_that_never_runs_leaves_the_identity(op_type, identity):
    model = load([node(op_type, "x axes")], {"x": (np.float32, [3, "n"])}, {"axes": [1]})
    model.run({"x": floats(3, 5)})  # This leaves something stale.
    assert model.run({"x": floats(3, 0)})["y"].tolist() == [[identity]] * 3


@pytest.mark.parametrize("shape", [(2, 70_000), (1, 2_500_000), (70_000, 2)])
def test_loops_longer_than_a_driver_allows_are_split(shape, rng):
    axis, x = int(np.argmax(shape)), rng.integers(-9, 10, shape, np.int32)
    nodes = [node("ReduceSum", "x axes", "total"), node("CumSum", "x axis", "running")]
    model = load(nodes, {"x": (np.int32, ["m", "n"])}, {"axes": [axis], "axis": axis}, "total running")
    total, running = model.run({"x": x}).values()
    np.testing.assert_array_equal(total, x.sum(axis, keepdims=True))
    np.testing.assert_array_equal(running, x.cumsum(axis))


def test_a_product_deeper_than_a_driver_allows_is_split():
    a, b = np.ones((1, 70_000), np.float32), np.ones((70_000, 4), np.float32)
    assert compute("gpu", "MatMul", {"a": a, "b": b}).tolist() == [[70_000] * 4]


def test_a_loop_that_the_driver_cuts_short_is_an_error(gpu):
    nodes = [node("Add", "a b", "s"), node("ReduceSum", "s axes")]
    model = load(nodes, {"a": (np.int32, ["batch", "m", 1]), "b": (np.int32, [1, 1, "n"])}, {"axes": [1, 2]})
    feeds = {"a": np.ones((1, 8300, 1), np.int32), "b": np.zeros((1, 1, 8300), np.int32)}
    if gpu.loop_limit:
        with pytest.raises(niello.DeviceError, match="65,535 iterations"):
            model.run(feeds)
    else:
        assert model.run(feeds)["y"].item() == 8300**2


def test_a_count_beyond_32_bits_is_refused():
    nodes, feeds = [node("Add", "a b", "s"), node("ReduceSum", "s")], {"a": floats(50_000, 1), "b": floats(1, 50_000)}
    for inputs in (feeds, {"a": (np.float32, ["m", 1]), "b": (np.float32, [1, "n"])}):
        with pytest.raises(niello.NielloError, match=r"2500000000.* 32 bits"):
            load(nodes, inputs).run(feeds)


def test_a_slice_up_to_the_largest_int64():
    feeds = {"x": floats(7), "start": np.int64([2]), "end": np.int64([2**63 - 1])}
    assert_close(compute("gpu", "Slice", feeds), feeds["x"][2:])


def test_more_workgroups_than_one_dimension_has():
    x = np.arange(65_536 * 128 + 5, dtype=np.int32)
    np.testing.assert_array_equal(compute("gpu", "Neg", {"x": x}), -x)


def test_the_driver_cannot_simplify_away_nan_and_infinity():
    nodes = [node("Sub", "x x", "same"), node("Mul", "x zero", "scaled"), node("Relu", "x", "relu")]
    nodes += [node("Add", "x big", "t"), node("Sub", "t big", "back"), node("Min", "x never", "least")]
    constants = {"zero": np.float32(0), "big": np.float32(2**23), "never": np.float32(np.inf)}
    feeds = {"x": np.float32([np.nan, np.inf, -np.inf, 1.25])}
    with np.errstate(invalid="ignore"):
        assert_matches_reference(model_of(nodes, feeds, constants, "same scaled relu back least"), feeds)


def test_every_float16_keeps_its_bits():
    text = """func.func @main(%arg0: tensor<65536xui16>) -> (tensor<65536xf16>, tensor<65536xi16>) {
      %0 = stablehlo.bitcast_convert %arg0 : (tensor<65536xui16>) -> tensor<65536xf16>
      %1 = stablehlo.reverse %0, dims = [0] : tensor<65536xf16>
      %2 = stablehlo.bitcast_convert %1 : (tensor<65536xf16>) -> tensor<65536xi16>
      return %0, %2 : tensor<65536xf16>, tensor<65536xi16> }"""
    bits = np.arange(65536).astype(np.uint16)
    halves, back = stablehlo.load(text, device="gpu").run({"arg0": bits}).values()
    np.testing.assert_array_equal(halves.astype(np.float32), bits.view(halves.dtype).astype(np.float32))
    np.testing.assert_array_equal(back[::-1], bits.view(np.int16))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("op_type", "function"), [("Sin", np.sin), ("Tan", np.tan)])
def test_angles_of_any_size(op_type, function, dtype, rng):
    x = (rng.standard_normal(2000) * 2.0 ** rng.integers(-9, np.finfo(dtype).maxexp - 3, 2000)).astype(dtype)
    expected = function(x.astype(np.float64)).astype(dtype)
    assert_close(compute("gpu", op_type, {"x": x}), expected, 8 * np.finfo(dtype).eps, 0)


def test_a_type_that_the_adapter_lacks_is_named(limit):
    limit(features=())
    with pytest.raises(niello.UnsupportedError, match=r"needs float64.* lacks"):
        compute("gpu", "Abs", {"x": np.ones(3)})


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, ml_dtypes.bfloat16])
def test_narrow_types_need_no_feature(dtype, limit):
    limit(features=())
    x = np.array([200, 99, 3], dtype)
    assert_close(compute("gpu", "Mul", {"a": x, "b": x[::-1]}), x * x[::-1], 0, 0)


def test_a_buffer_past_the_limit_is_named(gpu):
    side = int((gpu.tensor_bytes // 4) ** 0.5) + 1
    feeds = {"a": floats(side, 1), "b": floats(1, side)}
    with pytest.raises(niello.DeviceError, match=rf"float32\[{side}, {side}\].* limits a buffer to"):
        compute("gpu", "Add", feeds)
    nodes = [node("Add", "a b", "s"), node("MatMul", "s a")]
    with pytest.raises(niello.DeviceError, match="limits a buffer to"):
        load(nodes, feeds).run(feeds)


def test_a_vocabulary_past_the_limit_is_cut_into_parts(limit):
    limit(buffer_bytes=8192)
    table, ids = floats(301, 24), np.array([[0, 75, 76, 150, 151, 300, -1]])
    nodes = [node("Gather", "table ids", "rows"), node("MatMul", "rows tied")]
    model = model_of(nodes, {"ids": ids[:, :6]}, {"table": table, "tied": table.T})
    assert_matches_reference(model, {"ids": ids[:, 1:]})
    with pytest.raises(IndexError, match="index 301 is out of range for an axis of size 301"):
        niello.load(model, device="gpu").run({"ids": ids[:, :6] + 1})


@pytest.mark.parametrize("bindings", [8, None])
def test_a_group_with_more_operands_than_bindings(bindings, gpu, limit):
    limit(bindings=bindings or gpu.bindings)
    feeds = {f"x{k}": floats(5, seed=k) for k in range(12 if bindings else 36)}
    nodes = [node("Add", f"{f's{k - 1}' if k else 'x0'} x{k}", f"s{k}") for k in range(len(feeds))]
    model = model_of(nodes, feeds, outputs=" ".join(f"s{k}" for k in range(len(feeds))[-7:]))
    assert max(len(x.inputs) + len(x.outputs) for x in niello.load(model, device="gpu").signatures) > (bindings or 32)
    assert_matches_reference(model, feeds)


def test_the_least_that_webgpu_promises_is_enough(limit):
    limit(features=(), threads=256, shared_bytes=16_384, bindings=8)
    nodes = [node("MatMul", "q k", "s"), node("Softmax", "s", "w"), node("MatMul", "w v", "o"), node("MatMul", "o m")]
    feeds = {"q": floats(1, 33, 8), "k": floats(1, 8, 9), "v": floats(1, 9, 70), "m": floats(70, 65) / 8}
    assert_matches_reference(model_of(nodes, feeds), feeds)
    assert devices.create("gpu").target.shared_bytes == 16_384


def test_a_recurrent_layer_needs_no_int64(limit):
    def run(device):
        builder = MLGraphBuilder(context := ml.create_context(device_type=device))
        weights = (builder.constant(floats(2, 12, size) / 3) for size in (5, 4))
        x = builder.input("x", data_type="float32", shape=[3, 2, 5])
        _, sequence = builder.gru(x, *weights, 3, 4, direction="both", return_sequence=True)
        return context.compute(builder.build({"y": sequence}), {"x": floats(3, 2, 5)})["y"]

    limit(features=())
    assert_close(run("gpu"), run("cpu"))
