"""bfloat16 and float16 tensors, and the language models that come in them."""

import copy

import pytest
import torch
import transformers
from torch._dynamo.utils import counters
from torch.nn import functional as F

import niello
import niello.torch

HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


def exact(x, counts):
    """Each step is rounded once, by PyTorch too, so the results are equal."""
    y = (x * 3 + 0.1).floor() / 7 - x.abs().sqrt()
    y = torch.where(x > 0.3, y, x * counts).masked_fill(counts == 2, -1e4).clamp(max=5)
    return y, y.float(), y.to(torch.int8), y.argmax(1), y.sort(1)[0], torch.cat([x, y]).T[1:] + 1, x % 0.75


def rounded(x, weight, index):
    y = F.layer_norm(F.linear(x, weight, weight[:, 0]), [5]).softmax(1)
    return F.gelu(y), y.mean(0), y.cumsum(1), y.new_zeros(3, 5).index_add(0, index, y), F.silu(x).pow(2)


@HALVES
def test_operators(on_each_device, dtype):
    x, counts = torch.randn(6, 19).to(dtype), torch.randint(4, (6, 19))
    compiled = torch.compile(exact, backend="niello", **on_each_device)
    torch.testing.assert_close(compiled(x, counts), exact(x, counts), rtol=0, atol=0)
    arguments = x, torch.randn(5, 19).to(dtype), torch.randint(3, (6,))
    compiled, step = torch.compile(rounded, backend="niello", **on_each_device), torch.finfo(dtype).eps
    torch.testing.assert_close(compiled(*arguments), rounded(*arguments), rtol=2 * step, atol=2 * step)


@HALVES
def test_an_exported_program(dtype):
    layer, x = torch.nn.Embedding(9, 4).to(dtype), torch.tensor([3, 8])
    (result,) = niello.torch.load(torch.export.export(layer, (x,))).run({"input": x}).values()
    assert result.dtype.name == str(dtype).removeprefix("torch.")
    assert result.tolist() == layer(x).tolist()


@pytest.mark.parametrize("cache", [None, "static"])
def test_generate_needs_two_graphs_for_any_prompts(cache, no_compiling):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=96, num_hidden_layers=1, initializer_range=0.2, eos_token_id=None, **sizes
    )
    model = transformers.LlamaForCausalLM(config).bfloat16().eval()
    oracle = copy.deepcopy(model).float()
    model.forward = torch.compile(model.forward, backend="niello", dynamic=True)
    settings = {"cache_implementation": cache, "return_dict_in_generate": True, "output_logits": True}
    counters.clear()
    for length, count in [(5, 6), (9, 3), (3, 12)]:
        with no_compiling(length != 5):
            made = model.generate(torch.randint(1, 96, (1, length)), max_new_tokens=count, **settings)
        expected = oracle(made.sequences[:, :-1]).logits[:, length - 1 :]
        assert (torch.stack(made.logits, 1) - expected).norm() < 0.03 * expected.norm()
    assert counters["stats"]["unique_graphs"] == 2
