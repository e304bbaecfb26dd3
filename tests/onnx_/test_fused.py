"""ONNX Runtime's own fused operators, checked against it."""

import numpy as np
import pytest
from onnx import AttributeProto, helper
from onnx_models import assert_close, assert_matches_onnxruntime, floats, model_of, node, run, run_onnxruntime
from onnxruntime.capi._pybind_state import get_all_operator_schema

import niello

RNG = np.random.default_rng(0)
X, V = floats(2, 5, 32), floats(32)
MASK = np.int32([[1] * 5, [1, 1, 1, 0, 0]])
IDS = np.int32(RNG.integers(0, 9, (2, 5)))
BYTES = np.int8(RNG.integers(-60, 60, (32, 6)))
PAST = [floats(2, 2, 3, 16, seed=k) for k in range(2)]
ANGLES = [np.cos(floats(12, 8)), np.sin(floats(12, 8))]
QKV = [floats(2, 5, 32, seed=k) for k in range(3)]
WEIGHTS = [floats(32, 96) / 8, floats(96)]
TABLES = [floats(9, 32), floats(7, 32), floats(2, 32), V, -V]
GROUPED = {"num_heads": 4, "kv_num_heads": 2}
PROMPT = [floats(2, 5, 64), *QKV[1:], None, None]
TOKEN = [floats(2, 1, 128), None, None, *PAST]
ROTATING = GROUPED | {"do_rotary": 1}


def packed(*shape):
    return np.asarray(RNG.integers(0, 256, shape), np.uint8)


def lengths(*rows):
    return [np.int32(rows) - 1, np.array(max(rows), np.int32)]


CASES = [
    ("Gelu", [X], "y", {}),
    ("BiasGelu", [X, V], "y", {}),
    ("FastGelu", [X, V], "y", {}),
    ("QuickGelu", [X], "y", {"alpha": 1.5}),
    ("FusedMatMul", QKV[:2], "y", {"transB": 1, "alpha": 0.25}),
    ("SimplifiedLayerNormalization", [X, V], "y", {"domain": ""}),
    ("SkipLayerNormalization", [*QKV[:2], V, -V, V * V], "y _ _ sum", {}),
    ("SkipSimplifiedLayerNormalization", [*QKV[:2], V], "y _ _ sum", {"epsilon": 0.1}),
    ("EmbedLayerNormalization", [IDS, IDS % 2, *TABLES, MASK], "y lengths sum", {}),
    ("DynamicQuantizeMatMul", [X, BYTES, floats(6) / 99, None, floats(6)], "y", {}),
    ("MatMulIntegerToFloat", [packed(3, 32), BYTES, np.float32([0.01]), floats(6), packed(1)], "y", {}),
    ("MatMulNBits", [X, packed(6, 2, 8), floats(12) / 9], "y", {"K": 32, "N": 6, "block_size": 16}),
    (
        "MatMulNBits",
        [floats(3, 40), packed(6, 3, 8), floats(18) / 9, packed(12), None, floats(6)],
        "y",
        {"K": 40, "N": 6, "block_size": 16},
    ),
    ("Attention", [X, *WEIGHTS, MASK], "y", {"num_heads": 2}),
    ("Attention", [X, *WEIGHTS, np.int32([5, 2]), None, floats(1, 4, 5, 5)], "y", {"num_heads": 4, "scale": 0.1}),
    ("Attention", [X, *WEIGHTS, None, np.stack(PAST)], "y present", {"num_heads": 2, "unidirectional": 1}),
    ("MultiHeadAttention", [*QKV, floats(96), MASK], "y", {"num_heads": 2}),
    ("MultiHeadAttention", [*QKV, None, None, None, *PAST], "y k v", {"num_heads": 2, "unidirectional": 1}),
    ("MultiHeadAttention", [X, *PAST, floats(96)], "y", {"num_heads": 2}),
    ("RotaryEmbedding", [X, np.int64(IDS), *ANGLES], "y", {}),
    ("RotaryEmbedding", [PAST[0], np.int64([4]), *ANGLES], "y", {"interleaved": 1}),
    ("RotaryEmbedding", [X, np.int64(IDS), *ANGLES], "y", {"num_heads": 1, "rotary_embedding_dim": 16}),
    ("GroupQueryAttention", [floats(2, 5, 64), *QKV[1:], None, None, *lengths(5, 5)], "y k v", GROUPED),
    (
        "GroupQueryAttention",
        [*TOKEN, *lengths(4, 4), *ANGLES],
        "y k v",
        GROUPED | {"do_rotary": 1, "local_window_size": 2, "softcap": 2.0},
    ),
    ("GroupQueryAttention", [*TOKEN, *lengths(4, 2)], "y k v", GROUPED),
    ("GroupQueryAttention", [*TOKEN, *lengths(2, 2)], "y k v", GROUPED),
    ("GroupQueryAttention", [*PROMPT, *lengths(5, 5)], "y k v", GROUPED | {"causal": 0}),
    ("GroupQueryAttention", [*TOKEN, *lengths(4, 2)], "y k v", GROUPED | {"causal": 0}),
    (
        "GroupQueryAttention",
        [floats(1, 3, 128), None, None, *(x[:1] for x in PAST), *lengths(6), *ANGLES],
        "y k v",
        GROUPED | {"causal": 0, "do_rotary": 1},
    ),
    ("GroupQueryAttention", [*PROMPT, *lengths(5, 5)], "y k v", GROUPED | {"smooth_softmax": 1}),
    ("GroupQueryAttention", [*PROMPT, *lengths(5, 5), *ANGLES], "y k v", GROUPED | {"rotary_interleaved": 1}),
    ("GroupQueryAttention", [*PROMPT, *lengths(5, 2)], "y k v", GROUPED),
    ("GroupQueryAttention", [*PROMPT, *lengths(5, 3)], "y k v", GROUPED | {"local_window_size": 2}),
    ("GroupQueryAttention", [*PROMPT, *lengths(5, 5), *ANGLES, np.int64(IDS % 6)], "y k v", ROTATING),
    ("GroupQueryAttention", [*TOKEN, *lengths(4, 2), *ANGLES, np.int64([[7], [3]])], "y k v", ROTATING),
    ("GroupQueryAttention", [*TOKEN, *lengths(4, 2), *[None] * 3, floats(2, 1, 1, 4)], "y k v", GROUPED),
    (
        "GroupQueryAttention",
        [*PROMPT, *lengths(5, 5), *[None] * 3, floats(1, 4, 5, 5)],
        "y k v",
        GROUPED | {"softcap": 2.0},
    ),
    ("GroupQueryAttention", [*PROMPT, *lengths(5, 5), *[None] * 4, floats(4)], "y k v", GROUPED),
]

