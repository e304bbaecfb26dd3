"""Options and corners that the conformance cases miss, against PyTorch, NumPy and values worked out by hand."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from webnn_cases import on_each_device

import niello
from niello.webnn import MLGraphBuilder, ml

pytestmark = on_each_device


@pytest.fixture
def run(device):
    """Run `function(builder, *operands)` with the arrays fed as those operands."""

    def apply(function, *arrays):
        context = ml.create_context(device_type=device)
        builder = MLGraphBuilder(context)
        feeds = {str(number): np.asarray(array) for number, array in enumerate(arrays)}
        made = function(builder, *(builder.input(name, x.dtype.name, x.shape) for name, x in feeds.items()))
        outputs = {str(number): operand for number, operand in enumerate(made if isinstance(made, list) else [made])}
        results = list(context.compute(builder.build(outputs), feeds).values())
        assert [(x.dtype.name, x.shape) for x in results] == [(x.data_type, x.shape) for x in outputs.values()]
        return results if isinstance(made, list) else results[0]

    return apply


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def reorder(array, old, new):
    return np.einsum(f"{old}->{new}", array)


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.shape == tuple(expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def draw_window(rng):
    return {
        "strides": rng.integers(1, 4, 2).tolist(),
        "dilations": rng.integers(1, 3, 2).tolist(),
        "padding": rng.integers(0, 3, 4).tolist(),
    }


@pytest.mark.parametrize(
    ("seed", "layouts"), list(enumerate(itertools.product(["nchw", "nhwc"], ["oihw", "hwio", "ohwi", "ihwo"])))
)
def test_conv2d(run, seed, layouts):
    rng = np.random.default_rng(seed)
    (image_layout, filter_layout), window, groups = layouts, draw_window(rng), [1, 2, 6][seed % 3]
    x, w, (top, bottom, left, right) = floats(rng, 2, 6, 9, 8), floats(rng, 12, 6 // groups, 3, 2), window["padding"]
    padded = F.pad(torch.tensor(x), (left, right, top, bottom))
    expected = F.conv2d(padded, torch.tensor(w), None, window["strides"], 0, window["dilations"], groups)
    actual = run(
        lambda b, x, w: b.conv2d(x, w, groups=groups, input_layout=image_layout, filter_layout=filter_layout, **window),
        reorder(x, "nchw", image_layout),
        reorder(w, "oihw", filter_layout),
    )
    assert_close(reorder(actual, image_layout, "nchw"), expected)


@pytest.mark.parametrize(
    ("seed", "layouts"), list(enumerate(2 * list(itertools.product(["nchw", "nhwc"], ["iohw", "hwoi", "ohwi"]))))
)
def test_conv_transpose2d(run, seed, layouts):
    rng = np.random.default_rng(seed)
    (image_layout, filter_layout), window, groups = layouts, draw_window(rng), [1, 2, 4][seed // 2 % 3]
    x, w, (top, bottom, left, right) = floats(rng, 2, 4, 5, 6), floats(rng, 4, 3, 3, 2), window["padding"]
    extra = [int(rng.integers(stride)) for stride in window["strides"]]
    full = F.conv_transpose2d(
        torch.tensor(x), torch.tensor(w), None, window["strides"], 0, extra, groups, window["dilations"]
    )
    expected = F.pad(full, (-left, -right, -top, -bottom))
    window |= {"output_padding": extra} if seed < 6 else {"output_sizes": expected.shape[2:], "output_padding": [9, 9]}
    actual = run(
        lambda b, x, w: b.conv_transpose2d(
            x, w, groups=groups, input_layout=image_layout, filter_layout=filter_layout, **window
        ),
        reorder(x, "nchw", image_layout),
        reorder(w, "iohw", filter_layout),
    )
    assert_close(reorder(actual, image_layout, "nchw"), expected)


@pytest.mark.parametrize("seed", range(10))
def test_pools_ignore_padding_and_give_zero_for_a_window_of_nothing_else(run, seed):
    rng = np.random.default_rng(seed)
    x, window, size = floats(rng, 1, 3, 7, 6), draw_window(rng), rng.integers(1, 4, 2).tolist()
    rounding = ["floor", "ceil"][seed % 2]

    def taps(axis):
        extent, stride, dilation = x.shape[2 + axis], window["strides"][axis], window["dilations"][axis]
        low, high = window["padding"][2 * axis : 2 * axis + 2]
        count = int(getattr(np, rounding)((low + extent + high - (size[axis] - 1) * dilation - 1) / stride)) + 1
        every = (np.arange(size[axis]) * dilation + position * stride - low for position in range(count))
        return [each[(each >= 0) & (each < extent)] for each in every]

    meanings = {"average_pool2d": np.mean, "l2_pool2d": np.linalg.norm, "max_pool2d": np.max}
    options = {"window_dimensions": size, "output_shape_rounding": rounding, **window}
    results = run(lambda b, x: [getattr(b, name)(x, **options) for name in meanings], x)
    for actual, meaning in zip(results, meanings.values()):
        expected = [
            [[meaning(plane[np.ix_(i, j)]) if i.size * j.size else 0 for j in taps(1)] for i in taps(0)]
            for plane in x[0]
        ]
        assert_close(actual, np.array([expected]))


@pytest.mark.parametrize("axes", [(2, 3), (1, 2), (3, 0)])
def test_resample2d_on_any_two_axes(run, rng, axes):
    x = floats(rng, 5, 7, 9, 11)
    moved = torch.tensor(np.moveaxis(x, axes, (2, 3)))
    modes = {"linear": "bilinear", "nearest-neighbor": "nearest-exact"}
    results = run(lambda b, x: [b.resample2d(x, mode=mode, sizes=[13, 3], axes=axes) for mode in modes], x)
    for actual, mode in zip(results, modes.values()):
        assert_close(np.moveaxis(actual, axes, (2, 3)), F.interpolate(moved, (13, 3), mode=mode))


def test_nearest_ties_go_down_and_scales_round_down(run):
    x = np.arange(400, dtype=np.float32).reshape(1, 1, 4, 100)
    actual = run(lambda b, x: b.resample2d(x, scales=[0.5, 0.29]), x)
    assert actual.shape == (1, 1, 2, 29)
    assert actual[0, 0, :, 0].tolist() == [1, 201]


def stacked(module, name):
    both = [getattr(module, f"{name}_l0{suffix}").detach().numpy() for suffix in ("", "_reverse")]
    return np.stack(both)


def round_weights(module, data_type):
    for parameter in module.parameters():
        parameter.data = parameter.data.to(getattr(torch, data_type)).float()
    return module.requires_grad_(False)


@pytest.mark.parametrize(("data_type", "tolerance"), [("float32", 2e-5), ("float16", 1e-3)])
@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_recurrent_layers_and_cells(run, rng, kind, data_type, tolerance):
    torch.manual_seed(0)
    module = round_weights(getattr(torch.nn, kind.upper())(5, 6, bidirectional=True), data_type)
    layout, names = {"gru": ("rzn", ["hidden"]), "lstm": ("ifgo", ["hidden", "cell"])}[kind]
    x, *states = (a.astype(data_type) for a in [floats(rng, 4, 3, 5), *(floats(rng, 2, 3, 6) for _ in names)])
    weights = [stacked(module, name).astype(data_type) for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]

    def expected(x):
        initial = [torch.tensor(state).float() for state in states]
        sequence, finals = module(torch.tensor(x).float(), initial[0] if kind == "gru" else tuple(initial))
        return [*([finals] if kind == "gru" else finals), sequence.reshape(-1, 3, 2, 6).transpose(1, 2)]

    def layer(b, x, w, r, bias, recurrent_bias, *initial):
        options = {f"initial_{name}_state": state for name, state in zip(names, initial)}
        options |= {"bias": bias, "recurrent_bias": recurrent_bias, "return_sequence": True}
        return getattr(b, kind)(x, w, r, 4, 6, direction="both", layout=layout, **options)

    def cell(b, x, w, r, bias, recurrent_bias, *initial):
        made = getattr(b, f"{kind}_cell")(x, w, r, *initial, 6, bias=bias, recurrent_bias=recurrent_bias, layout=layout)
        return [made] if kind == "gru" else made

    for actual, wanted in zip(run(layer, x, *weights, *states), expected(x), strict=True):
        assert_close(actual, wanted, tolerance)
    for actual, wanted in zip(run(cell, *(a[0] for a in (x, *weights, *states))), expected(x[:1])[:-1], strict=True):
        assert_close(actual, wanted[0], tolerance)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_every_peephole_sees_the_old_cell_state(run, rng):
    arrays = x, w, r, h, c, p = [floats(rng, *shape) for shape in [(2, 3), (16, 3), (16, 4), (2, 4), (2, 4), (12,)]]
    (i, o, f, g), (pi, po, pf) = np.split(x @ w.T + h @ r.T, 4, 1), np.split(p, 3)
    cell = sigmoid(f + pf * c) * c + sigmoid(i + pi * c) * np.tanh(g)
    actual = run(lambda b, x, w, r, h, c, p: b.lstm_cell(x, w, r, h, c, 4, peephole_weight=p), *arrays)
    assert_close(actual[0], sigmoid(o + po * c) * np.tanh(cell))
    assert_close(actual[1], cell)


def test_a_gru_may_reset_before_its_product(run, rng):
    arrays = x, w, r, h, bias = [floats(rng, *shape) for shape in [(2, 3), (12, 3), (12, 4), (2, 4), (12,)]]
    (z, reset, _), fed = np.split(sigmoid(x @ w.T + h @ r.T + bias), 3, 1), x @ w[8:].T + bias[8:]
    actual = run(lambda b, x, w, r, h, bias: b.gru_cell(x, w, r, h, 4, recurrent_bias=bias, reset_after=False), *arrays)
    assert_close(actual, z * h + (1 - z) * np.tanh(fed + (reset * h) @ r[8:].T))


@pytest.mark.parametrize(
    ("data_type", "number", "expected"),
    [
        ("uint8", 300, 255),
        ("uint8", -1, 0),
        ("int8", -np.inf, -128),
        ("int32", 2.5, 2),
        ("int32", np.nan, 0),
        ("uint32", 2**32 - 2, 2**32 - 2),
        ("int64", 2**62 + 1, 2**62 + 1),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("float16", 1e6, np.inf),
        ("float32", -(10**400), -np.inf),
    ],
    ids=lambda value: str(value)[:20],
)
def test_numbers_become_the_nearest_value_of_the_type(run, data_type, number, expected):
    def uses(b, x):
        bounded = b.clamp(x, min_value=number, max_value=number)
        return [b.pad(x, [1], [0], value=number), bounded, b.add(x, b.constant(data_type, number))]

    assert [result[0].item() for result in run(uses, np.zeros(2, data_type))] == [expected] * 3


def test_a_bound_of_nan_bounds_nothing(run):
    actual = run(lambda b, x: b.clamp(x, min_value=np.nan, max_value=1), np.float32([-5, 5, np.nan]))
    np.testing.assert_array_equal(actual, [-5, 1, np.nan])


@pytest.mark.parametrize("data_type", ["int8", "uint8", "int32", "uint32"])
def test_quantizing_rounds_halves_to_even_and_saturates(run, data_type):
    x = np.float32([0.5, 1.5, 2.5, 1e20, -1e20])
    actual = run(lambda b, *all_: b.quantize_linear(*all_), x, np.float32([1]), np.array([3], data_type))
    assert actual.tolist() == [3, 5, 5, np.iinfo(data_type).max, np.iinfo(data_type).min]


@pytest.mark.parametrize("data_type", ["int32", "uint32", "int64"])
def test_the_most_extreme_indices_are_clamped(run, data_type):
    indices = np.array([np.iinfo(data_type).min, np.iinfo(data_type).max], data_type)
    assert run(lambda b, x, indices: b.gather(x, indices), np.int8([7, 8, 9]), indices).tolist() == [7, 9]


def test_scalars_pass_through_operators_that_take_lists(run):
    def uses(b, x):
        moved = [b.pad(x, [], []), b.slice(x, [], []), b.tile(x, []), b.transpose(x), b.reverse(x), b.expand(x, [])]
        return [*moved, b.reduce_sum_square(x, axes=[]), b.layer_normalization(x, bias=x)]

    assert [result.item() for result in run(uses, np.float32(-3))] == [-3] * 6 + [9, -3]


def test_rank_8(run, rng):
    x, order = floats(rng, 2, 1, 3, 2, 1, 2, 3, 2), [7, 0, 6, 1, 5, 2, 4, 3]
    actual = run(
        lambda b, x: b.pad(b.tile(b.transpose(x, permutation=order), [1, 2] * 4), [1] * 8, [0] * 8, mode="edge"), x
    )
    np.testing.assert_array_equal(actual, np.pad(np.tile(x.transpose(order), [1, 2] * 4), (1, 0), "edge"))


def test_a_concat_of_thousands_needs_only_a_few_small_kernels(run, rng, device):
    parts = [floats(rng, 2, 1 + number % 2) for number in range(2081)]
    with niello.trace() as trace:
        actual = run(lambda b, *parts: b.concat(parts, 1), *parts)
    np.testing.assert_array_equal(actual, np.concatenate(parts, 1))
    assert trace.compiled < 8
    assert len(trace.launches) > 1 or device == "reference"


def test_a_product_and_the_maps_after_it_are_one_kernel(run, rng):
    x, w, bias = floats(rng, 5, 7), floats(rng, 7, 19), floats(rng, 19)
    with niello.trace() as trace:
        actual = run(lambda b, x: b.relu(b.add(b.matmul(x, b.constant(w), label="dense"), b.constant(bias))), x)
    assert_close(actual, np.maximum(x @ w + bias, 0))
    assert [launch.ops for launch in trace.launches] == [("dense", "add", "relu")]
