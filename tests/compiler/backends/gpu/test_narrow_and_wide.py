"""Types that are not a word wide: packed ones, 16-bit and quantised weights, and int64 on an adapter without it."""

import ml_dtypes
import numpy as np
import pytest
from language_models import divergence, logits_of, tiny, write_gguf
from onnx_models import assert_close, code, compute, floats, model_of, node, run, run_onnxruntime

import niello
import niello.llm
from niello.runtime.devices.gpu import adapter

pytestmark = pytest.mark.usefixtures("gpu")

EDGES = [0, 1, 2, 7, 2**24 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**40 + 2**16 + 1, 2**62 + 2**38 + 1, 2**63 - 1]


def constant_bytes(model):
    return sum(constant.nbytes for constant in model._plan.constants)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("features", [None, ()], ids=["all features", "none"])
def test_narrow_elements_leave_their_neighbours_alone(dtype, features, gpu, limit, rng):
    """In quads with a ragged end, one at a time, and scattered."""
    limit(features=gpu.features if features is None else features)
    x, at = rng.integers(-3, 4, (1367, 3)).astype(dtype), rng.permutation(1367)[:700, None]
    nodes = [node("Identity", "x", "same"), node("Transpose", "x", "turned"), node("ScatterND", "x at new", "placed")]
    feeds = {"x": x, "at": at, "new": x[:700]}
    same, turned, placed = run(model_of(nodes, feeds, outputs="same turned placed"), feeds, "gpu")
    expected = x.copy()
    expected[at[:, 0]] = x[:700]
    for actual, wanted in [(same, x), (turned, x.T), (placed, expected)]:
        assert_close(actual, wanted, 0, 0)
    assert niello.Tensor(x, "gpu")._contents.buffer.block.size < 1.2 * x.nbytes


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_integers_need_no_feature(dtype, limit):
    limit(features=())
    edges = np.array(EDGES + [-x - 1 for x in EDGES]).astype(dtype)
    a, b = (x.ravel() for x in np.meshgrid(edges, edges))
    names = ["Add", "Sub", "Mul", "Div", "Max", "Less", "Equal", "BitwiseXor"]
    nodes = [node(name, "a b", name) for name in names] + [node("Cast", "a", "real", to=code(np.float32))]
    nodes += [node("Mul", "real scale", "scaled"), node("Cast", "scaled", "back", to=code(dtype))]
    feeds = {"a": a, "b": b}
    model = model_of(nodes, feeds, {"scale": np.float32(1.5)}, " ".join([*names, "real", "back"]))
    with np.errstate(all="ignore"):
        for actual, expected in zip(run(model, feeds, "gpu"), run(model, feeds, "reference"), strict=True):
            assert_close(actual, expected, 0, 0)


@pytest.mark.parametrize(("direction", "function"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)])
def test_64_bit_shifts_need_no_feature(direction, function, limit):
    limit(features=())
    x, amounts = np.full(64, 0x9E3779B97F4A7C15, np.uint64), np.arange(64, dtype=np.uint64)
    assert_close(compute("gpu", "BitShift", {"x": x, "n": amounts}, direction=direction), function(x, amounts))


def test_an_index_beyond_32_bits_is_not_taken_for_a_small_one(limit):
    limit(features=())
    with pytest.raises(IndexError, match=f"index {2**32 + 1} is out of range"):
        compute("gpu", "Gather", {"x": floats(3), "at": np.array([1, 2**32 + 1])})


def test_a_float16_model_keeps_all_its_weights_in_16_bits(rng):
    shapes = {"filter": (32, 8, 3, 3), "stack": (2, 32, 40), "table": (700, 32)}
    weights = {name: floats(*shape).astype(np.float16) / 8 for name, shape in shapes.items()}
    nodes = [node("Conv", "x filter", "c"), node("Gather", "table ids", "rows"), node("MatMul", "rows stack", "m")]
    nodes += [node("Transpose", "table", "tied"), node("MatMul", "rows tied", "logits")]
    feeds = {"x": floats(1, 8, 5, 5).astype(np.float16), "ids": rng.integers(0, 700, 3)}
    proto = model_of(nodes, feeds, weights, "c m logits")
    model = niello.load(proto, device="gpu")
    assert constant_bytes(model) <= 1.01 * sum(x.nbytes for x in weights.values())
    for actual, expected in zip(model.run(feeds).values(), run(proto, feeds, "reference"), strict=True):
        assert_close(actual, expected, 2e-3, 2e-3)


def test_a_lower_precision_multiplies_in_float16_at_any_magnitude(gpu):
    x, w = floats(40, 80) * np.float32(10) ** np.arange(-20, 20, dtype="f4")[:, None], floats(80, 72) * 1e6
    proto = model_of([node("MatMul", "x w")], {"x": x}, {"w": w})
    model, (expected,) = niello.load(proto, device="gpu", precision="bf16"), run_onnxruntime(proto, {"x": x})
    assert (abs(model.run({"x": x})["y"] - expected).max(1) < 2**-8 * abs(expected).max(1)).all()
    assert ("vector<2xf16>" in model.explain().ir("asm")) == gpu.has("float16")


def test_a_decoder_on_a_lesser_gpu_submits_once_a_token(limit, tmp_path, monkeypatch):
    """It has no feature, and the vocabulary is larger than a binding."""
    limit(features=(), buffer_bytes=16_384)
    model, tokens = tiny(vocab_size=1000, num_hidden_layers=1, tie_word_embeddings=True), list(range(0, 1000, 14))
    session = niello.llm.load(write_gguf(model, tmp_path / "model.gguf", ["Q4_0"]), device="gpu").session()
    actual = [session.feed(tokens[:70]), session.feed(tokens[70:71])]
    queue, submissions = adapter.connect().queue, []
    submit = queue.submit
    monkeypatch.setattr(queue, "submit", lambda commands: (submissions.append(1), submit(commands)))
    actual.append(session.feed(tokens[71:]))
    assert len(submissions) == 1
    assert divergence(logits_of(model, tokens)[69:], actual) < 1e-5
