"""Block-quantised weights in each of their spellings, against ONNX Runtime. Constant ones stay packed."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime

import niello
from niello.ir.primitives import Dequantize, NarrowProduct, RoundBlocks

ROWS = 1, 19
INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4


@pytest.fixture(params=["cpu", "haswell", "gpu", "reference"])
def load(request, monkeypatch):
    device = "cpu" if request.param == "haswell" else request.param
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    if request.param == "haswell":
        from niello.runtime.devices.cpu import target

        monkeypatch.setenv("NIELLO_CPU", "haswell")
        if target.current().missing_on(target.host()):
            pytest.skip("this CPU cannot run AVX2")
    return lambda model: niello.load(model, device=device)


def integers(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def contrib_model(nodes, inputs, constants, outputs=None):
    model = model_of(nodes, inputs, constants, outputs, opset=21)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def primitives(model):
    return {type(node.op) for signature in model.signatures for node in signature.nodes}


def assert_packed(model):
    assert primitives(model) & {Dequantize, NarrowProduct}


def n_bits(depth, width, bits, block, zeros=None, groups=None, dtype=np.float32, level=0, fed=""):
    """The model, and the feeds among its weights. With `groups`, ONNX Runtime misreads packed zero points."""
    count = -(-depth // block)
    weights = {
        "b": integers(np.uint8, width, count, block * bits // 8),
        "s": floats(width * count, dtype=dtype) / 2**bits,
    }
    if zeros:
        is_packed = zeros == "packed"
        weights["z"] = (
            integers(np.uint8, width, -(-count * bits // 8)) if is_packed else floats(width, count, dtype=dtype)
        )
    if groups:
        rng = np.random.default_rng(depth)
        weights["g"] = np.int32(rng.permutation(depth) // block if groups == "full" else rng.integers(0, count, depth))
    weights["bias"] = floats(width, dtype=dtype)
    names = " ".join(name if name in weights else "_" for name in ("b", "s", "z", "g", "bias"))
    options = {"K": depth, "N": width, "bits": bits, "block_size": block, "accuracy_level": level}
    feeds = {name: weights.pop(name) for name in fed.split()}
    product = node("MatMulNBits", f"a {names}", domain="com.microsoft", **options)
    return contrib_model([product], {"a": (dtype, [1, "rows", depth]), **feeds}, weights), feeds


def check_product(loaded, oracle, depth, feeds=(), dtype=np.float32, peaks=np.s_[::32]):
    """The left operand's blocks are whole multiples of a 127th of their largest, so that rounding loses nothing."""
    for rows in ROWS:
        a = np.random.default_rng(rows).integers(-127, 128, (1, rows, depth))
        a[..., peaks] = 127
        given = {"a": (a / 128).astype(dtype), **dict(feeds)}
        (expected,) = oracle(given)
        tolerance = 2e-6 if dtype == np.float32 else 2e-3
        assert_close(loaded.run(given)["y"], expected, 0, tolerance * abs(expected).max())


@pytest.mark.parametrize(
    "form",
    [
        (96, 40, 4, 32),
        (72, 33, 4, 16, "packed"),
        (200, 64, 2, 64, "packed"),
        (256, 70, 8, 128, "packed"),
        (128, 5, 4, 64, "float"),
        (128, 40, 4, 32, "float", "full"),
        (160, 40, 4, 128, "packed", None, np.float16),
    ],
    ids=lambda form: " ".join(getattr(x, "__name__", str(x)) for x in form),
)
@pytest.mark.parametrize("level", [0, 4])
def test_matmul_n_bits(load, form, level):
    loaded, exact = load(n_bits(*form, level=level)[0]), n_bits(*form)[0]
    options = {
        "dtype": (*form[6:], np.float32)[0],
        "peaks": np.s_[:: 2 if "full" in form else 32],
    }  # Groups shuffle them.
    check_product(loaded, lambda feeds: run_onnxruntime(exact, feeds), form[0], **options)
    assert_packed(loaded)


