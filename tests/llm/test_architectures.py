"""Each architecture and each type of block, against `transformers` in float32 on the same weights."""

import json

import gguf
import numpy as np
import pytest
import torch
from language_models import divergence, logits_of, tiny, write_gguf

import niello.llm
from niello.llm.session import Batch
from niello.runtime.devices.cpu import target

TOKENS = np.random.default_rng(0).integers(0, 203, 330)
# A prompt of more than one chunk, tiles of several heights, and single tokens, before and after the cache has grown.
ENDS = [1, 2, 7, 20, 21, 290, 291, 294, 329, 330]
LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT = {"original_max_position_embeddings": 150}
LINEAR = {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0}
MODELS = {
    "llama": ("llama", {}),
    "llama3": ("llama", {"rope_parameters": LLAMA3 | SHORT, "tie_word_embeddings": True}),
    "biased": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24, "intermediate_size": 70}),
    "mistral": ("mistral", {"sliding_window": None, "num_key_value_heads": 4}),
    "qwen2": ("qwen2", {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0} | SHORT}),
    "qwen3": ("qwen3", {"head_dim": 32, "num_key_value_heads": 1}),
    "gemma3": (
        "gemma3_text",
        {
            "num_hidden_layers": 6,
            "sliding_window": 40,
            "query_pre_attn_scalar": 16,
            "rope_parameters": {"full_attention": LINEAR, "sliding_attention": {"rope_type": "default"}},
        },
    ),
}
ONLY_IN_SAFETENSORS = {
    "windowed mistral": ("mistral", {"sliding_window": 5}),
    "windowed qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 33, "max_window_layers": 1}),
    "capped gemma3": (
        "gemma3_text",
        MODELS["gemma3"][1] | {"final_logit_softcapping": 2.0, "query_pre_attn_scalar": 9},
    ),
}
WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 1}
BLOCKS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]


def divergence_from(reference, model, ends=ENDS):
    session = model.session()
    actual = [session.feed(TOKENS[len(session) : end]) for end in ends]
    assert {(x.dtype, x.shape) for x in actual} == {(np.dtype(np.float32), (203,))}
    return divergence(logits_of(reference, TOKENS)[np.array(ends) - 1], actual)


def saved(model, folder, dtype=torch.bfloat16, **options):
    model.save_pretrained(folder, state_dict={k: x.to(dtype) for k, x in model.state_dict().items()}, **options)
    return folder


@pytest.mark.parametrize("name", MODELS | ONLY_IN_SAFETENSORS)
def test_safetensors(name, tmp_path):
    family, settings = (MODELS | ONLY_IN_SAFETENSORS)[name]
    model = tiny(family, **settings)
    assert divergence_from(model, niello.llm.load(saved(model, tmp_path, max_shard_size="50KB"))) < 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_gguf(name, tmp_path):
    model = tiny(MODELS[name][0], **MODELS[name][1])
    assert divergence_from(model, niello.llm.load(write_gguf(model, tmp_path / "model.gguf", ["BF16"]))) < 1e-5


@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3", "gemma3"])
def test_quantised_gguf(name, tmp_path):
    model = tiny(MODELS[name][0], **MODELS[name][1])
    assert divergence_from(model, niello.llm.load(write_gguf(model, tmp_path / "model.gguf", ["Q4_0"]))) < 5e-3


@pytest.mark.parametrize("device", ["reference", "gpu"])
def test_other_devices_read_every_type(device, tmp_path):
    model = tiny("qwen3", **WIDE)
    path = write_gguf(model, tmp_path / "model.gguf", [*BLOCKS, "F16"])
    assert divergence_from(model, niello.llm.load(path, device=device), [5, 6]) < 1e-5


@pytest.mark.parametrize("cpu", ["native", "haswell", "skylake-avx512"])
def test_every_type_in_one_file(cpu, tmp_path, monkeypatch):
    if cpu != "native" and target.named(cpu).missing_on(target.host()):
        pytest.skip(f"this machine cannot run code for {cpu}")
    monkeypatch.setenv("NIELLO_CPU", cpu)
    model = tiny(**WIDE)
    path = write_gguf(model, tmp_path / "model.gguf", ["F32", *BLOCKS])
    assert divergence_from(model, niello.llm.load(path)) < 2e-3


