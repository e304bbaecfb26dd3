"""Small `transformers` models, and programs from `torch.export`."""

import numpy as np
import pytest
import torch
import transformers

import niello
import niello.torch


def solvers_of(compiled, *arguments):
    with niello.trace() as trace:
        compiled(*arguments)
    return [launch.solver for launch in trace.launches]


def test_bert_with_a_mask(agree):
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=24
    )
    model, ids = transformers.BertModel(config).eval(), torch.randint(50, (2, 7))
    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    compiled = agree(lambda *inputs: model(*inputs).to_tuple(), (ids, mask))
    assert sum("attention" in solver for solver in solvers_of(compiled, ids, mask)) == 1


def test_gpt2_with_its_cache(agree):
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (1, 5))
    compiled = agree(lambda ids: model(ids).logits, (ids,))
    assert sum("attention" in solver for solver in solvers_of(compiled, ids)) == 1


def test_resnet(agree):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    model = transformers.ResNetForImageClassification(config).eval()
    agree(lambda image: model(image).logits, (torch.randn(1, 3, 20, 20),))


def test_an_exported_program_keeps_its_free_sizes_and_its_weights():
    layer, x = torch.nn.Linear(6, 40), torch.randn(5, 6)
    program = torch.export.export(layer, (torch.randn(3, 6),), dynamic_shapes=({0: torch.export.Dim("rows", max=9)},))
    model, expected = niello.torch.load(program), layer(x)
    layer.weight.zero_()
    assert [(info.name, info.shape[1]) for info in model.inputs] == [("input", 6)]
    for rows in (5, 1):
        (result,) = model.run({"input": x[:rows]}).values()
        np.testing.assert_allclose(result, expected[:rows], rtol=1e-5, atol=1e-6)
    with pytest.raises(niello.ShapeError, match="exported for"):
        model.run({"input": torch.randn(10, 6)})


def test_load_names_what_it_cannot_take():
    class Gamma(torch.nn.Module):
        def forward(self, x):
            return x.lgamma()

    with pytest.raises(niello.UnsupportedError, match=r"aten\.lgamma"):
        niello.torch.load(torch.export.export(Gamma(), (torch.ones(2),)))
    with pytest.raises(niello.UnsupportedError, match="changes running_mean"):
        niello.torch.load(torch.export.export(torch.nn.BatchNorm1d(2), (torch.ones(3, 2),)))
    with pytest.raises(TypeError, match="not a Gamma"):
        niello.torch.load(Gamma())