IMAGE, FILTER = floats(2, 3, 6, 6), floats(5, 3, 3, 3)
A, B = ([packed(2, 3, 6, 6), np.array(scale, np.float32), packed()] for scale in (0.0213, 0.0131))
RESULT = [np.array(0.0317, np.float32), np.array(120, np.uint8)]
CHANCES = [np.array(1 / 256, np.float32), np.array(0, np.uint8)]
BYTE_PRODUCT = [
    packed(3, 32),
    *A[1:],
    BYTES.T.copy(),
    abs(floats(6)) / 999,
    np.zeros(6, np.int8),
    np.int32(floats(6) * 999),
]
CASES += [
    ("FusedConv", [IMAGE, FILTER, floats(5), floats(2, 5, 6, 6)], "y", {"activation": "Relu", "pads": [1] * 4}),
    ("FusedConv", [IMAGE, FILTER], "y", {"activation": "Clip", "activation_params": [0.0, 2.0], "strides": [2, 1]}),
    ("FusedConv", [IMAGE, FILTER], "y", {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}),
    ("FusedGemm", [X[0], *WEIGHTS], "y", {"activation": "LeakyRelu", "activation_alpha": 0.3, "alpha": 2.0}),
    ("FusedGemm", [X[0], X[1]], "y", {"activation": "Tanh", "transB": 1, "alpha": 0.1}),
    ("QuantizeLinear", [X, RESULT[0], np.array(-7, np.int16)], "y", {}),
    ("DequantizeLinear", A, "y", {}),
    ("QLinearAdd", [*A, packed(6), *B[1:], *RESULT], "y", {}),
    ("QLinearMul", [*A, *B, *RESULT], "y", {}),
    ("QLinearSigmoid", [*A, *CHANCES], "y", {}),
    ("QLinearLeakyRelu", [*A, *RESULT], "y", {"alpha": 0.2}),
    ("QLinearSoftmax", [*A, *CHANCES], "y", {"axis": 2, "opset": 13}),
    ("QLinearSoftmax", [*A, *CHANCES], "y", {"axis": 2, "opset": 11}),
    ("QLinearGlobalAveragePool", [*A, *RESULT], "y", {"channels_last": 1}),
    ("QLinearAveragePool", [*A, *RESULT], "y", {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}),
    ("QLinearConcat", [*RESULT, *A, *B], "y", {"axis": 1}),
    ("QLinearWhere", [IMAGE > 0, *A, *B, *RESULT], "y", {}),
    ("QGemm", BYTE_PRODUCT, "y", {"transB": 1, "alpha": 0.5}),
    ("QGemm", [*BYTE_PRODUCT, *RESULT], "y", {"transB": 1}),
    (
        "QAttention",
        [packed(2, 5, 32), np.int8(WEIGHTS[0] * 99), WEIGHTS[1], A[1], np.float32([0.004]), MASK, A[2]],
        "y",
        {"num_heads": 2},
    ),
]
LONGER = [floats(2, 7, 32, seed=k) for k in range(2)]
CAUSAL = {"num_heads": 2, "unidirectional": 1}
NO_KEYS = [floats(2, 0, 32)] * 2
CUBE = floats(3, 3, 3, 3)
CASES += [
    ("MultiHeadAttention", [X, *LONGER], "y", CAUSAL),
    ("MultiHeadAttention", [X[:, :1], *LONGER], "y", CAUSAL),
    ("MultiHeadAttention", [X, *LONGER, None, None, None, *PAST], "y k v", CAUSAL),
    ("MultiHeadAttention", [X, *PAST], "y", CAUSAL),
    ("Attention", [X, *WEIGHTS, np.int32([5, 4, 0, 2])], "y", {"num_heads": 2}),
    ("RotaryEmbedding", [X, np.int64(IDS), *ANGLES], "y", {"num_heads": 2, "rotary_embedding_dim": 8}),
    ("GroupQueryAttention", [*PROMPT, *lengths(5, 5)], "y k v", GROUPED | {"softcap": -2.0}),
    ("GroupQueryAttention", [floats(2, 1, 64), *NO_KEYS, *PAST, *lengths(3, 2), *ANGLES], "y", ROTATING),
    ("GroupQueryAttention", [floats(2, 3, 64), *NO_KEYS, *PAST, *lengths(3, 3), *ANGLES], "y k v", ROTATING),
    ("FusedMatMul", [CUBE, CUBE], "y", {"transBatchA": 1, "transB": 1}),
    ("FusedMatMul", [CUBE, CUBE], "y", {"transBatchB": 1, "transB": 1}),
    ("MatMulBnb4", [X, packed(96), floats(12)], "y", {"K": 32, "N": 6, "block_size": 16, "quant_type": 0}),
    ("MatMulBnb4", [floats(2, 23), packed(58), floats(4)], "y", {"K": 23, "N": 5, "block_size": 32, "quant_type": 1}),
    (
        "QLinearAveragePool",
        [*A, *RESULT],
        "y",
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1},
    ),
    (
        "QEmbedLayerNormalization",
        [IDS, IDS % 2, *(packed(*x.shape) for x in TABLES), MASK, *[A[1], B[1], A[1], B[1], A[1]]]
        + [packed() for _ in TABLES],
        "y lengths",
        {},
    ),
]


