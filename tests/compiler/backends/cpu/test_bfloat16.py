"""On a CPU without bfloat16 instructions, these run the same kernels with each dot product spelled as two FMAs."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime

import niello
from niello.compiler.backends.cpu import tiling
from niello.tuning import kernels_for


@pytest.fixture
def has_bfloat16(monkeypatch):
    monkeypatch.setattr(tiling, "multiplies_bfloat16", lambda target: True)


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def dense(weights):
    nodes = [node("MatMul", "x w", "p"), node("Relu", "p")]
    return model_of(nodes, {"x": (np.float32, ["rows", len(weights)])}, {"w": weights})


@pytest.mark.parametrize(("depth", "columns"), [(64, 128), (1031, 45)])
def test_a_product_is_that_of_the_rounded_operands(has_bfloat16, any_vectors, depth, columns):
    weights = floats(depth, columns)
    model = niello.load(dense(weights), precision="bf16")
    for rows in (1, 50):
        x = floats(rows, depth)
        x[0, :2] = 1 + 2**-8, 1 + 3 * 2**-8  # Ties.
        x[1:2, -1] = np.uint32(0x7FFFFFFF).view(np.float32)  # Rounding must not carry this NaN into the sign.
        assert_close(model.run({"x": x})["y"], np.maximum(rounded(x) @ rounded(weights), 0), atol=2e-4)


def test_a_convolution_and_each_of_its_kernels(has_bfloat16):
    image, filter_ = floats(1, 33, 9, 9), floats(40, 33, 3, 3)

    def conv(weights):
        return model_of([node("Conv", "x w", strides=[2, 2], pads=[1] * 4)], {"x": image}, {"w": weights})

    model = niello.load(conv(filter_), precision="bf16")
    (expected,) = run_onnxruntime(conv(rounded(filter_)), {"x": rounded(image)})
    assert_close(model.run({"x": image})["y"], expected, atol=1e-4)
    (signature,) = (x for x in model.signatures if "unpackpairs" in x.text)
    inputs = [
        floats(*x.shape).view(x.dtype) & 0xFFFF3FFF if x.dtype.kind == "u" else floats(*x.shape).astype(x.dtype)
        for x in signature.inputs
    ]
    results = [np.empty(signature.outputs[0].shape, np.float32) for _ in kernels_for(signature)]
    for kernel, result in zip(kernels_for(signature), results):
        kernel.run([], inputs, [result])
    for result in results[:-1]:
        assert_close(result, results[-1], atol=1e-4)


def test_it_is_never_the_default_even_after_a_plan_with_it_was_stored(has_bfloat16, tmp_path):
    weights, x = floats(64, 64), floats(3, 64)
    onnx.save(dense(weights), path := tmp_path / "dense.onnx")
    for options in ({"precision": "bf16"}, {"precision": "bf16"}, {}):
        error = np.abs(niello.load(path, **options).run({"x": x})["y"] - np.maximum(x @ weights, 0)).max()
        assert (error > 1e-3) == bool(options)


def test_a_stablehlo_file_gets_it_too(has_bfloat16, tmp_path):
    weights, x = floats(32, 32), floats(3, 32)
    (path := tmp_path / "dense.mlir").write_text(f"""
    func.func @main(%x: tensor<3x32xf32>) -> tensor<3x32xf32> {{
      %w = stablehlo.constant dense<"0x{weights.tobytes().hex()}"> : tensor<32x32xf32>
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (tensor<3x32xf32>, tensor<32x32xf32>) -> tensor<3x32xf32>
      return %y : tensor<3x32xf32>
    }}""")
    model = niello.load(path, precision="bf16")
    (result,) = model.run({model.inputs[0].name: x}).values()
    assert_close(result, rounded(x) @ rounded(weights), atol=2e-4)


def test_the_instruction_is_used_where_there_is_one_and_nothing_is_rounded_elsewhere(monkeypatch):
    monkeypatch.setenv("NIELLO_CPU", "znver4")
    assert "vdpbf16ps" in niello.load(dense(floats(64, 64)), precision="bf16").explain().ir("asm")
    monkeypatch.setenv("NIELLO_CPU", "haswell")
    assert "rounded" not in niello.load(dense(floats(64, 64)), precision="bf16").signatures[0].text


def test_an_unknown_precision_is_refused():
    with pytest.raises(niello.NielloError, match="precision"):
        niello.load(dense(floats(4, 4)), precision="fp8")


def test_an_activation_between_two_products_is_stored_in_16_bits(has_bfloat16):
    first, second, x = floats(64, 96), floats(96, 40) / 8, floats(9, 64)
    nodes = [node("MatMul", "x a", "p"), node("Relu", "p", "h"), node("MatMul", "h b")]
    model = niello.load(model_of(nodes, {"x": x}, {"a": first, "b": second}), precision="bf16")
    assert [signature.outputs[0].dtype.name for signature in model.signatures] == ["bfloat16", "float32"]
    expected = rounded(np.maximum(rounded(x) @ rounded(first), 0)) @ rounded(second)
    assert_close(model.run({"x": x})["y"], expected, atol=2e-2)  # A hidden value may round the other way.


@pytest.mark.parametrize("is_result", [False, True])
def test_images_stay_in_16_bits_through_pools_and_concatenations(has_bfloat16, any_vectors, rng, is_result):
    """All sums are exact, so each value rounds the same way in both runtimes."""
    shapes = {"a": (48, 32, 1, 1), "b": (16, 32, 3, 3), "c": (16, 96, 3, 3)}
    weights = {name: rng.integers(-3, 4, shape).astype(np.float32) for name, shape in shapes.items()}
    feeds = {"x": rng.integers(-40, 40, (2, 32, 9, 11)).astype(np.float32)}
    front = [
        node("Conv", "x a", "p"),
        node("Relu", "p", "left"),
        node("Conv", "x b", "right", pads=[1] * 4),
        node("Concat", "left right x", "joined", axis=1),
        node("MaxPool", "joined", "pooled", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    ]
    back = [node("Conv", "pooled c", pads=[1] * 4)]
    outputs = "y pooled" if is_result else "y"
    model = niello.load(model_of(front + back, feeds, weights, outputs=outputs), precision="bf16")
    (pooled,) = run_onnxruntime(model_of(front, feeds, weights, outputs="pooled"), feeds)
    (expected,) = run_onnxruntime(model_of(back, {"pooled": pooled}, weights), {"pooled": rounded(pooled)})
    results = model.run(feeds)
    np.testing.assert_array_equal(results["y"], expected)
    assert (pooled != rounded(pooled)).any()
    if is_result:
        np.testing.assert_array_equal(results["pooled"], pooled)
    else:
        assert not any(x.outputs[0].dtype == np.float32 and 96 in x.outputs[0].shape for x in model.signatures)


def test_a_ragged_panel_is_rounded_by_the_instruction(monkeypatch):
    monkeypatch.setenv("NIELLO_CPU", "znver4")
    nodes = [node("MatMul", "x a", "p"), node("Relu", "p", "h"), node("MatMul", "h b")]
    proto = model_of(nodes, {"x": floats(9, 64)}, {"a": floats(64, 80), "b": floats(80, 32)})
    assert "ps2bf16" in niello.load(proto, precision="bf16").explain().ir("asm")


@pytest.mark.parametrize("filter_shape", [(32, 8, 5, 5), (32, 1, 13, 13)])
def test_small_groups_stay_in_float32(has_bfloat16, filter_shape):
    feeds = {"x": floats(1, 4 * filter_shape[1], 14, 14)}
    proto = model_of([node("Conv", "x w", group=4)], feeds, {"w": floats(*filter_shape)})
    assert_close(niello.load(proto, precision="bf16").run(feeds)["y"], run_onnxruntime(proto, feeds)[0], atol=1e-4)
