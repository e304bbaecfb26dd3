"""Each family of operations, compiled and on the reference device, against `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

import niello.stablehlo

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


X, IMAGE = floats(5, 19), floats(2, 7, 6, 4)
ODD = np.array([0, -0.0, 0.5, -0.5, 1.5, -2.5, 0.49999997, 27, np.inf, -np.inf, np.nan], np.float32)
INTS = np.array([0, 1, -1, 7, -9, 31, 32, 40, 2**31 - 1, -(2**31)], np.int32)
TIES = RNG.integers(-2, 3, X.shape).astype(np.float32)
TIES[1, 3] = TIES[1, 7] = np.nan
AT = np.array([3, -1, 0, 9, 3, -7], np.int32)
NHWC = "NHWC", "HWIO", "NHWC"


def pool(x, start, op, window, strides, padding="VALID", **dilations):
    return lax.reduce_window(x, start, op, window, strides, padding, **dilations)


def each(*functions):
    return lambda *operands: jnp.stack([function(*operands) for function in functions])


def pairs(function):
    return lambda x: function(*jnp.meshgrid(x, x))


def collatz(n):
    def step(state):
        return lax.cond(state[0] % 2 == 0, lambda x: x // 2, lambda x: 3 * x + 1, state[0]), state[1] + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))


def running(x, reverse=False):
    return lax.scan(lambda total, row: (jnp.tanh(total + row), total * row), x[0], x, reverse=reverse)


CASES = {
    "rounding": (each(jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sign, jnp.abs, jnp.cbrt, jnp.isfinite), ODD),
    "exponentials": (each(jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.tanh, lax.logistic, lax.rsqrt), ODD),
    "trigonometry": (each(jnp.sin, jnp.cos, jnp.tan, jnp.arctan, jnp.arcsin, jnp.arccos), X),
    "hyperbolic": (each(jnp.sinh, jnp.cosh, jnp.arcsinh, jnp.arctanh, jnp.square), X),
    "special": (each(special.erf, special.erfc, special.erfinv, special.gammaln, special.digamma), abs(X) / 4),
    "binary floats": (pairs(each(jnp.arctan2, jnp.maximum, jnp.minimum, jnp.power, lax.rem, jnp.copysign)), ODD),
    "next after": (lambda x: lax.bitcast_convert_type(jnp.nextafter(x, 0.25), jnp.int32), X),
    "division": (pairs(each(lax.div, lax.rem, jnp.floor_divide, jnp.mod)), INTS),
    "unsigned division": (pairs(each(lax.div, lax.rem)), INTS.view(np.uint32)),
    "shifts": (pairs(each(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)), INTS),
    "bit counts": (lambda x: [each(lax.population_count, lax.clz, jnp.invert)(y) for y in (x, x.astype("u1"))], INTS),
    "bools": (lambda x: [(x > 0) + (x > 1), ~(x > 0), (x > 0).any(0), (x > -1).all(1), (x > 0) @ (x.T > 2)], X),
    "casts": (lambda x: [(x * 1e9).astype(jnp.int32), x.astype(jnp.float16), x.astype(bool)], ODD),
    "bit casts": (lambda x: [x.view(jnp.uint8), x.view(jnp.int16)[:, ::-1].view(jnp.int32)], X),
    "reduced precision": (lambda x: lax.reduce_precision(jnp.stack([x, x * 4e4, x * 1e-4]), 5, 7), X),
    "random": (lambda key: [jax.random.normal(key, (3, 5)), jax.random.randint(key, (7,), 0, 99)], jax.random.key(3)),
    "views": (lambda x: [x.T[::-2, 1:4], jnp.tile(x, (2, 1)).reshape(19, 10), jnp.roll(x, 3, 1), jnp.tril(x)], X),
    "padding": (lambda x: [lax.pad(x, 2.0, [(1, -2, 1), (-3, 2, 2)]), jnp.pad(x, 2, "reflect")], X),
    "constants": (lambda x: [x + X, np.array([True, False, True]), jnp.ones(3, bool), X.astype("f2"), x[:0]], X),
    "einsum": (lambda a, b: jnp.einsum("bhwc,cwbn->nbh", a, b), IMAGE, floats(4, 6, 2, 9)),
    "vectors": (lambda x: [x @ x[0], x[0] @ x[1], jnp.outer(x[0], x[1]), x[:, :0] @ x[:0]], X),
    "wide sums": (lambda x: lax.dot(x, x.T, preferred_element_type=jnp.int32), (X * 40).astype(np.int8)),
    "convolution": (
        lambda x, w: lax.conv_general_dilated(x, w, (2, 1), [(2, -1), (0, 3)], (1, 2), (2, 1), NHWC, 2),
        *(IMAGE, floats(2, 3, 2, 6)),
    ),
    "channels first": (lambda x, w: lax.conv(x, w, (1, 1), "SAME"), IMAGE, floats(5, 7, 3, 2)),
    "gradient of grouped convolution": (
        jax.grad(lambda *x: (lax.conv_general_dilated(*x, (2, 2), "SAME", None, None, NHWC, 2) ** 2).sum(), (0, 1)),
        *(IMAGE, floats(3, 3, 2, 6)),
    ),
    "reductions": (lambda x: [x.sum((0, 2)), x.max(1), x.prod(3), x.min(initial=-9), x[:0].sum(0), x.var(2)], IMAGE),
    "arg extremes": (lambda x: [x.argmax(1), x.argmin(0), x.argmax()], TIES),
    "any reduction": (lambda x: [jnp.bitwise_xor.reduce(x), lax.reduce(x, 5, lambda a, b: a + b + a * b, [0])], INTS),
    "cumulative": (lambda x: [x.cumsum(1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 0)], X),
    "pools": (
        lambda x: [
            pool(x, -jnp.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), "SAME"),
            pool(x, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 1, 2), base_dilation=(1, 1, 2, 1), window_dilation=(1, 1, 3, 2)),
        ],
        IMAGE,
    ),
    "gradient of pool": (
        jax.grad(lambda x: (pool(x, -jnp.inf, lax.max, (2, 3), (1, 2), "SAME") ** 2).sum()),
        X.round(),
    ),
    "gather": (
        lambda x, i: [x[i], x[i, 2 * i], x[:, i], jnp.take(x, i, 0), jax.vmap(lambda r, k: r[k])(x, i[:5])],
        X,
        AT,
    ),
    "scatter": (lambda x, i: [x.at[i].add(1), x.at[:, i].max(0.5), x.at[i[:4], 1:3].set(7), x.at[i, i].mul(2)], X, AT),
    "batched scatter": (jax.vmap(lambda row, i: row.at[i].subtract(row[0])), X, AT[:5]),
    "scatter with a function": (lambda x, i: x.at[i[:3]].apply(jnp.sin, unique_indices=True), X, AT),
    "dynamic slices": (
        lambda x, i: [lax.dynamic_slice(x, (i[3], i[1]), (2, 4)), lax.dynamic_update_slice(x, x[:2, :3], (i[0], i[3]))],
        *(X, AT),
    ),
    "sort": (
        lambda x: [jnp.sort(x), jnp.argsort(x, axis=0, descending=True), jnp.lexsort(x[:3]), lax.top_k(x, 4)],
        TIES,
    ),
    "while": (lambda n: [collatz(n), collatz(n // n)], np.int32(27)),
    "switch": (
        lambda x, i: [lax.switch(k, [jnp.negative, lambda x: x, lambda x: x @ X.T @ X], x) for k in i],
        X,
        AT[1:4],
    ),
    "scan": (lambda x: [running(x), running(x, reverse=True)], X),
    "nested scans": (lambda x: lax.map(running, x), IMAGE),
    "gradient of scan": (jax.grad(lambda x: running(x)[1].sum()), X),
    "swapped state": (lambda x: lax.fori_loop(0, 3, lambda k, s: (s[1].at[k].set(s[0][k + 1]), s[0]), (x, -x)), X),
    "state read after its update": (
        lambda x: lax.fori_loop(
            0, 4, lambda k, s: (lax.dynamic_update_index_in_dim(s[0], s[1], k, 0), s[0][k]), (x, x[4])
        ),
        X,
    ),
}


@pytest.mark.parametrize(
    ("name", "device"), [*((x, device) for x in CASES for device in ("cpu", "reference")), ("batched scatter", "gpu")]
)
def test_matches_jax(name, device):
    function, *arguments = CASES[name]
    expected, tree = jax.tree.flatten(jax.jit(function)(*arguments))
    actual = tree.flatten_up_to(niello.stablehlo.jit(function, device=device)(*arguments))
    for number, (found, wanted) in enumerate(zip(actual, map(np.asarray, expected))):
        assert (type(found), found.dtype, found.shape) == (np.ndarray, wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5, err_msg=f"result {number}")
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=f"result {number}")
