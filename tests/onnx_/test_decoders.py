"""Decoders with quantised weights and grouped attention, token by token against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import assert_close, floats, session_of

import niello
from benchmarks.onnx_decoders import Form, decoder

WIDTH, HIDDEN, VOCABULARY, LAYERS, KEY_HEADS, SIZE = 128, 192, 333, 2, 2, 32
CONFIG = {"hidden_size": WIDTH, "num_attention_heads": 4, "num_key_value_heads": KEY_HEADS, "num_hidden_layers": LAYERS}
CONFIG |= {"max_position_embeddings": 64, "rope_theta": 1e4, "rms_norm_eps": 1e-5}
CACHES = {f"present.{k}.{x}": f"past_key_values.{k}.{x}" for k in range(LAYERS) for x in ("key", "value")}
EXACT = Form(accuracy_level=0)
APART = Form(8, 64, 0, packs_qkv=False, rotates_inside=False)


def tiny(form):
    shapes = {f"self_attn.{x}_proj": (KEY_HEADS * SIZE if x in "kv" else WIDTH, WIDTH) for x in "qkvo"}
    shapes |= {"mlp.gate_proj": (HIDDEN, WIDTH), "mlp.up_proj": (HIDDEN, WIDTH), "mlp.down_proj": (WIDTH, HIDDEN)}
    shapes |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    shapes = {f"layers.{k}.{name}": shape for k in range(LAYERS) for name, shape in shapes.items()}
    shapes |= {"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)}
    drawn = {f"model.{name}.weight": floats(*shape, seed=k) / 12 for k, (name, shape) in enumerate(shapes.items())}
    return decoder(CONFIG, {name: x + (x.ndim == 1) for name, x in drawn.items()}, form)


def steps(form, lengths, count=3):
    """The feeds for prompts of these lengths, padded on the right, and then for single tokens."""
    rng, lengths = np.random.default_rng(0), np.array(lengths)[:, None]
    for step in range(count + 1):
        columns = np.arange(lengths.max() + step)
        positions = lengths + step - 1 if step else np.tile(columns, (len(lengths), 1))
        feeds = {
            "input_ids": rng.integers(0, VOCABULARY, positions.shape),
            "attention_mask": np.int64(columns < lengths + step),
        }
        yield feeds if form.rotates_inside else feeds | {"position_ids": positions}


def empty_caches(form, batch):
    return dict.fromkeys(CACHES.values(), np.zeros((batch, KEY_HEADS, 0, SIZE), form.dtype))


@pytest.mark.parametrize(
    ("form", "device", "tolerance"),
    [
        pytest.param(EXACT, "cpu", 2e-5, id="float32"),
        pytest.param(EXACT, "reference", 2e-5, id="reference"),
        pytest.param(APART, "cpu", 2e-5, id="apart"),
        pytest.param(APART, "gpu", 2e-5, id="gpu"),
        pytest.param(Form(accuracy_level=0, dtype=np.float16), "cpu", 1e-2, id="float16"),
        pytest.param(Form(), "cpu", 8e-2, id="rounded"),  # Each side rounds its activations to 8 bits.
    ],
)
@pytest.mark.parametrize("lengths", [[14], [21, 3]], ids=["one row", "ragged"])
def test_decodes_as_onnxruntime_does_with_arrays_and_with_tensors(form, device, tolerance, lengths):
    model = tiny(form)
    loaded, session = niello.load(model, device=device), session_of(model)
    ours = theirs = empty_caches(form, len(lengths))
    tensors = {name: niello.Tensor(x, device) for name, x in ours.items()}
    for feeds in steps(form, lengths):
        resident = loaded.run(feeds | tensors, into={output: tensors[name] for output, name in CACHES.items()})
        results = loaded.run(feeds | ours)
        expected = dict(zip(results, session.run(None, feeds | theirs), strict=True))
        for name in expected:
            assert_close(results[name], expected[name], 0, tolerance)
            assert_close(np.asarray(resident[name]), expected[name], 0, tolerance)
        ours, theirs = ({name: each[output] for output, name in CACHES.items()} for each in (results, expected))


@pytest.mark.parametrize("form", [Form(), APART], ids=["packed", "apart"])
def test_a_token_takes_the_narrow_kernels_and_two_submissions(form):
    loaded = niello.load(model := tiny(form))
    tensors = {name: niello.Tensor(x) for name, x in empty_caches(form, 1).items()}
    for feeds in steps(form, [14]):
        with niello.trace() as trace:
            loaded.run(feeds | tensors, into={output: tensors[name] for output, name in CACHES.items()})
    narrow = [op for launch in trace.launches if launch.solver == "narrow_matmul" for op in launch.ops]
    assert {x.name for x in model.graph.node if x.op_type == "MatMulNBits"} <= set(narrow)
    solvers = [launch.solver for launch in trace.launches]
    assert (solvers.count("narrow_matmul"), solvers.count("attention")) == (4 * LAYERS + 1, LAYERS)
    assert trace.submissions == 2
