"""What `torch.compile` promises around the operators: parameters, sharing, and what is left to PyTorch."""

import copy
import gc
import subprocess
import sys

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

import niello


def same(compiled, module, x):
    torch.testing.assert_close(compiled(x), module(x))


def test_changed_parameters_are_packed_again(agree):
    layer, x = torch.nn.Linear(6, 40), torch.randn(3, 6)
    compiled = agree(layer, (x,))
    layer.load_state_dict(torch.nn.Linear(6, 40).state_dict())
    same(compiled, layer, x)
    layer.weight = torch.nn.Parameter(torch.randn(40, 6))
    same(compiled, layer, x)
    layer.weight.data = torch.randn(40, 6)
    same(compiled, layer, x)
    for _ in range(5):
        layer.bias.add_(1)
        same(compiled, layer, x)
    for _ in range(5):
        layer.weight = torch.nn.Parameter(torch.randn(40, 6))
        same(compiled, layer, x)


def test_modules_that_share_a_graph_keep_their_own_parameters_and_let_them_go():
    compiled, x = torch.compile(lambda layer, x: layer(x), backend="niello"), torch.randn(3, 6)
    layers = [torch.nn.Linear(6, 40) for _ in range(2)]
    for number in (0, 1, 0, 1):
        torch.testing.assert_close(compiled(layers[number], x), layers[number](x))
    memory = StorageWeakRef(layers.pop().weight.untyped_storage())
    gc.collect()
    assert memory.expired()


def test_parameters_made_in_inference_mode_are_never_stale(agree):
    with torch.inference_mode():
        layer, x = torch.nn.Linear(6, 40), torch.randn(3, 6)
        compiled = agree(layer, (x,))
        layer.weight.mul_(2)
        same(compiled, layer, x)


def test_changes_to_inputs_and_buffers_take_effect():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x.mul_(2)
            return self.total + 1

    module, x, y = Counter(), torch.ones(3), torch.ones(3)
    compiled = torch.compile(twin := copy.deepcopy(module), backend="niello")
    for _ in range(6):
        torch.testing.assert_close((compiled(x), x, twin.total), (module(y), y, module.total))


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_pytorchs_strides_and_sharing(agree, dynamic):
    def function(x):
        y = x + 1
        return y, y[1:, ::2], x[1], x.clone(), y.clone(), x.T * 2

    x = torch.randn(5, 4).T
    results = agree(function, (x,), (torch.randn(8, 10)[::2, ::2],), dynamic=dynamic)(x)
    assert [y.stride() for y in results] == [y.stride() for y in function(x)]
    memory = [y.untyped_storage().data_ptr() for y in (*results, x)]
    assert [memory.index(address) for address in memory] == [0, 0, 2, 3, 4, 5, 2]
    x.resize_(100)


def test_numbers_that_vary_between_calls(agree):
    def function(x, count, factor):
        return x[:count] * factor + count, x.shape[0] - count, x * (1 / factor)

    agree(function, *[(torch.randn(9), n, n / 7) for n in (2, 3, -4, -5, 30)], options={"device": "reference"})


def test_an_unknown_operator_runs_in_pytorch_between_compiled_parts(agree):
    def function(x):
        return torch.lgamma(torch.lgamma(x.exp().T)).reshape(-1) + x.sum()

    with pytest.warns(UserWarning, match="lgamma") as caught, niello.trace() as trace:
        agree(function, (torch.rand(3, 4) + 1,), (torch.rand(5, 4) + 1,))
    assert sum("Niello" in str(each.message) for each in caught) == 1
    assert {"exp", "add"} <= {op.split("_")[0] for launch in trace.launches for op in launch.ops}


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: (x.cfloat() * 2).abs() + 1, "complex64"),
        (lambda x: torch.fft.rfft(x + 1).abs() + 1, "fft"),
        (lambda x: torch.linalg.inv(x + 1) + 1, r"linalg\.inv \(at test_backend.py:\d+\)"),
        (lambda x: (x + 1)[1:].as_strided((2, 2), (1, 2), 0) + 1, "as_strided"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.lgamma, (x + 1,)) + 1, "lgamma"),
    ],
)
def test_what_is_left_to_pytorch_is_named(agree, function, named):
    with pytest.warns(UserWarning, match=named):
        agree(function, (torch.randn(4, 4),), options={"device": "reference"})


