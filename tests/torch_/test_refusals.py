"""What PyTorch refuses gets no value, what a converter does not read is left to PyTorch, and no setting changes."""

import dis
import inspect
import subprocess
import sys
import warnings

import pytest
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import niello
import niello.torch
from niello.torch import operators

REFERENCE = {"options": {"device": "reference"}}
BYTES, INTEGERS, FLOATS = (
    torch.tensor([3, 200], dtype=torch.uint8),
    torch.tensor([7, 0, -1]),
    torch.tensor([0.2, 9, 0.1]),
)


def refused_alike(compiled, function, *arguments):
    with pytest.raises(RuntimeError) as theirs:
        function(*arguments)
    with pytest.raises(RuntimeError) as ours:
        compiled(*arguments)
    assert type(ours.value) is type(theirs.value)
    assert str(ours.value) == str(theirs.value) or "Runtime assertion failed" in str(ours.value)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x.clamp(0, 256), BYTES),
        (lambda x: x.masked_fill(x > 5, 300), BYTES),
        (lambda x: x.addcmul(x, x, value=300), BYTES),
        (lambda x: F.pad(x, (1, 1), value=300), BYTES),
        (lambda x: x // 256, BYTES),
        (lambda x: x // 0, INTEGERS),
        (lambda x: x**-1, INTEGERS),
        (lambda x: F.softplus(x), INTEGERS),
        (lambda x: (x > 0).argmax(), INTEGERS),
        (lambda x: x.half().masked_fill(x > 1, -1e9), FLOATS),
        (lambda x: x.index_put((x.long()[:1],), x[:1].double()), FLOATS),
        (lambda x: x[:0].max(), FLOATS),
        (lambda x: (x + 1).expand(2, 3).add_(1), FLOATS),
        (lambda x: (y := x + 1)[1:].add_(y[:2]), FLOATS),
    ],
)
def test_what_pytorch_always_refuses(function, x):
    warnings.filterwarnings("ignore", message="Niello leaves")
    compiled = torch.compile(function, backend="niello", **REFERENCE)
    for _ in range(2):
        refused_alike(compiled, function, x)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: 9 // x, INTEGERS + 5, INTEGERS),
        (lambda x: (x % x)[:1] + 1, INTEGERS + 5, INTEGERS),
        (lambda x: x.fmod(x.sum()), INTEGERS, INTEGERS - 2),
        (lambda x: x.div(x.int(), rounding_mode="trunc"), INTEGERS + 5, INTEGERS),
        (lambda x: BYTES.masked_fill(BYTES > 5, x[0]), INTEGERS, INTEGERS + 300),
        (lambda x: x.half().masked_fill(x > 1, x[0]), FLOATS * torch.inf, FLOATS * 1e9),
        (lambda x: x[x > 1].amax(), FLOATS, -FLOATS),
        (lambda x: x[x > 1].topk(1)[0], FLOATS, -FLOATS),
        (lambda x: F.binary_cross_entropy(x, x.flip(0)), FLOATS / 9, FLOATS),
    ],
)
def test_what_pytorch_refuses_of_some_data(agree, function, good, bad):
    compiled = agree(function, (good,), fullgraph=True)
    refused_alike(compiled, function, bad)
    torch.testing.assert_close(compiled(good), function(good))


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, n: x.clamp(max=n), 256),
        (lambda x, n: x.masked_fill(x > 5, n), 300),
        (lambda x, n: x.add(x, alpha=n), -300),
        (lambda x, n: x % n, 256),
        (lambda x, n: x.long() // n, 0),
        (lambda x, n: x.long() ** n, -2),
    ],
)
def test_what_pytorch_refuses_of_a_number_that_varies(agree, function, bad):
    refused_alike(agree(function, *[(BYTES, n) for n in (2, 3, 5)], **REFERENCE), function, BYTES, bad)


def test_an_index_out_of_range_is_both_of_pytorchs_errors(agree):
    compiled = agree(lambda x, i: x.index_copy(0, i, x[:1]), (FLOATS, INTEGERS[1:2]))
    for kind in (IndexError, RuntimeError):
        with pytest.raises(kind, match="index -1 is out of range"):
            compiled(FLOATS, INTEGERS[2:])


def test_an_exported_program_refuses_the_same():
    class Divide(torch.nn.Module):
        def forward(self, x, y):
            return x.clamp(max=256) // y

    with pytest.raises(ValueError, match="without overflow"):
        niello.torch.load(torch.export.export(Divide(), (BYTES, BYTES + 1)))
    model = niello.torch.load(torch.export.export(Divide(), (INTEGERS, INTEGERS + 5)))
    with pytest.raises(ValueError, match="divided by zero"):
        model.run({"x": INTEGERS, "y": INTEGERS})


def test_a_selection_is_squeezed_as_in_pytorch_or_refused(agree):
    def squeezed(s):
        return torch.stack([s, 2 * s], 1)[s > 0.5].squeeze(0).sum(0)

    agree(squeezed, (FLOATS,), (FLOATS + 1,))
    agree(lambda s: s + 1 if len(s[s > 0.5]) else s - 1, (FLOATS,), (-FLOATS,))
    torch.compiler.reset()
    with pytest.raises(niello.ShapeError, match="size other than 1"):
        agree(squeezed, (FLOATS + 1,), fullgraph=True)(FLOATS)


def test_no_setting_of_pytorchs_changes():
    script = """if True:
        import torch, torch._dynamo.config, torch._functorch.config, torch.fx.experimental._config as fx
        def settings():
            return [each.get_config_copy() for each in (torch._dynamo.config, torch._functorch.config, fx)]
        before = settings()
        torch.compile(lambda x: x[x > 0] + 1, backend="niello")(torch.ones(3))
        assert settings() == before
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "converter", "function", "unread"),
    [
        ("gelu", lambda call, x: x, lambda x: F.gelu(x, approximate="tanh"), "approximate"),
        ("leaky_relu", lambda call, x: x, lambda x: F.leaky_relu(-x, 0.5), "negative_slope"),
    ],
)
def test_an_argument_that_a_converter_does_not_read_is_left_to_pytorch(
    agree, monkeypatch, name, converter, function, unread
):
    monkeypatch.setitem(operators._ATEN, name, converter)
    with pytest.warns(UserWarning, match=f"argument '{unread}' is not supported"):
        agree(function, (FLOATS,), **REFERENCE)


def test_converters_read_each_argument_that_they_take():
    for converter in operators._ATEN.values():
        code = getattr(converter, "func", converter).__code__
        used = {*code.co_cellvars, *(name for step in dis.get_instructions(code) for name in tree_leaves(step.argval))}
        assert set(list(inspect.signature(converter).parameters)[1:]) <= used, converter
