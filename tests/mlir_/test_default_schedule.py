"""Modules under the default schedule and under the plain lowering, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from mlir_modules import MATMUL, random_generic, tensor_function

import niello.mlir

T = "tensor<{}xf32>".format


def check(source, arrays, expected, tolerance=1e-5):
    for schedule in (None, ""):
        results = niello.mlir.jit(source, schedule)(*arrays)
        for found, wanted in zip(*((x,) if not isinstance(x, tuple) else x for x in (results, expected)), strict=True):
            assert found.shape == wanted.shape
            scale = np.abs(wanted.astype(float)).max(initial=1)
            np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol=0, atol=tolerance * scale)


def floats(rng, *shapes):
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize("sizes", [(50, 150, 33), (1, 1, 1), (7, 64, 5), (48, 128, 1), ("?", "?", "?"), ("?", 70, 9)])
def test_matmul(rng, kind, sizes):
    function = niello.mlir.jit(MATMUL[kind](*sizes))
    for free in [(31, 131, 17), (1, 3, 0), (0, 64, 2)] if "?" in sizes else [sizes]:
        m, n, k = (actual if size == "?" else size for size, actual in zip(sizes, free))
        a, b, c = floats(rng, (m, k), (k, n), (m, n))
        before = c.copy()
        result = function(a, b, c)
        np.testing.assert_allclose(c if kind == "memref" else result, before + a @ b, atol=1e-4)
        assert kind == "memref" or np.array_equal(c, before)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("f64", np.float64), ("f16", np.float16), ("bf16", ml_dtypes.bfloat16), ("i32", np.int32), ("i8", np.int8)],
)
def test_matmul_in_other_types(rng, element, dtype):
    a, b, c = (rng.integers(-2, 3, shape).astype(dtype) for shape in [(9, 7), (7, 40), (9, 40)])
    check(MATMUL["tensor"](9, 40, 7).replace("f32", element), [a, b, c], c.astype(int) + a.astype(int) @ b.astype(int))


@pytest.mark.parametrize("rows", ["26", "?"])
def test_layers_are_fused_and_vectorised(rng, rows):
    def layer(name, x, weights, depth, width):
        out = T(f"{rows}x{width}")
        return f"""
        %{name}0 = tensor.empty({"%rows" * (rows == "?")}) : {out}
        %{name}1 = linalg.fill ins(%zero : f32) outs(%{name}0 : {out}) -> {out}
        %{name}2 = linalg.matmul ins({x}, {weights} : {T(f"{rows}x{depth}")}, {T(f"{depth}x{width}")})
                                 outs(%{name}1 : {out}) -> {out}
        %{name}3 = linalg.tanh ins(%{name}2 : {out}) outs(%{name}0 : {out}) -> {out}
        %{name} = linalg.mul ins(%{name}3, %{name}3 : {out}, {out}) outs(%{name}0 : {out}) -> {out}"""

    body = f"""%zero = arith.constant 0.0 : f32
        %c0 = arith.constant 0 : index
        %rows = tensor.dim %a0, %c0 : {T(f"{rows}x20")}
        {layer("h", "%a0", "%a1", 20, 136)} {layer("r", "%h", "%a2", 136, 10)}"""
    source = tensor_function([T(f"{rows}x20"), T("20x136"), T("136x10")], T(f"{rows}x10"), body)
    x, first, second = floats(rng, (26, 20), (20, 136), (136, 10))
    check(source, [x, first, second], np.tanh(np.tanh(x @ first) ** 2 @ second) ** 2)
    scheduled = niello.mlir.jit(source).ir("scheduled")
    assert "vector.contract" in scheduled
    assert "math.tanh" in scheduled
    assert not [
        line for line in scheduled.splitlines() if "math.tanh" in line and "vector<" not in line and rows != "?"
    ]


def test_product_of_zeros_with_nothing_after_it(rng):
    a, b, c = T("30x9"), T("9x70"), T("30x70")
    body = f"""%zero = arith.constant 0.0 : f32
        %e = tensor.empty() : {c}
        %zeros = linalg.fill ins(%zero : f32) outs(%e : {c}) -> {c}
        %r = linalg.matmul ins(%a0, %a1 : {a}, {b}) outs(%zeros : {c}) -> {c}"""
    x, w = floats(rng, (30, 9), (9, 70))
    check(tensor_function([a, b], c, body), [x, w], x @ w)


@pytest.mark.parametrize("seed", [*range(16), 76])
def test_random_generic_operation_matches_its_plain_lowering(seed):
    source, arrays = random_generic(seed)
    assert niello.mlir.jit(source).verify(*arrays) < 1e-4


def structured(name, attributes=""):
    def build(*shapes):
        *ins, out = types = [T("x".join(map(str, shape))) if shape else "tensor<f32>" for shape in shapes]
        operands = ", ".join(f"%a{k}" for k in range(len(ins)))
        tail = attributes if name in ("transpose", "broadcast", "reduce { arith.addf }") else f"-> {out}"
        head = "" if tail == attributes else attributes
        body = f"%r = linalg.{name} {head} ins({operands} : {', '.join(ins)}) outs(%a{len(ins)} : {out}) {tail}"
        return tensor_function(types, out, body)

    return build


def convolve(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[:2], (1, 2))[:, ::2, ::2]
    return np.einsum("nhwcij,ijcf->nhwf", windows, w)


TRANSPOSED_RIGHT = (
    "indexing_maps = [affine_map<(m,n,k)->(m,k)>, affine_map<(m,n,k)->(n,k)>, affine_map<(m,n,k)->(m,n)>]"
)
STRUCTURED = {
    "batch": (structured("batch_matmul"), [(3, 25, 5), (3, 5, 70), (3, 25, 70)], lambda a, b, c: c + a @ b),
    "transposed": (structured("matmul", TRANSPOSED_RIGHT), [(5, 70), (9, 70), (5, 9)], lambda a, b, c: c + a @ b.T),
    "matvec": (structured("matvec"), [(5, 131), (131,), (5,)], lambda a, b, c: c + a @ b),
    "vecmat": (structured("vecmat"), [(5,), (5, 131), (131,)], lambda a, b, c: c + a @ b),
    "dot": (structured("dot"), [(131,), (131,), ()], lambda a, b, c: c + a @ b),
    "transpose": (
        structured("transpose", "permutation = [2, 0, 1]"),
        [(3, 70, 5), (5, 3, 70)],
        lambda a, _: a.transpose(2, 0, 1),
    ),
    "rows": (
        structured("reduce { arith.addf }", "dimensions = [1, 2]"),
        [(3, 4, 70), (3,)],
        lambda a, c: c + a.sum((1, 2)),
    ),
    "columns": (
        structured("reduce { arith.addf }", "dimensions = [1]"),
        [(9, 4, 70), (9, 70)],
        lambda a, c: c + a.sum(1),
    ),
    "unit axes": (structured("add"), [(6, 1, 64, 1)] * 3, lambda a, b, _: a + b),
    "scalar": (structured("exp"), [(), ()], lambda a, _: np.exp(a)),
    "convolution": (
        structured("conv_2d_nhwc_hwcf", "{strides = dense<2> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}"),
        [(2, 7, 9, 3), (3, 3, 3, 20), (2, 3, 4, 20)],
        lambda x, w, c: c + convolve(x, w),
    ),
}


@pytest.mark.parametrize("name", STRUCTURED)
def test_structured_operation(rng, name):
    build, shapes, expected = STRUCTURED[name]
    arrays = floats(rng, *shapes)
    check(build(*shapes), arrays, np.asarray(expected(*arrays)))


def test_reversal_is_not_tiled_wrongly(rng):
    body = f"""%r = linalg.generic {{iterator_types = ["parallel"],
                indexing_maps = [affine_map<(i) -> (99 - i)>, affine_map<(i) -> (i)>]}}
            ins(%a0 : {T(100)}) outs(%a0 : {T(100)}) {{
            ^bb0(%x: f32, %y: f32):
              %d = arith.subf %x, %y : f32
              linalg.yield %d : f32
            }} -> {T(100)}"""
    (x,) = floats(rng, 100)
    check(tensor_function([T(100)], T(100), body), [x], x[::-1] - x)


def test_softmax_of_a_padded_concatenation(rng):
    body = f"""%zero = arith.constant 0.0 : f32
        %j = tensor.concat dim(1) %a0, %a0 : ({T("3x40")}, {T("3x40")}) -> {T("3x80")}
        %p = tensor.pad %j low[1, 0] high[0, 3] {{
          ^bb0(%i: index, %k: index):
            tensor.yield %zero : f32
        }} : {T("3x80")} to {T("4x83")}
        %e = tensor.empty() : {T("4x83")}
        %r = linalg.softmax dimension(1) ins(%p : {T("4x83")}) outs(%e : {T("4x83")}) -> {T("4x83")}"""
    (x,) = floats(rng, (3, 40))
    weights = np.exp(np.pad(np.hstack([x, x]), [(1, 0), (0, 3)]))
    check(tensor_function([T("3x40")], T("4x83"), body), [x], weights / weights.sum(1, keepdims=True))


def test_tosa_with_several_results_and_bools(rng):
    a, b, c, bools = T("1x30x9"), T("1x9x70"), T("1x30x70"), "tensor<1x30x70xi1>"
    results = f"{c}, {bools}, {T('1x30x1')}, tensor<1x70xi32>"
    source = f"""func.func @main(%a: {a}, %b: {b}, %bias: {T("1x1x70")}) -> ({results}) {{
        %zero = "tosa.const"() <{{values = dense<0.0> : {T(1)}}}> : () -> {T(1)}
        %0 = tosa.matmul %a, %b, %zero, %zero : ({a}, {b}, {T(1)}, {T(1)}) -> {c}
        %1 = tosa.add %0, %bias : ({c}, {T("1x1x70")}) -> {c}
        %2 = tosa.sigmoid %1 : ({c}) -> {c}
        %3 = tosa.greater %2, %bias : ({c}, {T("1x1x70")}) -> {bools}
        %4 = tosa.reduce_max %2 {{axis = 2 : i32}} : ({c}) -> {T("1x30x1")}
        %5 = tosa.argmax %2 {{axis = 1 : i32}} : ({c}) -> tensor<1x70xi32>
        return %2, %3, %4, %5 : {results}
    }}"""
    x, w, bias = floats(rng, (1, 30, 9), (1, 9, 70), (1, 1, 70))
    y = 1 / (1 + np.exp(-(x @ w + bias)))
    check(source, [x, w, bias], (y, y > bias, y.max(2, keepdims=True), y.argmax(1)))


def test_tosa_convolution_and_pool(rng):
    x, w, y, out = T("1x7x9x3"), T("20x3x3x3"), T("1x4x5x20"), T("1x2x5x20")
    body = f"""%zero = "tosa.const"() <{{values = dense<0.0> : {T(1)}}}> : () -> {T(1)}
        %y = tosa.conv2d %a0, %a1, %a2, %zero, %zero
            {{acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 2, 2>}}
            : ({x}, {w}, {T(20)}, {T(1)}, {T(1)}) -> {y}
        %r = tosa.max_pool2d %y {{kernel = array<i64: 2, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 1>}}
            : ({y}) -> {out}"""
    image, weights, bias = arrays = floats(rng, (1, 7, 9, 3), (20, 3, 3, 3), 20)
    convolved = convolve(np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)]), weights.transpose(1, 2, 3, 0)) + bias
    check(tensor_function([x, w, T(20)], out, body), arrays, convolved.reshape(1, 2, 2, 5, 20).max(2))


def test_tosa_broadcasts_dynamic_sizes_and_refuses_others(rng):
    free = T("?x?")
    source = tensor_function([free, free], free, f"%r = tosa.sub %a0, %a1 : ({free}, {free}) -> {free}")
    for shapes in [((3, 70), (3, 70)), ((1, 70), (3, 1))]:
        a, b = floats(rng, *shapes)
        check(source, [a, b], a - b)
    with pytest.raises(niello.ShapeError, match=r"\[3, 70\], \[2, 70\] do not fit .* at <module>:\d+"):
        niello.mlir.jit(source)(*floats(rng, (3, 70), (2, 70)))
