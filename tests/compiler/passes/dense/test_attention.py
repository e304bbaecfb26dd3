import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime
from signatures import operands_for

import niello
from niello.tuning import kernels_for

CONSTANTS = {"root": np.float32(0.6), "eight": np.float32(8), "zero": np.float32(0), "never": np.float32(-np.inf)}
TURN = node("Transpose", "k", "kt", perm=[0, 1, 3, 2])
SCORES = [TURN, node("MatMul", "q kt", "s")]
WEIGH = node("MatMul", "w v")
GUARD = [node("IsNaN", "p", "bad"), node("Where", "bad zero p", "w")]
CAUSAL = [
    node("Shape", "q", "rows", start=2, end=3),
    node("Shape", "k", "length", start=2, end=3),
    node("Concat", "rows length", "square", axis=0),
    node("ConstantOfShape", "square", "ones", value=onnx.numpy_helper.from_array(np.ones(1, bool))),
    node("Trilu", "ones", "seen", upper=0),
    node("Where", "seen s never", "m"),
]
SPELLINGS = {
    "plain": [*SCORES, node("Softmax", "s", "w"), WEIGH],
    "scaled after": [
        *SCORES,
        node("Div", "s eight", "t"),
        node("Add", "t bias", "m"),
        node("Softmax", "m", "w"),
        WEIGH,
    ],
    "scaled on both sides": [
        TURN,
        node("Mul", "q root", "a"),
        node("Mul", "root kt", "b"),
        node("MatMul", "a b", "s"),
        node("Where", "keep s never", "m"),
        node("Softmax", "m", "p"),
        *GUARD,
        WEIGH,
    ],
    "causal": [*SCORES, *CAUSAL, node("Softmax", "m", "w"), WEIGH],
    "capped, and masked afterwards": [
        *SCORES,
        node("Tanh", "s", "t"),
        node("Softmax", "t", "p"),
        node("Where", "keep p zero", "w"),
        node("MatMul", "w v", "o"),
        node("Relu", "o"),
    ],
    "softmax by hand": [
        *SCORES,
        node("ReduceMax", "s", "top", axes=[3]),
        node("Sub", "s top", "shifted"),
        node("Exp", "shifted", "e"),
        node("Constant", "", "last", value_ints=[3]),
        node("ReduceSum", "e last", "total"),
        node("Div", "e total", "w"),
        WEIGH,
    ],
    "keys first": [
        node("Transpose", "q", "qt", perm=[0, 1, 3, 2]),
        node("Transpose", "v", "vt", perm=[0, 1, 3, 2]),
        node("MatMul", "k qt", "s"),
        node("Softmax", "s", "w", axis=2),
        node("MatMul", "vt w"),
    ],
    "einsum": [
        node("Einsum", "q k", "s", equation="bhqd,bhkd->bhqk"),
        node("Softmax", "s", "w"),
        node("Einsum", "w v", equation="bhqk,bhkd->bqhd"),
    ],
}


def attention_model(nodes, depth=20, columns=24, outputs=None):
    inputs = {
        "q": (np.float32, ["batch", 3, "rows", depth]),
        "k": (np.float32, ["batch", 3, "length", depth]),
        "v": (np.float32, ["batch", 3, "length", columns]),
        "bias": (np.float32, ["batch", 1, 1, "length"]),
        "keep": (bool, ["rows", "length"]),
    }
    return model_of(nodes, inputs, CONSTANTS, outputs, opset=17)


def feeds_of(batch, rows, length, depth=20, columns=24):
    return {
        "q": floats(batch, 3, rows, depth),
        "k": floats(batch, 3, length, depth, seed=1),
        "v": floats(batch, 3, length, columns, seed=2),
        "bias": floats(batch, 1, 1, length),
        "keep": floats(rows, length) > -0.5,
    }


def run_traced(model, feeds):
    with niello.trace() as trace:
        return model.run(feeds)["y"], trace.launches


ON_THE_GPU = ["scaled after", "scaled on both sides"]


@pytest.mark.parametrize(("spelling", "device"), [*((x, "cpu") for x in SPELLINGS), *((x, "gpu") for x in ON_THE_GPU)])
def test_each_spelling_is_one_kernel_that_matches_onnxruntime(spelling, device):
    proto = attention_model(SPELLINGS[spelling])
    model = niello.load(proto, device=device)
    for sizes in [(2, 37, 53), (1, 1, 16), (1, 5, 1), (1, 3, 150)]:
        actual, launches = run_traced(model, feeds_of(*sizes))
        assert_close(actual, run_onnxruntime(proto, feeds_of(*sizes))[0])
        assert [launch.solver.removeprefix("gpu_") for launch in launches] == ["attention"]


@pytest.mark.parametrize(("depth", "columns"), [(64, 64), (32, 32), (3, 70)])
def test_head_sizes(any_vectors, depth, columns):
    proto = attention_model(SPELLINGS["scaled after"], depth, columns)
    feeds = feeds_of(1, 50, 131, depth, columns)
    assert_close(niello.load(proto).run(feeds)["y"], run_onnxruntime(proto, feeds)[0])