def fused(op_type, inputs, outputs, attributes):
    feeds = {f"x{k}": x for k, x in enumerate(inputs) if x is not None}
    names = " ".join("_" if x is None else f"x{k}" for k, x in enumerate(inputs))
    model = model_of([node(op_type, names, outputs, **{"domain": "com.microsoft"} | attributes)], feeds)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_matches_onnxruntime(case):
    model, feeds = fused(*case)
    assert_matches_onnxruntime(model, "reference", feeds)


LOWEST = {"mask_filter_value": float(np.finfo(np.float32).min)}


@pytest.mark.parametrize(
    "case",
    [
        ("SkipLayerNormalization", [X, X * 0 + 1000, V], "y _ _ sum", {}),
        ("SkipSimplifiedLayerNormalization", [*[abs(X).clip(0, 2) * 20000] * 2, V], "y", {}),
        ("EmbedLayerNormalization", [IDS, IDS % 2, TABLES[0], TABLES[1] + 1000, *TABLES[2:]], "y lengths", {}),
        ("MultiHeadAttention", [QKV[0] * 300, QKV[1] * 300, QKV[2]], "y", {"num_heads": 2}),
        ("MultiHeadAttention", [*QKV, None, MASK[:, ::-1]], "y", CAUSAL),
        ("Attention", [X, *WEIGHTS, np.int32([5, 0])], "y", {"num_heads": 2} | LOWEST),
    ],
    ids=lambda case: case[0],
)
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_sums_and_scores_are_not_rounded_to_float16(case, device):
    op_type, inputs, *rest = case
    model, feeds = fused(op_type, [x if x is None or x.dtype != np.float32 else np.float16(x) for x in inputs], *rest)
    for actual, expected in zip(run(model, feeds, device), run_onnxruntime(model, feeds), strict=True):
        assert_close(actual, expected, 4e-3, 4e-3)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (("GroupQueryAttention", [*TOKEN, *lengths(7, 7)], "y k v", GROUPED), "only 4 positions"),
        (("GroupQueryAttention", [PROMPT[0], *LONGER, None, None, *lengths(7, 7)], "y k v", GROUPED), "7 keys"),
        (("RotaryEmbedding", [X, np.int64([[4]]), *ANGLES], "y", {}), "5 positions"),
    ],
)
def test_lengths_that_do_not_fit_are_refused(case, words):
    with pytest.raises(niello.ShapeError, match=words):
        run(*fused(*case), "cpu")


