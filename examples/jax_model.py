"""Run a JAX function with Niello, check it against `jax.jit`, and show the kernels that it became."""

import jax
import numpy as np

import niello.stablehlo


def classify(parameters, images):
    hidden = jax.nn.gelu(images @ parameters["hidden"])
    logits = hidden @ parameters["output"]
    return {"probabilities": jax.nn.softmax(logits), "label": logits.argmax(-1)}


def main():
    rng = np.random.default_rng(0)
    shapes = {"hidden": (64, 128), "output": (128, 10)}
    parameters = {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    images = rng.standard_normal((32, 64), np.float32)

    compiled = niello.stablehlo.jit(classify)
    ours, theirs = compiled(parameters, images), jax.jit(classify)(parameters, images)
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)
    print(compiled.model(parameters, images).explain())


if __name__ == "__main__":
    main()