@pytest.mark.parametrize("spelling", ["scaled after", "scaled on both sides"])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_masked_rows_and_values_that_are_not_finite_are_as_in_the_reference(spelling, device):
    proto, feeds = attention_model(SPELLINGS[spelling]), feeds_of(3, 9, 21)
    feeds["keep"][2] = False
    feeds["bias"][1] = -np.inf
    feeds["bias"][2] = np.finfo(np.float32).min
    feeds["q"][0, 0, 4, 1] = feeds["v"][0, 1, 20, 3] = np.nan
    feeds["k"][0, 2, 7, 0] = feeds["v"][2, 0, 0, 0] = np.inf
    expected = niello.load(proto, device="reference").run(feeds)["y"]
    assert 0 < np.isnan(expected).mean() < 0.6
    assert_close(niello.load(proto, device=device).run(feeds)["y"], expected)


@pytest.mark.parametrize("sizes", [(0, 4, 4), (1, 0, 4), (1, 4, 0)])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_empty_sizes(sizes, device):
    proto, feeds = attention_model(SPELLINGS["scaled after" if device == "gpu" else "plain"]), feeds_of(*sizes)
    np.testing.assert_array_equal(
        niello.load(proto, device=device).run(feeds)["y"], np.zeros((sizes[0], 3, sizes[1], 24))
    )


def test_heads_folded_into_the_batch_and_keys_stored_transposed():
    shapes = {"apart": np.array([2, 3, 7, 19]), "folded": np.array([6, 7, 19])}
    nodes = [
        node("MatMul", "q kt", "s", name="scores"),
        node("Reshape", "s apart", "t"),
        node("Add", "t bias", "m", name="mask"),
        node("Reshape", "m folded", "f"),
        node("Softmax", "f", "w", name="softmax"),
        node("MatMul", "w v", name="mix"),
    ]
    feeds = {"q": floats(6, 7, 8), "kt": floats(6, 8, 19), "v": floats(6, 19, 8), "bias": floats(2, 1, 7, 19)}
    proto = model_of(nodes, feeds, shapes)
    actual, (launch,) = run_traced(niello.load(proto), feeds)
    assert_close(actual, run_onnxruntime(proto, feeds)[0])
    assert {"scores", "mask", "softmax", "mix"} <= set(launch.ops)


def test_the_spelling_of_jax():
    import jax

    from niello import stablehlo

    def attend(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    operands = [floats(2, 20, 3, 16, seed=seed) for seed in range(3)]
    with niello.trace() as trace:
        assert_close(np.asarray(stablehlo.jit(attend)(*operands)), np.asarray(attend(*operands)))
    assert [launch.solver for launch in trace.launches] == ["attention"]


@pytest.mark.parametrize("spelling", ["plain", "scaled on both sides", "causal"])
def test_weights_that_are_an_output_too_are_not_computed_twice(spelling):
    proto = attention_model(SPELLINGS[spelling], outputs="y w")
    model = niello.load(proto)
    for feeds in (feeds_of(1, 4, 9), feeds_of(2, 37, 53)):
        for actual, expected in zip(model.run(feeds).values(), run_onnxruntime(proto, feeds)):
            assert_close(actual, expected)
    assert [kernel.solver for kernel in model.explain().kernels] == ["attention", "matmul"]


def test_every_kernel_for_the_weights_alone_agrees():
    (signature,) = niello.load(attention_model(SPELLINGS["scaled after"], outputs="w")).signatures
    sizes, inputs, (blank,) = operands_for(signature, 5, np.random.default_rng(0))
    *results, expected = (blank.copy() for _ in kernels_for(signature))
    for kernel, result in zip(kernels_for(signature), [*results, expected]):
        kernel.run(sizes, inputs, [result])
    for result in results:
        assert_close(result, expected)


def test_softmax_across_the_queries_is_not_attention():
    proto, feeds = attention_model([*SCORES, node("Softmax", "s", "w", axis=2), WEIGH]), feeds_of(1, 9, 9)
    assert_close(niello.load(proto).run(feeds)["y"], run_onnxruntime(proto, feeds)[0])


PEAK_GROWTH = """
import resource, sys, numpy as np, niello
model = niello.load(sys.argv[1], threads=1)
x = np.ones((1, 1, 8192, 4), np.float32)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert np.allclose(model.run({"q": x, "k": x, "v": x})["y"], 1, atol=1e-3)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * (1 if sys.platform == "darwin" else 1024))
"""


def test_neither_the_scores_nor_a_causal_mask_take_quadratic_memory(tmp_path):
    inputs = dict.fromkeys("qkv", (np.float32, [1, 1, "length", 4]))
    onnx.save(model_of(SPELLINGS["causal"], inputs, CONSTANTS), path := tmp_path / "causal.onnx")
    growth = int(subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, path]))
    assert growth < 8192**2 // 4