@pytest.mark.parametrize("case", {case[0]: case for case in CASES}.values(), ids=lambda case: case[0])
def test_defaults_may_be_spelled_out_and_nothing_else_added(case):
    model, feeds = fused(*case)
    (operator,) = model.graph.node
    (schema,) = (x for x in get_all_operator_schema() if (x.name, x.domain) == (operator.op_type, operator.domain))
    defaults = [
        AttributeProto.FromString(x._default_value) for name, x in schema.attributes.items() if name not in case[3]
    ]
    operator.attribute.extend(default for default in defaults if default.type)
    assert_matches_onnxruntime(model, "reference", feeds)
    operator.attribute.append(helper.make_attribute("novel", 0))
    with pytest.raises(niello.UnsupportedError, match="novel"):
        niello.load(model, device="reference")


@pytest.mark.parametrize("case", [CASES[12], CASES[23]], ids=lambda case: case[0])
def test_those_that_unpack_or_scatter_match_when_compiled(case):
    model, feeds = fused(*case)
    assert_matches_onnxruntime(model, "cpu", feeds)


@pytest.mark.parametrize(
    ("case", "error", "words"),
    [
        (("Attention", [X, *WEIGHTS], "y", {"num_heads": 2, "do_rotary": 1}), niello.UnsupportedError, "do_rotary"),
        (("Attention", [X, *WEIGHTS], "y", {}), niello.FormatError, "num_heads"),
        (
            ("GroupQueryAttention", [*PROMPT, *lengths(5, 5)], "y", GROUPED | {"causal": 0, "local_window_size": 2}),
            niello.UnsupportedError,
            "local_window_size",
        ),
        (
            ("MultiHeadAttention", [*QKV, *[None] * 4, PAST[1]], "y", {"num_heads": 2}),
            niello.UnsupportedError,
            "input 7",
        ),
        (("Gelu", [X, V], "y", {}), niello.UnsupportedError, "input 1"),
        (("QuickGelu", [X], "y", {"alpha": "one"}), niello.FormatError, "alpha"),
        (("BeamSearch", [X], "y", {}), niello.UnsupportedError, "com.microsoft.BeamSearch"),
    ],
)
def test_what_would_be_overlooked_is_refused(case, error, words):
    with pytest.raises(error, match=words):
        niello.load(fused(*case)[0], device="reference")


def test_a_size_that_comes_from_quantised_weights():
    nodes = [
        node("MatMulNBits", "a codes scales", "p", domain="com.microsoft", K=32, N=2, block_size=32),
        node("Cast", "p", "sizes", to=7),
        node("Expand", "x sizes"),
    ]
    constants = {"a": np.ones(32, np.float32), "codes": np.full((2, 1, 16), 0x99, np.uint8)}
    model = model_of(nodes, {"x": V[:1]}, constants | {"scales": np.float32([3, 5]) / 32})
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    np.testing.assert_array_equal(run(model, {"x": V[:1]}, "cpu")[0], np.full((3, 5), V[0]), strict=True)
