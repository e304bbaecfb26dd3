"""Each converter against PyTorch. The reference device runs them, since it is their meaning that is in question."""

import math

import pytest
import torch
from torch.nn import functional as F

REFERENCE = {"options": {"device": "reference"}, "fullgraph": True}


def test_functions_of_one_number(agree):
    names = "exp log sqrt tanh erf sin cos tan log1p expm1 sinh cosh asinh acosh atanh asin acos atan abs neg sign "
    names += "exp2 reciprocal rsqrt log2 log10 floor ceil round trunc sigmoid relu isnan isinf logical_not"
    functions = [getattr(torch, name) for name in names.split()]
    functions += [F.gelu, F.silu, F.mish, F.elu, F.selu, F.leaky_relu, F.hardtanh, F.softplus, F.hardswish]
    x = torch.tensor([0, 0.5, -0.5, 1.5, 2.5, -3.7, 20, math.nan])
    agree(lambda x: [f(x) for f in functions] + [F.gelu(x, approximate="tanh"), (1 / x).isinf()], (x,), **REFERENCE)


def test_logarithms_are_exact_at_the_powers_of_their_base(agree):
    agree(lambda x, y: (x.log2().floor(), y.log10().floor()), (2.0 ** torch.arange(-30, 31), 10.0 ** torch.arange(11)))


def test_arithmetic_promotes_as_pytorch_does(agree):
    def arithmetic(f, i, b, h):
        quotients = [torch.div(x, y, rounding_mode=m) for x, y in [(f, 0.1), (i, -2)] for m in (None, "floor", "trunc")]
        rests = [f % -0.7, i % -3, torch.fmod(i, 3), i // 2]
        powers = [f**2, f**-0.5, f**0.5, f**-1, i**2, 2**f, f.abs() ** f, i**0.5]
        mixed = [i + 0.5, i * f, b + b, b * b, b + 1, 1 - f, torch.sub(f, i, alpha=3), h * 1e5 / 1e5, h + f.sum()]
        compared = [i < 0.5, i == f, b != 0, h >= f, i.to(torch.uint8) > 200, f.double() <= f]
        bits = [~b, ~i, i & 6, b | (i > 0), i ^ i.long(), torch.logical_xor(f, i)]
        chosen = [f.clamp(-1, 1), i.clamp(min=0.5), f.clamp(max=h), torch.where(b, i, 0.5), torch.maximum(f, i)]
        chosen += [torch.atan2(f[:, None], torch.cat([-f, f, 1 / f])), torch.atan2(1 / f, -1 / f)]
        chosen += [torch.fmax(f.sqrt(), i), torch.fmin(h[:, None].log(), f.sqrt()), i.fmax(b), i.copysign(-f)]
        return quotients, rests, powers, mixed, compared, bits, chosen, f.int(), f.bool(), i.exp()

    f, i = torch.tensor([1, -2.5, 0, 3.25]), torch.tensor([7, -7, 0, 3], dtype=torch.int32)
    agree(arithmetic, (f, i, i > 0, f.half()), **REFERENCE)


@pytest.mark.parametrize("dynamic", [False, True])
def test_movement(agree, dynamic):
    def move(x):
        n, written = x.shape[0], x.clone()
        written[1:, ::2] = 5
        written[-1, :, 1] = x[0, :, 0]
        cut = [x[1:-1], x[:, -9:9], x[::2], x[5:2], x[-1], x[:, :1].squeeze(), *x.split([1, 3], 2), x.flip(0, 2)]
        shaped = [x.reshape(-1, 2), x.permute(2, 0, 1), x[:1].expand(2, n, -1, -1), x.repeat(2, 1, 1, 2), x.roll(1, 0)]
        joined = [torch.cat([x, x.long(), x.new_empty(0)], -2), F.pad(x, (1, -2, 0, 3), value=2), x.tril()]
        joined += [x.diagonal(1, 2, 0), x.diagonal(-2)]
        made = [torch.arange(n, 0, -2), torch.arange(0, 1, 0.3), torch.full((n, 2), n), torch.tensor([1, 2]), written]
        return [y * 2 for y in cut + shaped + joined + made], x / math.sqrt(n), x.view(n * 3 // 1, 4) + n % 3

    agree(move, *[(torch.randn(n, 3, 4),) for n in (6, 9)[: 1 + dynamic]], dynamic=dynamic, **REFERENCE)


def test_indexing(agree):
    def index(x, rows, grid):
        mask, marked, summed = x > 0, x.clone(), x.clone()
        marked[mask] = 0
        marked[mask[:, 0, 0]] = x[mask[:, 0, 0]] * 2
        marked[:, -1 - rows[:2]] = x[0, 0]
        read = [x[rows - 2], x[:, rows], x[rows, :, rows], x[:, rows[:, None], rows], x[mask], x[:, mask[0]]]
        taken = [x.index_select(-1, rows), x.gather(1, grid), F.embedding(grid, x[0]), mask.nonzero()]
        spread = rows.view(-1, 1, 1).expand(4, 3, 4)
        scattered = [
            base.scatter_reduce(0, at, base[:4], kind, include_self=includes)
            for base, at in [(x, grid), (x, spread), ((x * 9).long(), spread)]
            for kind in ("sum", "prod", "mean", "amax", "amin")
            for includes in (True, False)
        ]
        added = [x.scatter_add(2, grid, x), x.index_add(0, rows, x[:4], alpha=2), x.scatter(1, grid, 7)]
        return read, taken, scattered, added, marked, summed.index_put_((rows,), x[:4], accumulate=True)

    agree(index, (torch.randn(5, 3, 4), torch.tensor([2, 0, 2, 1]), torch.randint(3, (2, 2, 3))), **REFERENCE)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.index_select(0, i),
        lambda x, i: x.gather(0, i),
        lambda x, i: x.scatter_add(0, i, x),
        lambda x, i: F.embedding(i, x[:, None]),
        lambda x, i: x[i - 3],
    ],
)
def test_negative_indices_are_refused_where_pytorch_refuses_them(function):
    arguments = torch.ones(3), torch.tensor([0, -1])
    with pytest.raises((IndexError, RuntimeError)):
        function(*arguments)
    with pytest.raises(IndexError, match="out of range"):
        torch.compile(function, backend="niello")(*arguments)


