"""Calls that need gradients."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import niello

REFERENCE = {"options": {"device": "reference"}}


def test_a_small_network_follows_eagers_steps_with_no_compiling(on_each_device, no_compiling):
    theirs = nn.Sequential(
        nn.Conv2d(3, 16, 3, 2, 1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 20, 3, padding=1),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(80, 5),
    )
    ours = copy.deepcopy(theirs)
    calls = torch.compile(ours, backend="niello", dynamic=True, **on_each_device), theirs
    optimizers = [torch.optim.SGD(model.parameters(), 0.05, momentum=0.9) for model in (ours, theirs)]
    for step, batch in enumerate([6, 9, 2, 15, 6]):
        images, labels = torch.randn(batch, 3, 17, 17), torch.randint(5, (batch,))
        for call, optimizer in zip(calls, optimizers):
            with torch.enable_grad(), no_compiling(step > 0):
                optimizer.zero_grad()
                F.cross_entropy(call(images), labels).backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)


def test_bert_with_a_mask(learn):
    sizes = {"hidden_size": 32, "intermediate_size": 72, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    mask = (torch.arange(19) < torch.tensor([[19], [4], [11]])).long()
    learn(model, (torch.randint(50, (3, 19)), mask), fullgraph=True)


def convolutions(x, square, depthwise, grouped):
    line, volume = (x[:, :, 0], square[..., 0]), (x[:, :, None], square[:, :, None])
    return (
        F.conv2d(x, square, square[:, 0, 0, 0], (2, 3), (1, 0), (1, 2)),
        F.conv2d(x, square[..., :1, :1], stride=2),
        F.conv2d(x, square, padding=4),
        F.conv2d(x, depthwise, None, 1, 1, groups=4),
        F.conv2d(x, depthwise, None, 2, 1, groups=4),
        F.conv2d(x, grouped, None, 2, groups=2),
        F.conv_transpose2d(x, square.transpose(0, 1), None, 2, 1, 1),
        F.conv_transpose2d(x, depthwise, depthwise[:, 0, 0, 0], 1, 0, 1, groups=4, dilation=2),
        F.conv1d(*line, stride=2),
        F.conv3d(*volume),
    )


def poolings(x):
    steps = (x * 2).detach().round() + x - x.detach()  # With ties.
    return (
        F.max_pool2d(steps, 3, 2, 1, ceil_mode=True),
        F.max_pool2d(x[0], 2, 1, dilation=2),
        F.max_pool1d(x[0], 3),
        F.max_pool3d(x[None], 2),
        F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.avg_pool2d(x, 2, divisor_override=3),
        F.avg_pool3d(x[None], 2),
        F.adaptive_avg_pool2d(x, (4, 5)),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool3d(x, (3, 2, 2)),
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (7, 13), mode="bilinear"),
        F.adaptive_avg_pool2d(x.contiguous(memory_format=torch.channels_last), 1).flatten(1),
        F.adaptive_max_pool2d(x, (3, 5)),
        F.pad(x, (1, 2, 2, 0), "reflect"),
        F.pad(x, (1, 2, 3, -1), "replicate"),
        x.diagonal(1, 3, 1),
    )


def normalisations(x, scale, bias):
    return (
        F.layer_norm(x.mT, [4], scale, bias),
        F.rms_norm(x.mT, [4], scale),
        F.group_norm(x, 2, scale, bias),
        F.instance_norm(x, weight=scale, bias=bias),
        F.batch_norm(x, None, None, scale, bias, training=True),
        F.batch_norm(x, bias.detach(), scale.detach().exp(), scale, bias),
        F.normalize(x),
        torch._weight_norm(x, scale[:3, None, None]),
        x.std(1) + x.amax(1) + x.min(1).values + x.logsumexp(1) + x.cumsum(2).mean(1) + x.softmax(0).sum(1),
    )


def losses(scores, targets, labels):
    weights = torch.arange(1.0, 6)
    return (
        F.cross_entropy(scores, labels, weights, ignore_index=2, label_smoothing=0.1),
        F.cross_entropy(scores, targets.softmax(1), reduction="none"),
        F.cross_entropy(scores[..., None, None], labels[:, None, None]),
        F.nll_loss(scores.log_softmax(1), labels, reduction="sum"),
        F.binary_cross_entropy(scores.sigmoid(), targets.detach().sigmoid()),
        F.binary_cross_entropy_with_logits(scores, targets.detach().sigmoid(), pos_weight=weights),
        F.kl_div(scores.log_softmax(1), targets.softmax(1), reduction="batchmean"),
        F.cosine_similarity(scores, targets),
        *(loss(scores, targets) for loss in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)),
    )


def embeddings(table, ids):
    rows = F.embedding(ids, table, padding_idx=2), F.embedding(ids, table, scale_grad_by_freq=True), table[ids - 9]
    return *rows, *(
        activate(table) for activate in (F.gelu, F.silu, F.elu, F.softplus, F.hardswish, F.leaky_relu, F.mish)
    )


CASES = {
    "convolutions": (convolutions, [(2, 4, 9, 10), (5, 4, 3, 3), (4, 1, 3, 3), (6, 2, 2, 3)], []),
    "poolings": (poolings, [(2, 4, 9, 10)], []),
    "normalisations": (normalisations, [(3, 4, 7), (4,), (4,)], []),
    "losses": (losses, [(9, 5), (9, 5)], [(9,)]),
    "embeddings": (embeddings, [(9, 6)], [(3, 4)]),
}


@pytest.mark.parametrize("name", CASES)
def test_backward_forms(learn, name):
    function, floats, integers = CASES[name]
    arguments = *map(torch.randn, floats), *(torch.randint(5, shape) for shape in integers)
    learn(function, arguments, fullgraph=True, **REFERENCE)


def test_attention_of_any_length(learn, on_each_device):
    def attend(queries, keys, values, mask):
        masked = F.scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)
        return masked + F.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)

    def operands(length):
        mask = torch.rand(length, 21) < 0.5
        mask[3] = False
        return torch.randn(2, 4, length, 8), torch.randn(2, 2, 21, 8), torch.randn(2, 2, 21, 8), mask

    learn(attend, operands(13), operands(600), dynamic=False, **on_each_device)


def test_attention_saves_no_scores(saved_by):
    x = torch.randn(1, 2, 50, 4, requires_grad=True)
    compiled = torch.compile(lambda x: F.scaled_dot_product_attention(x, x * 2, x), backend="niello", **REFERENCE)
    assert max(tensor.numel() for tensor in saved_by(compiled, x)) == x.numel()


def test_dropout_follows_the_seed_and_its_gradient_sees_the_same_mask(on_each_device, saved_by):
    compiled = torch.compile(
        lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25), F.dropout2d(x, 0.5)), backend="niello", **on_each_device
    )
    x = torch.ones(8, 50, 10, 10, requires_grad=True)

    def step(seed=None):
        seed is None or torch.manual_seed(seed)
        with torch.enable_grad():
            return compiled(x)

    first, following, again, other = step(1), step(), step(1), step(2)
    assert all(map(torch.equal, first, again))
    assert not any(map(torch.equal, first * 2, following + other))
    for number, result in enumerate(first):  # After later calls, which have other masks.
        tangents = [torch.full_like(x, k == number) for k in range(3)]
        assert torch.equal(torch.autograd.grad(first, x, tangents, retain_graph=True)[0], result)
    one, two, channels = (result > 0 for result in first)
    assert first[0].unique().tolist() == [0, pytest.approx(4 / 3)]
    shares = [mask.float().mean() for mask in (one, two, one & two, one[..., 1:] & one[..., :-1])]
    assert shares == pytest.approx([0.75, 0.75, 0.75**2, 0.75**2], abs=0.01)
    assert torch.equal(channels.any((2, 3)), channels.all((2, 3)))
    assert 0.4 < channels.float().mean() < 0.6
    assert sum(tensor.numel() for tensor in saved_by(compiled, x)) == 1  # The seed.


def test_a_part_that_falls_to_pytorch_sees_the_same_mask(monkeypatch):
    def fail(*_):
        raise niello.CompileError

    x = torch.ones(50, 70, requires_grad=True)
    with torch.enable_grad():
        result = torch.compile(F.dropout, backend="niello")(x)
        monkeypatch.setattr("niello.compiler.pipeline.compile_graph", fail)
        with pytest.warns(UserWarning, match="could not be compiled"):
            result.sum().backward()
    assert torch.equal(x.grad, result)


def test_dropout_inside_attention_and_under_a_checkpoint():
    def attend(x, values):
        return checkpoint(F.scaled_dot_product_attention, x, x, values, dropout_p=0.5, use_reentrant=False)

    x, values = torch.randn(1, 1, 9, 9), torch.eye(9)[None, None].requires_grad_()
    with torch.enable_grad():
        weights = torch.compile(attend, backend="niello", fullgraph=True, **REFERENCE)(x, values)
    assert 20 < weights.count_nonzero() < 60
    torch.testing.assert_close(weights, (x @ x.mT / 3).softmax(3) * 2 * (weights != 0))
    torch.testing.assert_close(torch.autograd.grad(weights, values, x)[0], weights.mT @ x)


def test_the_backward_pass_sees_what_the_call_has_since_changed(learn):
    def function(x, state):
        y = (x[:, None] * (state * 2)).sin()
        state.add_(1)
        return y

    x, ours, theirs = torch.randn(5, requires_grad=True), torch.arange(9.0), torch.arange(9.0)
    compiled = torch.compile(function, backend="niello")
    with torch.enable_grad():
        totals = [(each(x, state) + each(x, state)).sum() for each, state in ((compiled, ours), (function, theirs))]
    torch.testing.assert_close(*(torch.autograd.grad(total, x) for total in totals))
    assert torch.equal(ours, theirs)


def test_frozen_parameters_and_those_that_are_written_unseen(learn):
    model, x = nn.Sequential(nn.Linear(6, 40).requires_grad_(False), nn.Tanh(), nn.Linear(40, 3)), torch.randn(9, 6)
    compiled = learn(model, (x,))
    for parameter in model.parameters():
        parameter.data.mul_(2)
        learn(model, (x,), compiled=compiled)


def test_bfloat16_under_autocast(learn):
    model = nn.Sequential(nn.Linear(16, 40), nn.GELU(), nn.Linear(40, 8), nn.LayerNorm(8))
    with torch.autocast("cpu", cache_enabled=False):
        learn(model, (torch.randn(9, 16),), tolerance=2 * torch.finfo(torch.bfloat16).eps, **REFERENCE)


def test_a_maximum_under_a_checkpoint_finds_its_source(learn):
    frozen = nn.Conv2d(32, 32, 3).requires_grad_(False)  # Packed, it would round otherwise than when it is run again.

    def function(x):
        return checkpoint(lambda x: frozen(x).amax((2, 3)), x, use_reentrant=False)

    learn(function, (torch.randn(1, 32, 20, 20),), fullgraph=True)


def test_a_branch(learn):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin() * x, lambda x: x.exp(), (x,))

    learn(function, (torch.rand(5),), (-torch.rand(5),), fullgraph=True, **REFERENCE)