@pytest.mark.parametrize(("level", "block", "rounds"), [(0, 32, False), (3, 32, False), (4, 16, False), (4, 32, True)])
def test_activations_are_rounded_only_as_the_accuracy_level_allows(level, block, rounds):
    assert (RoundBlocks in primitives(niello.load(n_bits(96, 40, 4, block, level=level)[0]))) == rounds


@pytest.mark.parametrize(("groups", "fed"), [(None, "b s z"), (None, "s"), ("full", "g"), ("uneven", "")])
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_matmul_n_bits_with_weights_that_cannot_be_packed(device, groups, fed):
    model, feeds = n_bits(96, 9, 4, 32, "float" if groups else "packed", groups, fed=fed)
    check_product(niello.load(model, device=device), lambda given: run_onnxruntime(model, given), 96, feeds)


def dequantizing(dtype, shape, axis, block, has_zeros, scales=np.float32):
    blocks = [-(-extent // block) if k == axis else extent for k, extent in enumerate(shape)]
    weights = {"q": integers(dtype, *shape), "s": floats(*blocks, dtype=scales) / 8}
    weights |= {"z": integers(dtype, *blocks)} if has_zeros else {}
    return node("DequantizeLinear", " ".join(weights), "w", axis=axis, block_size=block), weights


def evaluate(model):
    return lambda feeds: ReferenceEvaluator(model).run(None, feeds)


@pytest.mark.parametrize(
    ("dtype", "shape", "block", "has_zeros", "scales"),
    [
        (INT4, (96, 40), 32, False, np.float32),
        (UINT4, (70, 33), 48, True, np.float16),
        (np.int8, (50, 34), 99, True, np.float32),
    ],
)
def test_dequantized_matrix_in_matmul(load, dtype, shape, block, has_zeros, scales):
    first, weights = dequantizing(dtype, shape, 0, block, has_zeros, scales)
    model = contrib_model([first, node("MatMul", "a w")], {"a": (scales, [1, "rows", shape[0]])}, weights)
    check_product(loaded := load(model), evaluate(model), shape[0], dtype=scales)
    assert_packed(loaded)


@pytest.mark.parametrize("scales", [np.float32, np.float16])
@pytest.mark.parametrize("block", [32, 7])
def test_dequantized_table_in_gather_and_gemm(load, block, scales):
    first, weights = dequantizing(INT4, (45, 80), 1, block, True, scales)
    nodes = [first, node("Gather", "w ids", "rows"), node("Gemm", "rows w", transB=1)]
    feeds = {"ids": np.array([44, 0, -3])}
    loaded = load(model := contrib_model(nodes, feeds, weights, "rows y"))
    for actual, expected in zip(loaded.run(feeds).values(), evaluate(model)(feeds), strict=True):
        assert_close(actual, expected, 0, (1e-6 if scales == np.float32 else 2e-3) * abs(expected).max())
    assert bool(primitives(loaded) & {Dequantize}) == (block == 32)


@pytest.mark.parametrize(
    ("dtype", "shape", "bits", "axes", "has_zeros"),
    [
        (np.uint8, (37, 48), 4, (0, 1), True),
        (np.uint8, (37, 64), 8, (0, 1), False),
        (np.uint8, (5, 3, 24), 2, (0, 2), True),
        (INT4, (37, 70), 4, (0, 1), True),
        (UINT4, (70, 9), 4, (0, 0), False),
        (INT4, (3, 70, 9), 4, (2, 1), True),
        (INT4, (3, 70, 9), 4, (1, 1), True),
        (ml_dtypes.float8_e4m3fn, (9, 40), 4, (0, 1), False),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_gather_block_quantized(device, dtype, shape, bits, axes, has_zeros):
    each = 8 // bits if dtype == np.uint8 else 1
    blocks = [-(-extent * each // 32) if k == axes[1] else extent for k, extent in enumerate(shape)]
    weights = {
        "q": floats(*shape, dtype=dtype) if "float" in dtype.__name__ else integers(dtype, *shape),
        "s": floats(*blocks),
    }
    weights |= {"z": integers(dtype, *blocks[:-1], -(-blocks[-1] // each))} if has_zeros else {}
    options = {"bits": bits, "block_size": 32, "gather_axis": axes[0], "quantize_axis": axes[1]}
    gather = node("GatherBlockQuantized", "q ids s" + " z" * has_zeros, domain="com.microsoft", **options)
    feeds = {"ids": np.array([[4, -1, 0], [shape[axes[0]] - 2, 999, -999]])}
    model = contrib_model([gather], feeds, weights)
    assert_close(niello.load(model, device=device).run(feeds)["y"], *run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("K", 128, "K is 128"), ("N", 41, "reshape"), ("bits", 3, "bits 3"), ("block_size", 0, "positive")],
)
def test_attributes_that_do_not_fit_the_weights_are_refused(name, value, words):
    model, _ = n_bits(96, 40, 4, 32)
    next(x for x in model.graph.node[0].attribute if x.name == name).i = value
    with pytest.raises(niello.NielloError, match=words):
        niello.load(model, device="reference")


MEASURE = """
import re, sys, numpy as np, niello, niello.onnx.reader, niello.compiler.pipeline
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
def use(path): return niello.load(path).run({"ids": np.array([1, 2])})
use(sys.argv[1])
before = peak()
use(sys.argv[2])
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("is_external", [False, True])
def test_loading_takes_about_the_memory_of_the_file(tmp_path, is_external):
    """Each spelling has half of the weights, and the table is tied to the last product."""

    def write(count):
        width, options = 1024, {"domain": "com.microsoft", "block_size": 128}
        rng = np.random.default_rng(count)
        weights = {"b": rng.integers(0, 256, (width, 8, 64), np.uint8), "s": floats(width, 8), "flat": [width, -1]}
        nodes = [node("Reshape", "b flat", "table"), node("GatherBlockQuantized", "table ids s", "x0", **options)]
        for k in range(count):
            weights[f"b{k}"] = rng.integers(0, 256, (width, 8, 64), np.uint8)
            weights |= {f"q{k}": rng.integers(0, 16, (width, width), np.uint8).view(INT4), f"s{k}": floats(8, width)}
            nodes.append(node("MatMulNBits", f"x{k} b{k} s", f"h{k}", K=width, N=width, **options))
            nodes.append(node("DequantizeLinear", f"q{k} s{k}", f"w{k}", axis=0, block_size=128))
            nodes.append(node("MatMul", f"h{k} w{k}", f"x{k + 1}"))
        nodes.append(node("MatMulNBits", f"x{count} b s", K=width, N=width, **options))
        path = tmp_path / f"{count}.onnx"
        onnx.save(contrib_model(nodes, {"ids": (np.int64, ["n"])}, weights), path, save_as_external_data=is_external)
        return path

    paths = write(1), write(48)
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    grown = int(subprocess.run([sys.executable, "-c", MEASURE, *paths], check=True, capture_output=True).stdout)
    assert grown < 1.3 * stored


def test_tied_embeddings_are_one_constant():
    weights = {
        "b": integers(np.uint8, 300, 2, 16),
        "s": floats(300, 2),
        "table": integers(np.uint8, 300, 2, 16).reshape(300, 32),
    }
    options = {"domain": "com.microsoft", "block_size": 32}
    nodes = [
        node("GatherBlockQuantized", "table ids s", "x", **options),
        node("MatMulNBits", "x b s", K=64, N=300, **options),
    ]
    assert len(niello.load(contrib_model(nodes, {"ids": (np.int64, ["n"])}, weights))._plan.constants) == 1
