"""Changes to inputs and buffers, such as a key-value cache's."""

import copy
import math
import warnings

import pytest
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

import niello

SHAPE = (3, 2, 37, 8)


def copying(cache, at, new):
    cache.index_copy_(2, at, new)


def putting(cache, at, new):
    cache[:, :, at] = new


def accumulating(cache, at, new):
    cache.index_add_(2, at, new)


def slicing(cache, at, new):
    cache[:, :, 5:7] = new


def slicing_at_the_end(cache, at, new):
    cache[:, :, -2:] = new


def selecting(cache, at, new):
    cache[:, :, 4] = new[:, :, 0]


def slicing_twice(cache, at, new):
    cache[:2, :, 5:7] = new[:2]


def putting_in_one_layer(cache, at, new):
    cache[1][:, at] = new[0]


def adding_to_a_slice(cache, at, new):
    cache[:, :, 5:7] += new


def adding_at(cache, at, new):
    cache[:, :, at] += new


def writing_twice(cache, at, new):
    cache.index_copy_(2, at, new)
    cache[:, :, 0] = 1


WRITES = [
    *(copying, putting, accumulating, slicing, slicing_at_the_end, selecting, slicing_twice),
    *(putting_in_one_layer, adding_to_a_slice, adding_at, writing_twice),
]


def arguments(step=0):
    return torch.randn(SHAPE), torch.tensor([3 + step, 30 - step]), torch.randn(3, 2, 2, 8)


def check(compiled, function, *given):
    """On arguments that share no memory."""
    twins = tree_map_only(torch.Tensor, torch.clone, given)
    torch.testing.assert_close((compiled(*given), given), (function(*twins), twins), rtol=1e-4, atol=1e-5)


def copies_of_the_cache(call):
    """What kernels write, other than in place, and PyTorch copies, that is as large as one layer of the cache."""
    with niello.trace() as trace, torch.profiler.profile(record_shapes=True) as profile:
        call()
    assert trace.launches
    written = [
        output.shape
        for signature in (launch._step.kernel.signature for launch in trace.launches)
        for number, output in enumerate(signature.outputs)
        if number not in dict(signature.updates)
    ]
    # Free sizes hide how large a result is, but any copy of the cache would have to be allocated.
    allocated = [event.concrete_inputs[0] for event in profile.events() if event.name == "aten::empty"]
    shapes = [shape for shape in (*written, *allocated) if all(isinstance(size, int) for size in shape)]
    return [shape for shape in shapes if math.prod(shape) >= math.prod(SHAPE[1:])]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_only_the_new_part_of_a_cache_is_written(write, dynamic):
    def function(cache, at, new):
        write(cache, at, new)
        return cache.sum((0, 2))

    compiled = torch.compile(function, backend="niello", fullgraph=True, dynamic=dynamic)
    for step in range(2):
        check(compiled, function, *arguments(step))
    given = arguments()
    assert not copies_of_the_cache(lambda: compiled(*given))


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = torch.nn.Linear(8, 24)
        self.keys, self.values = (torch.nn.Buffer(torch.zeros(SHAPE)) for _ in range(2))

    def forward(self, x, at):
        query, key, value = self.projection(x).chunk(3, -1)
        self.keys.index_copy_(2, at, key)
        self.values.index_copy_(2, at, value)
        return F.scaled_dot_product_attention(query, self.keys, self.values, torch.arange(37) <= at[:, None])


@pytest.mark.parametrize("device", ["cpu", "gpu", "reference"])
def test_a_decoder_keeps_its_cache_in_its_own_buffers(gpu, device):
    eager = Decoder()
    compiled = torch.compile(ours := copy.deepcopy(eager), backend="niello", options={"device": device})
    address = ours.keys.const_data_ptr()
    for step in range(5):
        x, at, version = torch.randn(3, 2, 1, 8), torch.tensor([step]), ours.keys._version
        torch.testing.assert_close((compiled(x, at), ours.state_dict()), (eager(x, at), eager.state_dict()))
        assert ours.keys._version > version
    assert ours.keys.const_data_ptr() == address
    assert device != "cpu" or not copies_of_the_cache(lambda: compiled(x, at))


def reads_it_first(cache, at, new):
    old = cache * 2
    cache.index_copy_(2, at, new)
    return old + cache


def keeps_a_clone(cache, at, new):
    old = cache.clone()
    cache.index_copy_(2, at, new)
    return old, cache.clone()


def makes_another_version(cache, at, new):
    other = cache.index_copy(2, at, -new)
    cache[:, :, 1:3] = new
    return other


def makes_another_version_last(cache, at, new):
    old = cache.clone()
    cache[:, :, 1:3] = new
    return cache.sum(), old.index_copy_(2, at, -new)


def shifts(cache, at, new):
    cache[:, :, 1:] = cache[:, :, :-1].clone()