def test_older_configs_keep_the_rotation_under_other_names(tmp_path):
    model = tiny("gemma3_text", **MODELS["gemma3"][1])
    config = json.loads((saved(model, tmp_path) / "config.json").read_text())
    text = {k: x for k, x in config.items() if k not in ("rope_parameters", "layer_types", "tie_word_embeddings")}
    text["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    assert divergence_from(model, niello.llm.load(tmp_path)) < 1e-5


def test_a_mistral_whose_layers_differ_in_their_windows(tmp_path):
    model = tiny("ministral", sliding_window=3, layer_types=["full_attention", "sliding_attention"])
    config = saved(model, tmp_path) / "config.json"
    config.write_text(config.read_text().replace("ministral", "mistral"))
    assert divergence_from(model, niello.llm.load(tmp_path, device="reference"), [9]) < 1e-5


def test_a_gguf_in_parts(tmp_path):
    model = tiny()
    write_gguf(model, tmp_path / "model.gguf", ["BF16"], split_max_tensors=8)
    for source in (tmp_path / "model-00001-of-00003.gguf", tmp_path):
        assert divergence_from(model, niello.llm.load(source)) < 1e-5


def test_quantising_while_loading_is_as_from_a_file(tmp_path):
    model = tiny()
    folder = saved(model, tmp_path / "folder")
    plain, loaded = (niello.llm.load(folder, weights=x).session().feed(TOKENS[:9]) for x in (None, "q4_0"))
    stored = niello.llm.load(write_gguf(model, tmp_path / "model.gguf", [gguf.GGMLQuantizationType.Q4_0.name]))
    np.testing.assert_array_equal(loaded, stored.session().feed(TOKENS[:9]))
    assert divergence(plain, loaded) > 1e-3


def test_a_layer_is_eight_launches_in_one_submission_and_lengths_compile_nothing(tmp_path):
    paths = [write_gguf(tiny(num_hidden_layers=k), tmp_path / f"{k}.gguf", ["Q4_0"]) for k in (2, 3)]
    counts = []
    for session in (niello.llm.load(path).session() for path in paths):
        with niello.trace() as trace:
            session.feed(TOKENS[:300])
        with niello.trace() as last:
            session.feed([1])
        assert (trace.compiled, last.submissions) == (0, 1)
        counts.append(len(last.launches))
    assert counts[1] - counts[0] == 8


def test_truncating_forgets_and_sessions_are_apart(tmp_path):
    model = tiny()
    loaded = niello.llm.load(saved(model, tmp_path))
    session, other = loaded.session(), loaded.session()
    session.feed([*TOKENS[:40], *TOKENS[200:]])
    other.feed(TOKENS[100:])
    session.truncate(40)
    assert divergence(logits_of(model, TOKENS[:43])[-1], session.feed(TOKENS[40:43])) < 1e-5
    assert session.tokens == TOKENS[:43].tolist()


def test_threads_do_not_change_the_result(tmp_path):
    path = write_gguf(tiny(**WIDE), tmp_path / "model.gguf", ["F32", *BLOCKS])
    sessions = [niello.llm.load(path, threads=threads).session() for threads in (1, 3)]
    for tokens in (TOKENS[:300], [5], [6, 7]):
        np.testing.assert_array_equal(*(session.feed(tokens) for session in sessions))


@pytest.mark.parametrize("name", ["llama", "gemma3"])
def test_the_rows_of_a_batch_go_on_from_their_own_lengths(name, tmp_path):
    model = tiny(MODELS[name][0], **MODELS[name][1])
    loaded, lengths, expected = niello.llm.load(saved(model, tmp_path)), [130, 300, 77], logits_of(model, TOKENS)
    sessions = [loaded.session() for _ in lengths]
    for session, length in zip(sessions, lengths):
        session.feed(TOKENS[:length])
    batch = Batch(sessions)
    for rows in ([0, 1, 2], [2, 0], [1]):
        batch.keep(rows)
        assert divergence(expected[batch.lengths], batch.feed(TOKENS[batch.lengths])) < 1e-5
