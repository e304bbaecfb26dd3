"""Sizes that an export rules out, and attributes that would be overlooked."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import niello
from niello.stablehlo import jit, load

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("shapes", "constraints", "good", "bad"),
    [
        (["n"], [], [[1], [5]], [[0]]),
        (["n", "n"], [], [[3, 3]], [[3, 4], [1, 4]]),
        (["2 * n"], [], [[2], [6]], [[5], [0]]),
        (["n", "3 * n + 1"], [], [[2, 7]], [[2, 8]]),
        (["n", "m"], ["n >= 4", "m <= n"], [[4, 4], [9, 2]], [[3, 1], [5, 6]]),
        (["n"], ["mod(n, 4) == 0"], [[8]], [[6]]),
    ],
)
def test_shape_assertions_speak_as_in_jax(shapes, constraints, good, bad):
    scope = export.SymbolicScope(constraints)
    specs = [jax.ShapeDtypeStruct(export.symbolic_shape(shape, scope=scope), np.float32) for shape in shapes]
    exported = export.export(jax.jit(lambda *xs: sum(map(jnp.sum, xs))))(*specs)
    model = load(exported.mlir_module_serialized)
    for sizes in (*good, *bad, *good):
        feeds = {f"arg{k}": np.ones(size, np.float32) for k, size in enumerate(sizes)}
        if sizes in good:
            assert model.run(feeds)["result0"] == sum(sizes)
            continue
        with pytest.raises(ValueError, match="polymorphic shapes") as theirs:
            exported.call(*feeds.values())
        with pytest.raises(niello.ShapeError, match=re.escape(str(theirs.value).partition(" Using the")[0])):
            model.run(feeds)


def test_assertion_speaks_before_the_reshape_that_relies_on_it():
    spec = jax.ShapeDtypeStruct(export.symbolic_shape("2 * n"), np.float32)
    model = load(export.export(jax.jit(lambda x: x.reshape(-1, 2).sum(1)))(spec).mlir_module(), device="reference")
    assert model.run({"arg0": X.ravel()})["result0"].tolist() == [1, 5, 9]
    with pytest.raises(niello.ShapeError, match="Division had remainder 1"):
        model.run({"arg0": X.ravel()[:5]})


def negation(attributes):
    return f"""func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {{
      %y = "stablehlo.negate"(%x) {{{attributes}}} : (tensor<2x3xf32>) -> tensor<2x3xf32>
      return %y : tensor<2x3xf32>
    }}"""


@pytest.mark.parametrize("attribute", ["twice", "twice = 0", "twice = [1]", "twice = f32"])
def test_unknown_attribute_is_refused(attribute):
    with pytest.raises(niello.UnsupportedError, match="twice"):
        load(negation(attribute), device="reference")


def test_notes_and_hints_are_accepted():
    load(negation('mhlo.sharding = "{replicated}"'), device="reference")

    def function(x):
        rows = x.at[jnp.array([0, 1])].get(indices_are_sorted=True, unique_indices=True)
        exact = jnp.dot(rows, x.T, precision=lax.DotAlgorithmPreset.F32_F32_F32)
        return jnp.dot(exact, lax.exp(x, accuracy=lax.AccuracyMode.DEFAULT), precision="highest")

    np.testing.assert_allclose(jit(function, device="reference")(X), jax.jit(function)(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: jnp.dot(x, x.T, precision=lax.DotAlgorithmPreset.TF32_TF32_F32), "tf32"),
        (lambda x: lax.exp(x, accuracy=lax.Tolerance(ulps=1)), "result_accuracy"),
    ],
)
def test_what_would_be_overlooked_is_refused(function, words):
    spec = jax.ShapeDtypeStruct(X.shape, X.dtype)
    with pytest.raises(niello.UnsupportedError, match=words):
        load(export.export(jax.jit(function), platforms=["cuda"])(spec).mlir_module(), device="reference")