def only_pretends(cache, at, new):
    return cache.index_copy(2, at, new)


def is_read_by_pytorch_later(cache, at, new):
    old = cache.clone()
    cache.index_copy_(2, at, new)
    return old.lgamma() + old + cache


def is_read_by_a_loop(cache, at, new):
    cache.index_copy_(2, at, new)
    return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + cache), (0, cache.clone()))[1]


@pytest.mark.parametrize(
    "function",
    [
        *(reads_it_first, keeps_a_clone, makes_another_version, makes_another_version_last),
        *(shifts, only_pretends, is_read_by_pytorch_later, is_read_by_a_loop),
    ],
)
def test_old_contents_last_as_long_as_they_are_needed(function):
    warnings.filterwarnings("ignore", "Niello leaves.*lgamma")
    check(torch.compile(function, backend="niello", fullgraph=True), function, *arguments())


def test_a_returned_cache_is_the_callers_own():
    cache, at, new = arguments()
    whole, view = torch.compile(lambda x: (x.index_copy_(2, at, new), x[0]), backend="niello")(cache)
    assert whole is cache
    assert view.data_ptr() == cache.data_ptr()


@pytest.mark.parametrize("view", [lambda x: x.transpose(0, 1), lambda x: x[:, :, ::2], lambda x: x[1:, 1:, 3:]])
def test_a_cache_may_be_any_view(view):
    ours, at, new = torch.randn(3, 3, 74, 8), torch.tensor([3, 30]), torch.randn(1)
    theirs = ours.clone()
    torch.compile(putting, backend="niello")(view(ours), at, new)
    putting(view(theirs), at, new)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("is_traced_apart", [False, True])
def test_inputs_may_overlap(is_traced_apart):
    def function(x, y, at):
        x.index_copy_(0, at, y.flip(0) * 2)

    warnings.filterwarnings("ignore", "Niello leaves.*as_strided")  # That is how overlapping inputs are traced.
    compiled, at = torch.compile(function, backend="niello"), torch.arange(40)
    if is_traced_apart:
        compiled(torch.zeros(50), torch.zeros(40), at)
    ours = torch.randn(60)
    theirs = ours.clone()
    compiled(ours[:50], ours[5:45], at)
    function(theirs[:50], theirs[5:45], at)
    torch.testing.assert_close(ours, theirs)


def test_a_lazy_clone_keeps_its_contents():
    cache, at, new = arguments()
    compiled, expected = torch.compile(copying, backend="niello"), cache.clone()
    compiled(cache.clone(), at, new)
    snapshot = torch._lazy_clone(cache)
    check(compiled, copying, cache, at, new)
    assert torch.equal(snapshot, expected)


def test_a_graph_that_packed_a_buffer_sees_another_write_to_it():
    layer, x, at = torch.nn.Linear(6, 40), torch.randn(3, 6), torch.tensor([1])
    read = torch.compile(layer, backend="niello")
    write = torch.compile(lambda row: layer.weight.index_copy_(0, at, row).sum(), backend="niello")
    for _ in range(2):
        read(x), read(x)
        write(torch.randn(1, 6))
        torch.testing.assert_close(read(x), layer(x))


def test_a_position_outside_the_cache_raises_and_writes_nothing():
    cache, _, new = arguments()
    expected = cache.clone()
    with pytest.raises(IndexError):
        torch.compile(copying, backend="niello")(cache, torch.tensor([37, 99]), new)
    assert torch.equal(cache, expected)


def test_a_cache_beside_edges_that_are_kept():
    def function(cache, x, edges):
        targets = edges[1, :, None].expand(-1, 4)
        cache[1:2] = torch.zeros_like(x).scatter_add(0, targets, x.index_select(0, edges[0])).amax(0)

    compiled, edges = torch.compile(function, backend="niello"), torch.randint(9, (2, 30))
    for _ in range(2):
        check(compiled, function, torch.randn(5, 4), torch.randn(9, 4), edges)


def test_a_cache_made_in_inference_mode():
    with torch.inference_mode():
        check(torch.compile(copying, backend="niello"), copying, *arguments())


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("part", [lambda x: x[..., 1::2], lambda x: x[2:]], ids=["gaps", "offset"])
def test_a_view_of_a_changed_input_that_is_part_of_a_larger_tensor(part, dynamic):
    def change(x):
        x[:, :9].clamp_(min=1)
        return x.flatten(1, 2), x[1]

    whole = torch.randn(6, 5, 4, generator=torch.manual_seed(0))
    ours, theirs = whole.clone(), whole.clone()
    given = part(ours).detach()
    torch.compiler.reset()
    with torch.no_grad():
        if dynamic:
            torch._dynamo.mark_dynamic(given, 0)
        results = torch.compile(change, backend="niello", fullgraph=True)(given)
        torch.testing.assert_close((results, ours), (change(part(theirs).detach()), theirs))