def test_reductions(agree):
    def reduce(x, w):
        ties = x.round().masked_fill(x > 1.5, math.nan)
        totals = [x.sum(), x.sum((0, -1), True), (x > 0).sum(1), x.prod(1), x.mean(0), x.amax((1, 2)), x.min()]
        places = [*x.max(1), *ties.min(-1, True), x.argmax(), x.argmin(1), x.sum().argmax(), x.argmax(keepdim=True)]
        truths = [(x > 1).any(), x.any(1), (x > -1).all(2), x.cumsum(1), (x > 0).cumsum(0), x.cumprod(-1)]
        spread = [x.var(1), x.std((0, 1), correction=0), *(x.norm(p, 1) for p in (0, 1, 2, 3, math.inf))]
        soft = [x.softmax(1), x.log_softmax(-1), x.logsumexp(0), F.normalize(x), F.rms_norm(x, [5])]
        norms = [F.layer_norm(x, [4, 5]), F.group_norm(x, 2, w, w), F.batch_norm(x, w, w * w, w), F.instance_norm(x)]
        orders = [*x.sort(1), *ties.sort(descending=True, stable=True), *x.topk(2), *x.topk(2, 0, largest=False)]
        return totals, places, truths, spread, soft, norms, orders

    agree(reduce, (torch.randn(3, 4, 5), torch.randn(4)), **REFERENCE)


def test_windows(agree):
    def slide(x, w):
        convolved = [F.conv2d(x, w, w[:, 0, 0, 0], 2, (1, 2), (2, 1), 2), F.conv1d(x[0, :2, 0], w[..., 0])]
        convolved += [F.conv_transpose2d(x, w, None, 2, 1, 1, 2), F.conv3d(x[:, None, :], w[:, None], padding=1)]
        pooled = [F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x[0], 2, ceil_mode=True), F.max_pool1d(x[0], 3, dilation=2)]
        pooled += [F.avg_pool2d(x, 3, 2, 1, True, counts) for counts in (True, False)]
        pooled += [F.avg_pool2d(x, 2, divisor_override=3), *(F.adaptive_avg_pool2d(x, n) for n in (1, (3, 5), 11))]
        resized = [F.interpolate(x, scale_factor=1.5, mode=mode) for mode in ("nearest", "bilinear")]
        return convolved, pooled, resized, [F.pad(x, (2, 1, 0, 1), mode) for mode in ("reflect", "replicate")]

    agree(slide, (torch.randn(2, 4, 9, 8), torch.randn(4, 2, 3, 3)), **REFERENCE)


@pytest.mark.parametrize("dynamic", [False, True])
def test_pooling_all_of_a_channels_last_image(agree, dynamic):
    def pool(x, tokens):
        return F.adaptive_avg_pool2d(x, 1).flatten(1) + 1, F.adaptive_avg_pool1d(tokens.transpose(1, 2), 1) * 2

    x = torch.randn(2, 4, 9, 8).contiguous(memory_format=torch.channels_last)
    agree(pool, (x, torch.randn(2, 7, 5)), dynamic=dynamic, **REFERENCE)


def test_products_and_attention(agree):
    def multiply(q, k, mask):
        attend = F.scaled_dot_product_attention
        attended = [attend(q, q, q), attend(q, k, k, is_causal=True, enable_gqa=True), attend(q[0], q[0], q[0])]
        attended += [attend(q[:, :2], k, k, mask), attend(q[:, :2], k, k, mask.float(), scale=0.3)]
        a = q[0, 0]
        attended.append(torch.addmv(a[:, 0], a, a[0], beta=2, alpha=3))
        return attended, q @ q.mT, a @ a[0], torch.addmm(a[:, :1], a, a.T, beta=2, alpha=3), torch.einsum("ij,kj", a, a)

    mask = torch.rand(3, 6) < 0.5
    mask[1] = False
    agree(multiply, (torch.randn(2, 4, 3, 8), torch.randn(2, 2, 6, 8), mask), **REFERENCE)


def test_the_factors_of_an_integer_product_wrap_around(agree):
    agree(
        lambda x: torch.addmm(x, x, x, alpha=-1, beta=-2), (torch.randint(99, (3, 3), dtype=torch.uint8),), **REFERENCE
    )


def test_an_empty_result_whose_other_sizes_are_free(agree):
    def reduce(x):
        y = x.any([2, 3], True).any(3)
        return torch.maximum(y, y)

    agree(reduce, (torch.ones(5, 0, 3, 4, dtype=torch.int8),), dynamic=True)
