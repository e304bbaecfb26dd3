"""A write of any kind to a parameter or a buffer is seen, and the graphs of a module share its packed weights."""

import gc
import os
import tracemalloc

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import niello


def network():
    return torch.nn.Sequential(torch.nn.Linear(48, 40), torch.nn.BatchNorm1d(40)).eval()


def allocated(_):
    return network()


def mapped(folder):
    """As `from_pretrained` does it."""
    module = network()
    save_file(module.state_dict(), folder / "weights")
    module.load_state_dict(load_file(folder / "weights"), assign=True)
    return module


def unpickled(folder):
    module = network()
    torch.save(module.state_dict(), folder / "weights")
    module.load_state_dict(torch.load(folder / "weights"), assign=True)
    return module


def from_numpy(_):
    module = network()
    module.load_state_dict({k: torch.from_numpy(x.numpy().copy()) for k, x in module.state_dict().items()}, assign=True)
    return module


def fused_step(module):
    for parameter in module.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.AdamW(module.parameters(), lr=0.1, fused=True).step()


def training_pass(module):
    module.train()(torch.randn(5, 48))
    module.eval()


def from_a_vector(module):
    count = sum(parameter.numel() for parameter in module.parameters())
    torch.nn.utils.vector_to_parameters(torch.randn(count), module.parameters())


WRITES = [
    fused_step,
    training_pass,
    lambda module: module[0].weight.data.add_(1),
    lambda module: module[0].weight.detach().numpy()[7].fill(2),
    lambda module: np.from_dlpack(module[1].running_var).fill(3),
    lambda module: module[0].weight.untyped_storage().copy_(torch.randn(40, 48).untyped_storage()),
    lambda module: setattr(module[0].weight, "data", torch.randn(40, 48)),
    from_a_vector,
]


def same(compiled, module, *rows):
    for x in (torch.randn(count, 48) for count in rows):
        torch.testing.assert_close(compiled(x), module(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("make", [allocated, mapped, unpickled, from_numpy])
def test_every_kind_of_write_is_seen_by_every_graph(make, tmp_path_factory):
    compiled = torch.compile(lambda module, x: module(x), backend="niello", dynamic=False)
    for write in WRITES:
        module = make(tmp_path_factory.mktemp("weights"))
        for _ in range(2):
            same(lambda x, module=module: compiled(module, x), module, 3, 4, 3, 4)
            write(module)
        same(lambda x, module=module: compiled(module, x), module, 3, 4)


@pytest.mark.parametrize("export", [torch.Tensor.numpy, np.from_dlpack])
def test_writes_through_arrays_that_were_taken_earlier_are_seen(export):
    module = network()
    compiled = torch.compile(module, backend="niello")
    arrays = [export(module[0].weight.detach()), export(module[1].running_mean)]
    for _ in range(2):
        for array in arrays:
            same(compiled, module, 3, 3)
            array += 1
        arrays.append(export(module[0].bias.detach()))
    same(compiled, module, 3)


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_writes_to_a_mapped_array_and_to_its_file_are_seen(tmp_path, mode):
    module, path = network(), tmp_path / "weights"
    np.ones((40, 48), np.float32).tofile(path)
    os.utime(path, (0, 0))
    array = np.memmap(path, np.float32, mode, shape=(40, 48))
    module[0].weight.data = torch.from_numpy(array)
    compiled = torch.compile(module, backend="niello")
    same(compiled, module, 3)
    with path.open("r+b") as file:
        file.write(bytes(400))
    same(compiled, module, 3)
    array[-1, -1] = 9
    same(compiled, module, 3)


@pytest.mark.parametrize("fate", ["kept", "deleted", "replaced"])
def test_a_weight_far_into_a_file_is_read_from_the_file_that_was_mapped(tmp_path, fate):
    module, path = network(), tmp_path / "weights"
    np.random.default_rng(0).standard_normal(9000, np.float32).tofile(path)
    module[0].weight.data = torch.from_numpy(np.memmap(path, np.float32, "c", 20_004, (48, 50)))[:, 3:43].T
    if fate != "kept":
        path.unlink()
    if fate == "replaced":
        for name in ("weights", "weights (deleted)"):
            np.zeros(9000, np.float32).tofile(tmp_path / name)
    same(torch.compile(module, backend="niello"), module, 3, 3)


@pytest.mark.parametrize("make", [allocated, unpickled, mapped])
def test_weights_stay_packed_and_in_place(make, tmp_path):
    if make is mapped and not os.path.exists("/proc/self/pagemap"):
        pytest.skip("only Linux tells which pages were written")
    module = make(tmp_path)
    compiled, address = torch.compile(module, backend="niello", dynamic=False), module[0].weight.data_ptr()
    same(compiled, module, 3, 4, 5, 6, 3, 4, 5, 6)
    with niello.trace() as trace:
        same(compiled, module, 3)
    assert len(trace.launches) == 1  # The statistics were folded.
    module[0].weight.add_(1)
    assert module[0].weight.data_ptr() == address


def test_the_graphs_of_a_module_share_one_packed_copy():
    layer = torch.nn.Linear(2048, 4096)
    compiled = torch.compile(layer, backend="niello", dynamic=False)
    compiled(torch.ones(2, 2048))
    tracemalloc.start()
    try:
        for shape in [(1, 2048), (2, 5, 2048), (2048,)]:
            compiled(torch.ones(shape))
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < layer.weight.nbytes / 2
    finally:
        tracemalloc.stop()
