"""Integer products are exact, whichever instruction they run on."""

import dataclasses
import re

import numpy as np
import pytest
from onnx_models import (
    assert_close,
    assert_matches_onnxruntime,
    check_operator,
    compute,
    floats,
    model_of,
    node,
    on_each_device,
    one_operator,
)

import niello
from niello.compiler import pipeline
from niello.compiler.backends.cpu import tiling
from niello.ir import reference
from niello.ir.primitives import Input
from niello.onnx import reader
from niello.runtime.devices.cpu import target
from niello.tuning import kernels_for


def extremes(dtype, *shape, largest=None):
    """Half of the values are at the ends of the range, where a sum would saturate."""
    low, high = (-largest, largest) if largest else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    values = np.random.default_rng(shape).integers(low - (high - low) // 2, high + (high - low) // 2, shape)
    return values.clip(low, high).astype(dtype)


def product_of(weights, left=np.uint8, zeros=None):
    inputs = {"a": (left, ["rows", len(weights)]), "a_zero": (left, [])}
    constants = {"b": weights, "b_zero": np.zeros((), weights.dtype) if zeros is None else zeros}
    return one_operator("MatMulInteger", inputs, constants, inputs="a b a_zero b_zero")


def check_product(weights, left=np.uint8, zeros=None):
    model = niello.load(product_of(weights, left, zeros))
    for rows, zero in [(1, -128), (6, 0), (29, 255)]:
        a, zero = extremes(left, rows, len(weights)), np.array(zero).astype(left)
        expected = (a.astype(np.int32) - zero) @ (weights.astype(np.int32) - (0 if zeros is None else zeros))
        assert_close(model.run({"a": a, "a_zero": zero})["y"], expected)
    return model


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize(("depth", "columns", "largest"), [(1, 4, 64), (67, 21, 64), (2400, 32, 64), (36, 17, 65)])
def test_signed_weights(left, depth, columns, largest):
    check_product(extremes(np.int8, depth, columns, largest=largest), left)


def test_unsigned_weights_with_a_zero_point_for_each_column():
    check_product(extremes(np.uint8, 1031, 19), zeros=extremes(np.uint8, 19))


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("field", [np.uint8, np.int8])
def test_zero_points_leave_a_product_of_bytes(left, field, monkeypatch):
    """As on CPUs whose byte products take any weights. Here the reference multiplies them."""
    monkeypatch.setattr(tiling, "byte_dot", lambda *_: tiling.Dot(np.dtype(field), ""))
    source = product_of(weights := extremes(np.uint8, 30, 7), left, zeros := extremes(np.uint8, 7))
    graph = pipeline.optimize(reader.read(source).to_graph(), target.host())
    assert "group=4" in str(graph)
    feeds = {"a": (a := extremes(left, 5, 30)), "a_zero": np.array(9, left)}
    given = {node: feeds[node.op.name] for node in graph.nodes if isinstance(node.op, Input)}
    (result,) = reference.evaluate(graph.results, given, {"rows": 5})
    assert_close(result, (a.astype(np.int32) - 9) @ (weights.astype(np.int32) - zeros))


@pytest.mark.parametrize("name", ["nehalem", "haswell", "alderlake", "skylake-avx512", "cascadelake"])
@pytest.mark.parametrize("largest", [64, 127])
def test_code_for_a_named_cpu_runs(name, largest, monkeypatch):
    if target.named(name).missing_on(target.host()):
        pytest.skip(f"this machine cannot run code for {name}")
    monkeypatch.setenv("NIELLO_CPU", name)
    check_product(extremes(np.int8, 40, 70, largest=largest))


def test_the_shapes_for_avx512_run_on_any_cpu(monkeypatch):
    wide = dataclasses.replace(target.host(), vector_bytes=64, registers=32)
    monkeypatch.setattr(target, "current", lambda: wide)
    check_product(extremes(np.int8, 40, 128, largest=64))


@pytest.mark.parametrize(
    ("name", "largest", "instruction"),
    [
        ("haswell", 64, r"vpmaddubsw\s.*%ymm"),
        ("haswell", 127, r"vpmaddwd\s.*%ymm"),
        ("skylake-avx512", 127, r"vpmaddwd\s.*%zmm"),
        ("alderlake", 127, r"vpdpbusd\s.*%ymm"),
        ("cascadelake", 127, r"vpdpbusd\s.*%zmm"),
        ("neoverse-n1", 127, r"sdot\sv"),
        ("cortex-a72", 127, r"mla\sv"),
    ],
)
def test_the_instruction_is_used(name, largest, instruction, monkeypatch):
    monkeypatch.setenv("NIELLO_CPU", name)
    assembly = niello.load(product_of(extremes(np.int8, 64, 64, largest=largest))).explain().ir("asm")
    assert re.search(instruction, assembly)
    assert ("pmaddubsw" in assembly) == (largest == 64)


@pytest.mark.parametrize("name", ["alderlake", "cascadelake"])
def test_pairs_use_vnni_too(name, monkeypatch):
    monkeypatch.setenv("NIELLO_CPU", name)
    source = one_operator("MatMulInteger", dict.fromkeys("ab", (np.int8, [64, 64])))
    assert "vpdpwssd" in niello.load(source).explain().ir("asm")


@on_each_device
@pytest.mark.parametrize("depth", [0, 1, 33])
def test_batches_with_both_operands_as_inputs(device, depth):
    a, b, zeros = extremes(np.uint8, 3, 7, depth), extremes(np.int8, 3, depth, 18), extremes(np.uint8, 3, 7, 1)
    result = compute(device, "MatMulInteger", {"a": a, "b": b, "zeros": zeros})
    assert_close(result, (a.astype(np.int32) - zeros) @ b.astype(np.int32))


@pytest.mark.parametrize(("channels", "groups", "outputs"), [(3, 1, 20), (18, 2, 10), (9, 9, 9)])
def test_a_convolution_pads_with_the_zero_point(channels, groups, outputs):
    constants = {"w": extremes(np.uint8, outputs, channels // groups, 3, 3), "z": np.uint8(200), "v": np.uint8(3)}
    check_operator(
        "cpu", "ConvInteger", {"x": extremes(np.uint8, 2, channels, 6, 5)}, constants, pads=[1] * 4, group=groups
    )


def test_int32_values_that_need_their_width_keep_it():
    a, b = extremes(np.int32, 5, 9, largest=40_000), extremes(np.int32, 9, 16, largest=100)
    assert_close(compute("cpu", "MatMul", {"a": a}, {"b": b}), a @ b)


def test_the_general_solver_reads_packed_weights():
    model = niello.load(product_of(extremes(np.int8, 10, 5, largest=64)))
    (signature,) = (x for x in model.signatures if "contract" in x.text)
    inputs = [extremes(x.dtype, *(n if isinstance(n, int) else 3 for n in x.shape)) & 0x3F for x in signature.inputs]
    inputs = [x * -0x01010101 if x.ndim == 3 else x for x in inputs]
    *results, expected = (np.empty((3, 5), np.int32) for _ in kernels_for(signature))
    for kernel, result in zip(kernels_for(signature), [*results, expected]):
        kernel.run([3], inputs, [result])
    for result in results:
        assert_close(result, expected)


@pytest.mark.parametrize(
    ("op_type", "shapes", "axis", "options", "is_integer"),
    [
        ("MatMul", [(2, 5, 70), (70, 20)], 1, {}, True),
        ("Gemm", [(5, 70), (20, 70)], 0, {"transB": 1}, True),
        ("Conv", [(1, 9, 6, 6), (20, 9, 3, 3)], 0, {"pads": [1] * 4}, True),
        ("ConvTranspose", [(1, 12, 5, 6), (12, 16, 4, 3)], 1, {"strides": [2, 2], "pads": [1] * 4}, True),
        ("ConvTranspose", [(1, 12, 5, 6), (12, 16, 2, 2)], 0, {"strides": [2, 2]}, False),
        ("MatMul", [(5, 70), (70, 20)], 0, {}, False),
    ],
)
def test_a_product_of_dequantized_tensors(op_type, shapes, axis, options, is_integer):
    """It is taken on the integers unless the scale varies along the sum. The weights are never converted in a run."""
    nodes = [
        node("DequantizeLinear", "x x_scale x_zero", "a"),
        node("DequantizeLinear", "w w_scale w_zero", "b", axis=axis),
        node(op_type, "a b", **options),
    ]
    feeds, count = {"x": extremes(np.uint8, *shapes[0])}, shapes[1][axis]
    constants = {"x_scale": np.float32(0.002), "x_zero": np.uint8(99), "w": extremes(np.int8, *shapes[1])}
    constants |= {"w_scale": abs(floats(count)) / 300, "w_zero": extremes(np.int8, count, largest=5)}
    model = model_of(nodes, feeds, constants)
    assert_matches_onnxruntime(model, "cpu", feeds)
    text = niello.load(model).explain().ir("optimized")
    assert "unpack" in text
    assert ("widened" in text) == is_integer


@pytest.mark.parametrize("device", ["cpu", "gpu", "reference"])
def test_a_product_of_no_depth_is_zero(device):
    inputs = {"a": (np.uint8, [3, 2, "depth"]), "b": (np.uint8, [3, "depth", 16])}
    model = niello.load(model_of([node("MatMulInteger", "a b")], inputs), device=device)
    result = model.run({"a": np.ones((3, 2, 0), np.uint8), "b": np.ones((3, 0, 16), np.uint8)})["y"]
    np.testing.assert_array_equal(result, np.zeros((3, 2, 16), np.int32), strict=True)


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize(("channels", "zero"), [(3, 7), (22, 0), (64, 101), (22, None)])
def test_a_convolution_of_bytes_is_padded_with_its_zero_point(left, channels, zero):
    """None is a zero point that arrives as data."""
    feeds, zeros = {"x": extremes(left, 2, channels, 9, 7)}, {"zero": np.array(55 if zero is None else zero, left)}
    feeds, constants = (feeds | zeros, {}) if zero is None else (feeds, zeros)
    constants["w"] = extremes(np.int8, 20, channels, 3, 3, largest=64)
    proto = one_operator("ConvInteger", feeds, constants, inputs="x w zero", pads=[1, 2, 0, 1], strides=[1, 2])
    assert_matches_onnxruntime(proto, "cpu", feeds)
    assert any("group=4" in str(signature) for signature in niello.load(proto).signatures)
