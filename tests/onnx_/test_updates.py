"""Caches that stay on the device, of which each step writes only the new part."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import assert_close, floats, model_of, node, session_of
from writes import counting_writes

import niello

pytestmark = pytest.mark.parametrize("device", ["cpu", "gpu"])

HEADS, SIZE, PAST, STEPS = 2, 64, 200, 4
CACHE = (np.float32, ["batch", HEADS, "past", SIZE])
TOKENS = (np.float32, ["batch", "new", HEADS * SIZE])


def check_steps(model, device, caches, feeds_at, is_long=True, used=lambda step: None):
    """`caches` has an input's name and first value for each output that updates one. A long one dwarfs a step.

    Only the positions that are `used` are compared, along the third axis.
    """
    loaded, session = niello.load(model, device=device), session_of(model)
    arrays = dict(caches.values())
    tensors = {name: niello.Tensor(array, device) for name, array in arrays.items()}
    into = {output: tensors[name] for output, (name, _) in caches.items()}
    for step in range(STEPS):
        results, written = counting_writes(loaded, feeds_at(step) | tensors, into)
        expected = dict(zip(results, session.run(None, feeds_at(step) | arrays), strict=True))
        for name, result in results.items():
            part = np.s_[:, :, : used(step)] if name in caches and used(step) else ...
            assert result.shape == expected[name].shape
            assert_close(np.asarray(result)[part], expected[name][part])
        arrays = {name: expected[output] for output, (name, _) in caches.items()}
        assert not is_long or written < min(array.size for array in arrays.values()) / 4


def with_contrib(model):
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def keys_and_values(batch=2, length=PAST):
    return {f"present{k}": (f"past{k}", floats(batch, HEADS, length, SIZE, seed=k)) for k in range(2)}


def tokens(step, batch=2, count=1):
    return {name: floats(batch, count, HEADS * SIZE, seed=3 * step + k) for k, name in enumerate("qkv")}


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concat(device, axis):
    def shape(length):
        return [length if k == axis else 5 + k for k in range(3)]

    nodes = [node("Concat", "past new", "present", axis=axis), node("ReduceMax", "present", "top")]
    inputs = {"past": (np.float32, shape("n")), "new": (np.float32, shape("m"))}
    model, caches = model_of(nodes, inputs, outputs="present top"), {"present": ("past", floats(*shape(PAST)))}
    check_steps(model, device, caches, lambda step: {"new": floats(*shape(step), seed=step)})


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatter_nd(device, reduction):
    def feeds_at(step):
        return {"at": np.array([[step], [-2]]), "new": floats(2, SIZE, seed=step)}

    inputs = {"past": (np.float32, ["n", SIZE]), **feeds_at(0)}
    model = model_of([node("ScatterND", "past at new", reduction=reduction)], inputs)
    check_steps(model, device, {"y": ("past", floats(PAST, SIZE))}, feeds_at)


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(device, mode):
    def feeds_at(step):
        return {"new": floats(2, HEADS, 1, SIZE, seed=step), "at": np.array([step, PAST - STEPS + step])}

    model = model_of([node("TensorScatter", "past new at", mode=mode)], {"past": CACHE, **feeds_at(0)}, opset=24)
    check_steps(model, device, {"y": ("past", floats(2, HEADS, PAST, SIZE))}, feeds_at)


def test_standard_attention(device):
    attend = node("Attention", "q k v _ past0 past1", "y present0 present1", q_num_heads=HEADS, kv_num_heads=HEADS)
    model = model_of([attend], dict.fromkeys("qkv", TOKENS) | {"past0": CACHE, "past1": CACHE}, opset=23)
    check_steps(model, device, keys_and_values(), tokens)


def test_multi_head_attention(device):
    inputs, outputs = "q k v _ _ _ past0 past1", "y present0 present1"
    attend = node("MultiHeadAttention", inputs, outputs, domain="com.microsoft", num_heads=HEADS, unidirectional=1)
    model = with_contrib(model_of([attend], dict.fromkeys("qkv", TOKENS) | {"past0": CACHE, "past1": CACHE}))
    check_steps(model, device, keys_and_values(), tokens)


def test_attention_with_keys_and_values_in_one_cache(device):
    attend = node("Attention", "x w b _ past", "y present", domain="com.microsoft", num_heads=HEADS, unidirectional=1)
    weights = {"w": floats(HEADS * SIZE, 3 * HEADS * SIZE) / 16, "b": floats(3 * HEADS * SIZE)}
    model = with_contrib(model_of([attend], {"x": TOKENS, "past": (np.float32, [2, *CACHE[1]])}, weights))
    caches = {"present": ("past", floats(2, 2, HEADS, PAST, SIZE))}
    check_steps(model, device, caches, lambda step: {"x": tokens(step)["q"]})


def grouped_attention(groups):
    options = {"domain": "com.microsoft", "num_heads": groups * HEADS, "kv_num_heads": HEADS}
    attend = node("GroupQueryAttention", "q k v past0 past1 last total", "y present0 present1", **options)
    inputs = {"q": (np.float32, ["batch", "new", groups * HEADS * SIZE]), "k": TOKENS, "v": TOKENS}
    inputs |= {"past0": CACHE, "past1": CACHE, "last": (np.int32, ["batch"]), "total": (np.int32, [])}
    return with_contrib(model_of([attend], inputs))


def grouped_feeds(groups, step, last, count=1):
    query = floats(2, count, groups * HEADS * SIZE, seed=step)
    return tokens(step, count=count) | {"q": query, "last": last, "total": np.array(last.max() + 1, np.int32)}


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(
    ("room", "lengths"),
    [(PAST, [PAST, PAST]), (PAST, [PAST, PAST - 9]), (2 * PAST, [9, 9]), (2 * PAST, [PAST, PAST - 9])],
    ids=["growing", "growing and ragged", "full size", "full size and ragged"],
)
def test_group_query_attention(device, room, lengths, groups):
    """A step also clears what lies between a shorter row's end and the longest's."""
    caches = keys_and_values(length=room)
    for _, cache in caches.values():
        for row, length in zip(cache, lengths):
            row[:, length:] = 0
    model = grouped_attention(groups)
    check_steps(model, device, caches, lambda step: grouped_feeds(groups, step, np.int32(lengths) + step))


@pytest.mark.parametrize("room", [0, 7, PAST])
def test_group_query_attention_ignores_what_its_cache_held_before_the_prompt(device, room):
    def feeds_at(step):
        return grouped_feeds(2, step, np.int32([4, 1]) + step, 1 if step else 5)

    caches = {output: (name, cache * np.nan) for output, (name, cache) in keys_and_values(length=room).items()}
    check_steps(grouped_attention(2), device, caches, feeds_at, is_long=False, used=lambda step: 5 + step)


def test_an_update_is_done_once_though_another_cache_must_grow(device):
    nodes = [
        node("ScatterND", "counts at one", "counted", reduction="add"),
        node("Compress", "new keep", "kept"),
        node("Concat", "past kept", "present", axis=0),
    ]
    inputs = {"counts": floats(3), "past": (np.float32, ["n"]), "new": floats(40), "keep": np.ones(40, bool)}
    model = model_of(nodes, inputs, {"at": [[1]], "one": np.float32([1])}, "counted present")
    loaded, counts, past = niello.load(model, device=device), *(niello.Tensor(np.zeros(n, "f"), device) for n in (3, 0))
    for step in range(1, 5):
        feeds = {"counts": counts, "past": past, "new": floats(40), "keep": inputs["keep"]}
        loaded.run(feeds, into={"counted": counts, "present": past})
        assert (counts.numpy().tolist(), past.shape) == ([0, step, 0], (40 * step,))
