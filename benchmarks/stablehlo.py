"""JAX models under `niello.stablehlo.jit`, beside `jax.jit`. Their parameters are arguments, as is usual in JAX."""

import functools
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

import niello.stablehlo
from niello.cli.peers import race


def weights(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def layer(rng, *shape):
    return {"weights": weights(rng, *shape), "bias": weights(rng, 1, shape[-1])[0]}


def dense(parameters, x):
    return x @ parameters["weights"] + parameters["bias"]


def mlp(rng, batch=128, widths=(784, 1024, 1024, 10)):
    def apply(layers, x):
        for hidden in layers[:-1]:
            x = jax.nn.relu(dense(hidden, x))
        return jax.nn.log_softmax(dense(layers[-1], x))

    return (
        apply,
        [layer(rng, *pair) for pair in pairwise(widths)],
        rng.standard_normal((batch, widths[0]), np.float32),
    )


def convnet(rng, batch=8, side=32, channels=(3, 64, 128, 128)):
    def apply(layers, x):
        for each in layers[:-1]:
            x = jax.lax.conv_general_dilated(x, each["weights"], (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
            x = jax.lax.reduce_window(
                jax.nn.relu(x + each["bias"]), -jnp.inf, jax.lax.max, *[(1, 2, 2, 1)] * 2, "VALID"
            )
        return dense(layers[-1], x.mean((1, 2)))

    layers = [*(layer(rng, 3, 3, *pair) for pair in pairwise(channels)), layer(rng, channels[-1], 10)]
    return apply, layers, rng.standard_normal((batch, side, side, channels[0]), np.float32)


def transformer_block(rng, batch=2, tokens=128, width=384, heads=6):
    def normalize(x):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)

    def apply(layers, x):
        q, k, v = (dense(layers[name], normalize(x)).reshape(*x.shape[:2], heads, -1) for name in "qkv")
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1])
        attention = jax.nn.softmax(jnp.where(jnp.tri(tokens, dtype=bool), scores, -jnp.inf))
        x = x + dense(layers["out"], jnp.einsum("bhqk,bkhd->bqhd", attention, v).reshape(x.shape))
        return x + dense(layers["down"], jax.nn.gelu(dense(layers["up"], normalize(x))))

    layers = {name: layer(rng, width, width) for name in ("q", "k", "v", "out")}
    layers |= {"up": layer(rng, width, 4 * width), "down": layer(rng, 4 * width, width)}
    return apply, layers, rng.standard_normal((batch, tokens, width), np.float32)


def recurrent_scan(rng, steps=200, batch=16, width=128):
    def apply(layers, xs):
        def step(state, x):
            state = jnp.tanh(dense(layers["input"], x) + dense(layers["state"], state))
            return state, state

        return jax.lax.scan(step, jnp.zeros_like(xs[0]), xs)[1]

    layers = {name: layer(rng, width, width) for name in ("input", "state")}
    return apply, layers, rng.standard_normal((steps, batch, width), np.float32)


def compare(name, function, *arguments):
    ours, theirs = niello.stablehlo.jit(function), jax.jit(function)
    on_device = jax.device_put(arguments)
    difference = np.abs(ours(*arguments) - theirs(*on_device)).max()
    seconds = race(
        {"niello": functools.partial(ours, *arguments), "jax": lambda: theirs(*on_device).block_until_ready()}
    )
    times = f"{seconds['niello'] * 1e3:7.2f} ms, jax.jit {seconds['jax'] * 1e3:7.2f} ms"
    print(f"{name:18} {times}: {seconds['jax'] / seconds['niello']:.2f}x, largest difference {difference:.0e}")


def main():
    for model in (mlp, convnet, transformer_block, recurrent_scan):
        compare(model.__name__, *model(np.random.default_rng(0)))


if __name__ == "__main__":
    main()
