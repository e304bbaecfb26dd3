"""Branches and loops, through `torch.compile`, `torch.export` and a saved file."""

import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop

import niello
import niello.torch

LENGTHS = (5, 3, 9)


def on_data(x):
    return torch.cond(x[0, 0] > 0, lambda x: (x.sin(), x.sum(0)), lambda x: (x * 2, x.amax(0)), (x,))


def on_a_size(x):
    return torch.cond(x.shape[0] > 4, lambda x: x + torch.arange(4), torch.cos, (x,))


def on_numbers(x):
    holds = ((x > 0).sum().item() % 2 == 0) & torch.sym_not(x.shape[0] == 9)
    return torch.cond(holds, torch.sin, torch.cos, (x,))


def on_an_item(x):
    return torch.cond((x[0, 0] > 0).item(), torch.sin, torch.cos, (x,))


def with_other_shapes(x):
    return torch.cond(x[0, 0] > 0, lambda x: x[:2] + 1, lambda x: x * 2, (x,)) + 1


def until_large(x):
    return while_loop(lambda n, y: y.sum() < 1000, lambda n, y: (n + 1, y * 2), (torch.tensor(0), x.abs() + 1))


def never_entered(x):
    return while_loop(lambda y: y.sum() < 0, lambda y: (y + 1,), (x.abs(),))


def counting(x):
    count, y = while_loop(lambda i, y: i < x.shape[0], lambda i, y: (i + 2, y * i + (i // 2 - i % 3)), (-3, x + 1))
    return y + count, torch.ones(3) * count


def filling_rows(x):
    def step(i, y):
        torch._check(i >= 0)
        torch._check(i < x.shape[0])
        y = y.clone()
        y[i] = x[i] * 2 + torch.full((4,), i - 1)
        return i + 1, y

    return while_loop(lambda i, y: i < x.shape[0], step, (0, torch.zeros_like(x)))[1]


def collatz(x):
    def step(n, count):
        return torch.cond(n.item() % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return while_loop(lambda n, count: n != 1, step, ((x > 0).sum() + 3, torch.tensor(0)))[1]


def scanning(x):
    return scan(lambda total, rows: (total + rows[0], (total * rows[1], total > 0)), torch.zeros(4), (x, x + 1))


def scanning_back_along_columns(x):
    return scan(lambda total, column: (total + column, total * 2), x[:, 0].clone(), x, dim=1, reverse=True)


def nested(x):
    def outer(total, row):
        inner, _ = scan(lambda kept, other: (kept + (row * other).sum(), kept.clone()), total, x)
        inner = torch.cond(inner > 0, lambda: inner / 4, lambda: -inner / 8)
        return inner, while_loop(lambda y: y.sum() < 30, lambda y: (y * 2 + 1,), (row.abs(),))[0]

    return scan(outer, torch.zeros(()), x)


def mapping(x):
    return map_rows(lambda row, other: row * other.sum(0), x, x + 1)


FUNCTIONS = [
    *(on_data, on_a_size, on_numbers, on_an_item, with_other_shapes),
    *(until_large, never_entered, counting, filling_rows, collatz),
    *(scanning, scanning_back_along_columns, nested, mapping),
]


def inputs():
    drawn = [torch.randn(length, 4) for length in LENGTHS]
    for x in drawn:
        torch._dynamo.mark_dynamic(x, 0)
    return [*drawn, -drawn[0]]


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(module, x):
    return torch.export.export(module, (x.clone(),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_compiled_control_flow_agrees(function, no_compiling):
    compiled = torch.compile(function, backend="niello", fullgraph=True)
    first, *others = inputs()
    results = [compiled(first)]
    with no_compiling(function is not with_other_shapes):
        results += map(compiled, others)
    torch.testing.assert_close(results, list(map(function, [first, *others])), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_exported_control_flow_agrees_and_can_be_saved(function, tmp_path):
    model = niello.torch.load(exported(Calling(function), inputs()[0]))
    model.save(tmp_path / "model.niello")
    # The reference device has no use for the saved code, so it reads the saved graph.
    reopened = niello.load(tmp_path / "model.niello", device="reference")
    for x in inputs():
        expected = torch.utils._pytree.tree_leaves(function(x))
        for each in (model, reopened):
            actual = [torch.tensor(y) for y in each.run({"x": x}).values()]
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_a_slice_may_move_past_either_end(agree):
    def function(x):
        def step(i, total, y):
            y = y.clone()
            y[i : i + 3] = i
            return i + 1, total + x[i : i + 3].sum(0) + x[:i:2].sum(0), y

        return while_loop(lambda i, *_: i < 9, step, (-9, torch.zeros(4), x + 1))[1:]

    x = torch.randn(7, 4)
    agree(function, (x,), fullgraph=True)
    outputs = niello.torch.load(torch.export.export(Calling(function), (x,))).run({"x": x})
    torch.testing.assert_close(tuple(map(torch.tensor, outputs.values())), function(x))


def test_loops_run_on_the_gpu(gpu, agree):
    agree(nested, (torch.randn(3, 4),), fullgraph=True, options={"device": "gpu"})


class Cell(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)

    def forward(self, x):
        return scan(lambda h, row: (y := (self.layer(h) + row).tanh(), y.clone()), torch.zeros_like(x[0]), x)


def test_parameters_of_a_body_are_packed_and_watched(agree):
    cell, x = Cell(), torch.randn(6, 2, 64)
    compiled = agree(cell, (x,), fullgraph=True)
    cell.layer.weight.data.mul_(2)
    torch.testing.assert_close(compiled(x), cell(x))
    assert any("unpack" in str(signature) for signature in niello.torch.load(exported(cell, x)).signatures)


@pytest.mark.parametrize("function", [on_data, until_large, never_entered, scanning, scanning_back_along_columns])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_results_of_control_flow_are_like_any_other(function, is_transposed):
    x = torch.randn(4, 5).T if is_transposed else torch.randn(5, 4)
    compiled = torch.compile(function, backend="niello", fullgraph=True)
    actual, expected, again = (torch.utils._pytree.tree_leaves(f(x)) for f in (compiled, function, compiled))
    assert [y.stride() for y in actual] == [y.stride() for y in expected]
    assert len({y.untyped_storage().data_ptr() for y in (x, *actual, *again)}) == 1 + 2 * len(actual)
    torch.testing.assert_close(actual, expected)
    for y in actual:
        y.resize_(1000)


def test_a_body_with_an_unknown_operator_is_left_to_pytorch(agree):
    def function(x):
        return scan(lambda total, row: (total + row.lgamma(), total * 2), torch.zeros(4), x.exp())[1] + 1

    with pytest.warns(UserWarning, match="lgamma") as caught:
        agree(function, (torch.randn(3, 4),), fullgraph=True)
    assert sum("Niello" in str(each.message) for each in caught) == 1
    with pytest.raises(niello.UnsupportedError, match=r"scan: aten\.lgamma"):
        niello.torch.load(exported(Calling(function), torch.randn(3, 4)))


def test_an_index_that_leaves_its_tensor_in_a_late_round_raises():
    def function(x, rounds):
        def step(i, total):
            return i + 1, total + x.index_select(0, i[None])

        return while_loop(lambda i, total: i < rounds, step, (torch.tensor(0), torch.zeros(1)))[1]

    compiled = torch.compile(function, backend="niello", fullgraph=True)
    with pytest.raises(IndexError):
        compiled(torch.ones(4), torch.tensor(5))
    assert compiled(torch.ones(4), torch.tensor(4)) == 4
