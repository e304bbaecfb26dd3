"""`nn.RNN`, `nn.GRU` and `nn.LSTM` as loops."""

import functools

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import niello
import niello.torch

LAYERS = {
    "rnn": functools.partial(nn.RNN, 5, 7),
    "relu": functools.partial(nn.RNN, 5, 7, 2, nonlinearity="relu", bias=False, batch_first=True),
    "gru": functools.partial(nn.GRU, 5, 7, 2, bidirectional=True, dropout=0.5),
    "lstm": functools.partial(nn.LSTM, 5, 7, 2, bidirectional=True, batch_first=True),
    "projected": functools.partial(nn.LSTM, 5, 7, 2, bidirectional=True, bias=False, proj_size=3),
}

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with projections")


@pytest.fixture(autouse=True)
def traced_layers():
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


class Network(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer.eval()

    def forward(self, x, state=None):
        return self.layer(x, state)

    def sequence(self, length):
        return torch.randn((2, length, 5) if self.layer.batch_first else (length, 2, 5))


@pytest.mark.parametrize("name", LAYERS)
def test_a_compiled_layer_is_one_plan_for_every_length(name, no_compiling):
    network = Network(LAYERS[name]())
    compiled = torch.compile(network, backend="niello", fullgraph=True)
    first, *others = map(network.sequence, (4, 9, 2, 30))
    torch._dynamo.mark_dynamic(first, int(network.layer.batch_first))
    with niello.torch.any_length():
        results = [compiled(first)]
        with no_compiling():
            results += map(compiled, others)
    expected = list(map(network, [first, *others]))
    torch.testing.assert_close(results, expected)
    assert [y.stride() for y in tree_leaves(results)] == [y.stride() for y in tree_leaves(expected)]
    tree_leaves(results)[-1].resize_(1000)


@pytest.mark.parametrize("name", LAYERS)
def test_an_exported_layer_takes_every_length_and_can_be_saved(name, tmp_path, no_compiling):
    network = Network(LAYERS[name]())
    state = network(network.sequence(3))[1]
    shapes = torch.export.ShapesCollection()
    shapes[x := network.sequence(4)] = {int(network.layer.batch_first): torch.export.Dim("length")}
    with niello.torch.any_length():
        program = torch.export.export(network, (x, state), dynamic_shapes=shapes)
    model = niello.torch.load(program)
    model.save(tmp_path / "model.niello")
    reopened = niello.load(tmp_path / "model.niello", device="reference")
    for x in map(network.sequence, (1, 11)):
        feeds = dict(zip((spec.name for spec in model.inputs), tree_leaves((x, state))))
        with no_compiling():
            results = model.run(feeds)
        for outputs in (results, reopened.run(feeds)):
            torch.testing.assert_close(list(map(torch.tensor, outputs.values())), tree_leaves(network(x, state)))


@pytest.mark.parametrize("name", ["gru", "lstm"])
def test_a_layer_traced_for_one_length_is_a_loop_too(name, agree):
    network, x = Network(LAYERS[name]()), torch.randn(6, 5)  # It has no batch.
    with niello.trace() as trace:
        agree(network, (x,), fullgraph=True)
    model = niello.torch.load(torch.export.export(network, (x,)))
    torch.testing.assert_close(list(map(torch.tensor, model.run({"x": x}).values())), tree_leaves(network(x)))
    assert any(name in op for launch in trace.launches for op in launch.ops)
    longer = niello.torch.load(torch.export.export(network, (torch.randn(20, 5),)))
    assert len(str(longer.explain()).splitlines()) == len(str(model.explain()).splitlines())


def test_dropout_between_layers_is_left_to_pytorch(agree):
    network = Network(nn.GRU(5, 7, 2, dropout=1.0)).train()
    with pytest.warns(UserWarning, match="(?i)gru.*: dropout"):
        agree(network, (network.sequence(3),), fullgraph=True)


def test_packed_sequences_give_pytorchs_results(agree):
    layer = nn.LSTM(5, 7)

    def function(x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x * 2, lengths)
        return nn.utils.rnn.pad_packed_sequence(layer(packed)[0])[0] + 1

    with niello.torch.any_length():
        agree(function, (torch.randn(4, 2, 5), torch.tensor([4, 2])))


def test_training_is_untouched_by_any_length():
    network = Network(nn.GRU(5, 7))
    with torch.enable_grad(), niello.torch.any_length(), pytest.warns(UserWarning, match="needs gradients"):
        torch.compile(network, backend="niello")(network.sequence(3))[0].sum().backward()
    assert network.layer.weight_hh_l0.grad.any()
