"""Loops and branches against `jax.jit`, and what they write."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from writes import counting_writes

import niello
from niello.stablehlo import jit

pytestmark = pytest.mark.parametrize("device", ["cpu", "gpu"])


def assert_like_jax(results, function, *arguments):
    for actual, expected in zip(results, jax.tree.leaves(jax.jit(function)(*arguments)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


def running_sums(x):
    return lax.fori_loop(1, len(x), lambda i, dp: dp.at[i].set(dp[i - 1] + x[i]), x)


def cheapest_paths(x):
    def fill_row(i, dp):
        return lax.fori_loop(1, x.shape[1], lambda j, dp: dp.at[i, j].set(fill(dp, i, j)), dp)

    def fill(dp, i, j):
        return jnp.minimum(dp[i - 1, j], dp[i, j - 1]) + x[i, j]

    return lax.fori_loop(1, len(x), fill_row, x)


def beyond_both_ends(x):
    return lax.fori_loop(-len(x) - 3, len(x) + 3, lambda i, dp: dp.at[i].add(x[0] * i).at[i + 1, 2].max(0.5), x)


def two_tables(x):
    def fill(i, tables):
        first, second = tables
        return first.at[i].set(second[i - 1] + 1), second.at[i].set(first[i - 1] * 0.5)

    return lax.fori_loop(1, len(x), fill, (x, -x))


def read_after_writing(x):
    def fill(i, state):
        table = lax.dynamic_update_slice(state[0], state[1][None], (i, 0))
        return table, table[i // 2] + x[i]

    return lax.fori_loop(0, len(x), fill, (x, x[0]))


def every_third_row(x):
    return lax.fori_loop(0, len(x), lambda i, dp: lax.cond(i % 3, lambda: dp, lambda: dp.at[i].set(dp[i - 1])), x)


@pytest.mark.parametrize(
    "function", [running_sums, cheapest_paths, beyond_both_ends, two_tables, read_after_writing, every_third_row]
)
def test_a_loop_that_fills_a_table_does_not_copy_it_in_each_round(rng, device, function):
    x = rng.integers(-8, 9, (120, 7)).astype(np.float32)
    given = x.copy()
    results, written = counting_writes(jit(function, device=device).model(x), {"arg0": given})
    assert_like_jax(results.values(), function, x)
    np.testing.assert_array_equal(given, x)
    assert written < 30 * x.size


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_with_an_lstm_cell(rng, device, reverse):
    def layer(xs, w, r):
        def cell(state, x):
            i, f, g, o = jnp.split(x @ w + state[0] @ r, 4, axis=1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return lax.scan(cell, (jnp.zeros((3, 19)),) * 2, xs, reverse=reverse)

    arguments = [rng.standard_normal(shape, np.float32) / 4 for shape in [(40, 3, 5), (5, 76), (19, 76)]]
    with niello.trace() as trace:
        results = jit(layer, device=device)(*arguments)
    assert_like_jax(jax.tree.leaves(results), layer, *arguments)
    assert max(launch.runs for launch in trace.launches) == 40


def test_a_switch_in_a_scan_runs_only_the_chosen_branch(rng, device):
    def function(x, choices):
        branches = [jnp.cos, jnp.sort, lambda y: y[::-1] * 2]
        return lax.scan(lambda y, choice: (lax.switch(choice, branches, y),) * 2, x, choices)

    x, choices = rng.standard_normal(9, np.float32), np.int32([0, 2, -5, 1, 7, 0, 1, 2])
    with niello.trace() as trace:
        results = jit(function, device=device)(x, choices)
    assert_like_jax(results, function, x, choices)
    assert sum(launch.runs for launch in trace.launches if "stablehlo.cosine" in launch.ops) == 3


@pytest.mark.parametrize(
    "update",
    [
        lambda cache, new, at: lax.dynamic_update_slice(cache, new[:, None], (0, at, 0)),
        lambda c, n, at: c.at[:, at].set(n),
    ],
    ids=["dynamic_update_slice", "scatter"],
)
def test_an_update_writes_only_its_part_of_a_resident_tensor(rng, device, update):
    def step(cache, new, at):
        return (cache := update(cache, new, at)), cache.sum(1)

    cache, new = rng.integers(-8, 9, (2, 100, 16)).astype(np.float32), np.ones((2, 16), np.float32)
    model, tensor = jit(step, device=device).model(cache, new, np.int32(0)), niello.Tensor(cache, device)
    for at in np.int32([3, 99, 250, -1]):
        feeds = {"arg0": tensor, "arg1": new * int(at), "arg2": at}
        results, written = counting_writes(model, feeds, {"result0": tensor})
        assert_like_jax(map(np.asarray, results.values()), step, cache, feeds["arg1"], at)
        assert written < cache.size / 10
        cache = tensor.numpy()
