"""Whole models, pytrees, modules as text and as files, and bad input."""

import dataclasses
import importlib.util
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import niello
import niello.stablehlo
from niello.stablehlo import jit, load

ROOT = Path(__file__).parents[2]
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def benchmark_models():
    spec = importlib.util.spec_from_file_location("models", ROOT / "benchmarks" / "stablehlo.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize(
    ("name", "sizes", "launches"),
    [
        ("mlp", {"batch": 5, "widths": (30, 70, 10)}, 3),
        (
            "convnet",
            {"batch": 2, "side": 9, "channels": (3, 17, 20)},
            8,
        ),  # One packs each filter, which is an argument.
        ("transformer_block", {"tokens": 11, "width": 24, "heads": 3}, 12),
        ("recurrent_scan", {"steps": 20, "batch": 3, "width": 10}, 130),
    ],
)
def test_model_matches_jax_and_is_fused(rng, name, sizes, launches):
    function, *arguments = getattr(benchmark_models(), name)(rng, **sizes)
    with niello.trace() as trace:
        actual = jit(function)(*arguments)
    np.testing.assert_allclose(actual, jax.jit(function)(*arguments), rtol=0, atol=1e-4)
    assert len(trace.launches) <= launches
    assert any("stablehlo.dot_general" in launch.ops for launch in trace.launches)


def test_example():
    subprocess.run([sys.executable, ROOT / "examples" / "jax_model.py"], check=True, capture_output=True)


def test_scan_never_copies_what_it_has_stacked():
    model = jit(lambda x: lax.scan(lambda total, row: (total + row,) * 2, x[0], x)[1]).model(np.ones((50, 3), "f"))
    with niello.trace() as trace:
        (totals,) = model.run({"arg0": np.ones((50, 3), "f")}).values()
    assert totals[:, 0].tolist() == list(range(2, 52))
    assert sum(x.runs for x in trace.launches if "stablehlo.dynamic_update_slice" in x.ops) == 50


def test_pytrees_keywords_and_static_arguments():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Pair:
        first: object
        second: object

    def function(tree, power, unused=None, *, scale=1):
        return {"pair": Pair(tree["x"].first ** power * scale, None), "same": [tree["x"].second], "size": 3}

    jitted, tree = jit(function, static_argnames="power"), {"x": Pair(X.T.astype(float), jnp.arange(2))}
    for args, kwargs in [((tree, 2), {}), ((tree, 3, X), {"scale": 0.5}), ((tree,), {"power": 2, "scale": 4})]:
        actual, expected = jitted(*args, **kwargs), jax.jit(function, static_argnames="power")(*args, **kwargs)
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        for found, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
            np.testing.assert_array_equal(found, wanted, strict=True)
    assert jit(lambda: None)() is None


def test_function_is_traced_once_for_each_shape():
    traced = []
    jitted = jit(lambda x, y: traced.append(x.shape) or x + y)
    assert [jitted(x, y).sum() for x, y in [(X, 1.0), (X + 1, 2.0), (X[0], 1.0)]] == [21, 33, 6]
    assert traced == [(2, 3), (3,)]


def test_64_bits():
    with jax.enable_x64():
        assert jit(lambda x, n: jnp.sort(x)[0] + n // 2**40)(np.array([1e-12, 1.0]), np.int64(2**41)) == 2 + 1e-12


def test_text_and_portable_artifact():
    function = jax.jit(lambda x: (lax.erf(x), lax.top_k(x, 2)[1]))
    exported = export.export(function)(X)
    for source in (function.lower(X).as_text(), exported.mlir_module(), exported.mlir_module_serialized):
        results = load(source).run({"arg0": X})
        np.testing.assert_allclose(results["result0"], function(X)[0], atol=1e-6)
        assert results["result1"].tolist() == [[2, 1], [2, 1]]


def test_dynamic_sizes_compile_once(rng):
    def function(x, y):
        rows = jnp.concatenate([jax.nn.softmax(x @ X + y), jnp.ones((1, 3))])
        return rows[1:].reshape(-1) * jnp.arange(3 * x.shape[0]) / x.shape[0], jnp.argmax(x, 0)

    (rows,) = export.symbolic_shape("rows")
    specs = [jax.ShapeDtypeStruct((rows, columns), np.float32) for columns in (2, 3)]
    model = load(export.export(jax.jit(function))(*specs).mlir_module())
    for count in (4, 1, 37):
        x, y = (rng.standard_normal((count, columns), np.float32) for columns in (2, 3))
        with niello.trace() as trace:
            results = model.run({"arg0": x, "arg1": y})
        for found, wanted in zip(results.values(), jax.jit(function)(x, y)):
            np.testing.assert_allclose(found, wanted, atol=1e-5)
        assert (trace.compiled, trace.submissions) == (0, 1)
    with pytest.raises(niello.ShapeError, match="inconsistency between dimension size"):
        model.run({"arg0": x, "arg1": y[:1]})


def test_file_with_a_byte_order_mark(tmp_path):
    path = tmp_path / "negate.mlir"
    path.write_text(jax.jit(jnp.negative).lower(X).as_text(), encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(niello.load(path, device="reference").run({"arg0": X})["result0"], -X)


def test_file_on_the_command_line(tmp_path):
    path = tmp_path / "loop.mlir"
    path.write_text(jax.jit(lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.sort(jnp.cos(y)), x)).lower(X).as_text())
    result = subprocess.run([sys.executable, "-m", "niello", "run", path, "--verify"], capture_output=True, text=True)
    assert "verified against" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.fft.rfft(x).real, r"stablehlo\.fft.* is not supported"),
        (lambda x: jnp.linalg.cholesky(x @ x.T), r"custom call 'lapack_\w+' is not supported"),
        (lambda x: x.astype(jnp.bfloat16), r"stablehlo\.convert at .*test_api.py:\d+: the type .*bf16"),
    ],
)
def test_what_is_unsupported_is_named(function, message):
    with pytest.raises(niello.UnsupportedError, match=message):
        jit(function)(X)


def test_bad_modules_and_arrays():
    text = """func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
      %y = stablehlo.cholesky %x, lower = true : tensor<2x2xf32>
      return %y : tensor<2x2xf32>
    }"""
    with pytest.raises(
        niello.UnsupportedError, match=r"stablehlo\.cholesky at line 2: this operation is not supported"
    ):
        load(text)
    with pytest.raises(niello.FormatError, match=r'"-":3:\d+: use of undeclared SSA value'):
        load(text.replace("return %y", "return %z"))
    for nonsense in ("", b"ML\xefR\x00", b"\xff"):
        with pytest.raises(niello.FormatError):
            load(nonsense)
    with pytest.raises(niello.ShapeError, match=r"takes \[2, 2\]"):
        load(text.replace("cholesky %x, lower = true", "abs %x")).run({"arg0": X})