def test_one_short_warning_names_each_cause_once_and_says_what_to_do(learn):
    def function(x):
        z = torch.complex(x, x)
        for _ in range(3):
            z, x = (z * z).sin() + 0.1, torch.lgamma(x.abs() + 1).add(2).digamma()
        return z.abs() + x

    with pytest.warns(UserWarning, match="Niello leaves") as caught:
        learn(function, (torch.rand(3) / 2,), (torch.rand(4) / 2,), options={"device": "reference"})
    (message,) = (str(each.message) for each in caught if "Niello" in str(each.message))
    assert [message.count(word) for word in ("complex64", "lgamma", "digamma", "aten.")] == [1, 1, 1, 0]
    assert "move it out of the compiled function" in message
    assert len(message) < 400


def test_a_kernel_that_fails_to_compile_is_named_without_a_traceback(agree, monkeypatch):
    def fail(*_):
        raise niello.CompileError("a kernel could not be compiled: Traceback (most recent call last):\n  File ...")

    monkeypatch.setattr("niello.compiler.pipeline.compile_graph", fail)
    with pytest.warns(UserWarning, match="^Niello leaves to PyTorch: a kernel could not be compiled. Please[^\n]*$"):
        agree(lambda x: x.exp() + 1, (torch.rand(3),))


def test_gradients_may_be_turned_off_inside_the_call():
    layer = torch.nn.Linear(6, 40)
    with torch.enable_grad(), niello.trace() as trace:
        same(torch.compile(lambda x: torch.no_grad()(layer.forward)(x), backend="niello"), layer, torch.ones(3, 6))
        assert torch.is_grad_enabled()
    assert trace.launches


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="there is no option 'thread'"):
        torch.compile(torch.sin, backend="niello", options={"thread": 1})(torch.ones(2))


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_results_can_be_resized(gpu, device):
    x = torch.randn(3, 4)
    results = torch.compile(lambda x: (x + 1, x.T * 2, x[:0] + 1), backend="niello", options={"device": device})(x)
    assert not any(result._is_view() for result in results)
    for result in results:
        result.resize_(1000)
    torch.testing.assert_close(results[0][:12], x.flatten() + 1)


def test_a_large_result_keeps_its_memory_while_anything_holds_it():
    compiled = torch.compile(lambda x: x.expand(9_000_000) + 1, backend="niello")
    view, storage = compiled(torch.zeros(1))[-5:], compiled(torch.ones(1)).untyped_storage()
    addresses = {compiled(torch.full((1,), 7.0)).data_ptr() for _ in range(3)}
    assert len(addresses) == 1
    assert (view[0], torch.empty(0).set_(storage)[0]) == (1, 2)


SHARING_THREADS = """
import os, signal, threading, torch
torch.set_num_threads(3)
x, picks = torch.randn(600, 600), torch.arange(600)
function = lambda x, picks: (x @ x)[picks].sin()
compiled, expected = torch.compile(function, backend="niello"), function(x, picks).numpy()
agrees = lambda: abs(compiled(x, picks).numpy() - expected).max() < 1e-3
assert all(agrees() for _ in range(20))
try:
    compiled(x, picks + 1)
except IndexError:
    assert agrees()
    print([thread.name for thread in threading.enumerate() if thread.name.startswith("niello")], flush=True)
if not os.fork():
    signal.alarm(60)
    os._exit(not agrees())
print(os.wait()[1])
"""


def test_kernels_run_on_pytorchs_threads_except_in_a_forked_child():
    command = [sys.executable, "-W", "error:Niello leaves", "-c", SHARING_THREADS]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == ["[]", "0"]


def test_results_whose_sizes_are_quotients_or_differences(agree):
    def cut(x, y):
        return x.view(len(x), len(y), -1).softmax(-1), (x[:, len(y) - 1 :] * 2).t().exp()

    agree(cut, (torch.randn(5, 12), torch.randn(3)), (torch.randn(7, 20), torch.randn(4)), dynamic=True)
