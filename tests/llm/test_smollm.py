"""A real model from the hub."""

from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from language_models import SMOL, divergence, logits_of
from processes import python

import niello.llm
from niello.loading import locate

ADDRESS = f"hf://{SMOL}"
TEXT = (Path(__file__).parents[2] / "LICENSE").read_text()


@pytest.fixture(scope="module")
def folder(unavailable):
    try:
        return locate(ADDRESS, kind="language").parent
    except FileNotFoundError as error:
        return unavailable(str(error))


def test_the_command_answers(folder):
    process = python("-m", "niello", "generate", ADDRESS, "What is the capital of France?")
    assert (process.returncode, process.stdout) == (0, "The capital of France is Paris.\n"), process.stderr
    assert "tokens/s" in process.stderr


@pytest.mark.parametrize(("weights", "bound"), [(None, 1e-4), ("q8_0", 5e-3)])
def test_tokens_and_divergence(folder, weights, bound):
    model, tokenizer = niello.llm.load(ADDRESS, weights=weights), transformers.AutoTokenizer.from_pretrained(folder)
    assert model.encode(TEXT) == tokenizer.encode(TEXT)
    messages = [{"role": "user", "content": " ".join(TEXT.split()[:90])}]
    tokens = model.chat(messages).prompt
    assert tokens == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    for matrix in (x for x in reference.parameters() if weights and x.ndim == 2):
        kind = gguf.GGMLQuantizationType.Q8_0
        matrix.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(matrix.numpy(), kind), kind)))
    session, ends = model.session(), np.arange(40, len(tokens))
    actual = [session.feed(tokens[len(session) : end]) for end in ends]
    found = divergence(logits_of(reference, tokens)[ends - 1], actual)
    print(weights, len(ends), found)
    assert found < bound
