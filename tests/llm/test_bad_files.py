"""A file that is damaged, or of a kind that Niello does not run, gets an error that names the cause."""

import json
import struct
import sys

import numpy as np
import pytest
from gguf import GGMLQuantizationType
from language_models import divergence, logits_of, tiny, write_gguf
from vocabularies import tokenizer_of, write_file, write_folder

import niello.llm


def load(path):
    return niello.llm.load(path, device="reference")


def after(name, offset, code, value):
    """Overwrites a number that follows `name` in a GGUF header."""

    def change(data):
        struct.pack_into(f"<{code}", data, data.index(name) + len(name) + offset, value)
        return data

    return change


DAMAGE = {
    "empty": (lambda data: b"", "neither a GGUF file"),
    "a pointer of Git LFS": (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "cut in the header": (lambda data: data[:700], "truncated"),
    "cut in the weights": (lambda data: data[:-100], "truncated or damaged: output.weight ends at byte"),
    "version": (after(b"GGUF", 0, "I", 9), "not version 9"),
    "tensors": (after(b"GGUF", 4, "Q", 2**60), "states 1,152,921,504,606,846,976 tensors"),
    "string": (after(b"general.architecture", 4, "Q", 2**40), "bytes in a string, which it cannot hold"),
    "array": (after(b"ggml.tokens", 8, "Q", 2**33), "strings in an array, which it cannot hold"),
    "shape": (after(b"token_embd.weight", 12, "Q", 2**50), "token_embd.weight ends at byte"),
    "offset": (after(b"token_embd.weight", 24, "Q", 2**62), "token_embd.weight ends at byte"),
    "overlap": (after(b"token_embd.weight", 24, "Q", 32), "token_embd.weight runs into blk.0"),
    "block type": (after(b"token_embd.weight", 20, "I", GGMLQuantizationType.IQ4_XS), "block type IQ4_XS"),
    "no type": (after(b"token_embd.weight", 20, "I", 999), "block type 999"),
    "layers": (after(b"block_count", 4, "I", 2**31), "layers must be a whole number from 1 to 1024"),
    "more layers": (after(b"block_count", 4, "I", 3), "lacks 9 of its tensors"),
    "width": (after(b"feed_forward_length", 4, "I", 64), "but its settings call for"),
    "architecture": (lambda data: data.replace(b"llama", b"mamba"), "its architecture is 'mamba'"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_gguf(name, tmp_path):
    path, (change, message) = write_file(tmp_path / "m.gguf", "gpt-2"), DAMAGE[name]
    path.write_bytes(change(bytearray(path.read_bytes())))
    with pytest.raises(niello.NielloError, match=f"m.gguf: .*{message}"):
        load(path)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda data: data[:-9], "model.safetensors is truncated or damaged"),
        ("model.safetensors", lambda data: struct.pack("<Q", 2**50) + data[8:], "truncated or damaged"),
        ("model.safetensors", lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("config.json", lambda data: data[:-9], "config.json is not JSON"),
        ("config.json", {"model_type": "mamba"}, "its architecture is 'mamba'"),
        ("config.json", {"hidden_size": 2**30}, "but its settings call for"),
        ("config.json", {"num_hidden_layers": 1}, "no part of the architectures"),
        ("config.json", {"rms_norm_eps": -1}, "epsilon"),
        ("config.json", {"rope_parameters": {"rope_type": "longrope"}}, "'longrope' are not supported"),
        ("config.json", {"quantization_config": {"bits": 4}}, "quantised already"),
        ("tokenizer.json", lambda data: data[:-99], "tokenizer.json is not JSON"),
        ("tokenizer.json", {"decoder": {"type": "Other"}}, "does not describe a tokenizer"),
        ("generation_config.json", {"eos_token_id": "2"}, "eos_token_id must be a whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_folder(name, change, message, tmp_path):
    write_folder(tmp_path, tokenizer_of("gpt-2"))
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(change(data) if callable(change) else json.dumps(json.loads(data) | change).encode())
    with pytest.raises(niello.NielloError, match=message):
        load(tmp_path).generate("a")


def test_an_encoder(tmp_path):
    path = write_file(tmp_path / "m.gguf", "gpt-2", then=lambda writer: writer.add_causal_attention(False))
    with pytest.raises(niello.UnsupportedError, match="attends both ways"):
        load(path)


def test_without_a_tokenizer_that_it_knows_a_model_still_takes_tokens(tmp_path):
    reference = tiny()
    for name in ("bare", "older"):
        reference.save_pretrained(tmp_path / name)
    (tmp_path / "older/tokenizer.model").touch()
    write_gguf(reference, tmp_path / "bare.gguf")
    write_file(tmp_path / "other.gguf", "command-r", reference)
    messages = {"bare": "has no tokenizer.json", "older": "has tokenizer.model but no tokenizer.json"}
    for name, message in (messages | {"bare.gguf": "no tokenizer", "other.gguf": "is 'command-r'"}).items():
        model = load(tmp_path / name)
        assert divergence(logits_of(reference, [7])[0], model.session().feed([7])) < 1e-5
        with pytest.raises(niello.NielloError, match=message):
            model.generate("a")


def test_a_tokenizer_that_was_replaced_is_not_mixed_with_older_weights(tmp_path):
    write_folder(tmp_path, tokenizer_of("gpt-2"))
    model = load(tmp_path)
    tokenizer_of("sentencepiece").save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(niello.FormatError, match=r"tokenizer\.json has changed"):
        model.generate("a")


def test_tokens_that_do_not_fit_leave_a_session_as_it_was(tmp_path):
    session = load(write_gguf(tiny(), tmp_path / "m.gguf")).session()
    session.feed([1])
    for tokens, message in [([0] * 600, "beyond this model's context"), ([203], "no token 203"), ([], "at least one")]:
        with pytest.raises(niello.NielloError, match=message):
            session.feed(tokens)
    assert session.tokens == [1]


def test_weights_that_are_not_numbers(tmp_path):
    reference = tiny(vocab_size=512)
    reference.model.norm.weight[0] = np.nan
    with pytest.raises(niello.FormatError, match="logit of nan"):
        list(load(write_file(tmp_path / "m.gguf", "gpt-2", reference)).generate("a"))


def test_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(niello.UnsupportedError, match=r"need tokenizers.*pip install 'niello\[llm\]'"):
        load(tmp_path)
