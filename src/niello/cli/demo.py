"""Built-in jobs that need no file and no network."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np

import niello
from niello.cli import peers
from niello.cli.console import milliseconds, print_table, progress_bars
from niello.cli.models import check

if TYPE_CHECKING:
    import onnx

_WIDTH, _HIDDEN = 256, 1024
_ENCODER_LAYER = f"""
<ir_version: 9, opset_import: ["" : 20]>
encoder (float[batch, length, {_WIDTH}] x) => (float[batch, length, {_WIDTH}] y)
<int64[4] split = {{0, 0, 4, -1}}, int64[3] joined = {{0, 0, -1}}, float scale = {{0.125}}> {{
    q = MatMul(x, wq)
    k = MatMul(x, wk)
    v = MatMul(x, wv)
    qs = Reshape(q, split)
    ks = Reshape(k, split)
    vs = Reshape(v, split)
    qh = Transpose<perm = [0, 2, 1, 3]>(qs)
    kh = Transpose<perm = [0, 2, 3, 1]>(ks)
    vh = Transpose<perm = [0, 2, 1, 3]>(vs)
    scores = MatMul(qh, kh)
    scaled = Mul(scores, scale)
    weights = Softmax(scaled)
    heads = MatMul(weights, vh)
    by_token = Transpose<perm = [0, 2, 1, 3]>(heads)
    attended = Reshape(by_token, joined)
    residual = Add(attended, x)
    normal = LayerNormalization(residual, gain)
    wide = MatMul(normal, up)
    active = Gelu(wide)
    narrow = MatMul(active, down)
    y = Add(narrow, residual)
}}"""
_RELU = '<ir_version: 9, opset_import: ["" : 20]> relu (float[n] x) => (float[n] y) { y = Relu(x) }'


def demo() -> None:
    """Compile a built-in transformer layer, time it and check it."""
    rng = np.random.default_rng(0)
    source = _encoder_layer(rng)
    start = time.perf_counter()
    with progress_bars(), niello.trace() as trace:
        model = niello.load(source)
    seconds = time.perf_counter() - start
    print(f"A transformer layer of {len(source.graph.node)} ONNX operators, with free batch size and length.")
    print(f"Ready in {seconds:.2f} s, with {trace.compiled} kernels compiled and the rest from the cache.\n")
    print(model.explain(), end="\n\n")
    reference = niello.load(source, device="reference")
    rows = [("batch x length", "Niello", "NumPy reference")]
    results, expected = {}, {}
    for batch, length in ((1, 16), (1, 128), (4, 100)):
        feeds = {"x": rng.standard_normal((batch, length, _WIDTH), np.float32)}
        name = f"{batch} x {length}"
        results[name] = model.run(feeds)["y"]
        ours = peers.race({"": lambda: model.run(feeds)}, rounds=2)[""]  # noqa: B023 (it is called at once)
        start = time.perf_counter()
        expected[name] = reference.run(feeds)["y"]
        rows.append((name, milliseconds(ours), milliseconds(time.perf_counter() - start)))
    print_table(rows)
    check(results, expected)


def smoke_test() -> None:
    import onnx.parser

    x = np.linspace(-1, 1, 37, dtype=np.float32)
    check(niello.load(onnx.parser.parse_model(_RELU)).run({"x": x}), {"y": np.maximum(x, 0)})


def _encoder_layer(rng: np.random.Generator) -> onnx.ModelProto:
    import onnx.numpy_helper
    import onnx.parser

    model = onnx.parser.parse_model(_ENCODER_LAYER)
    shapes = {"gain": (_WIDTH,), "up": (_WIDTH, _HIDDEN), "down": (_HIDDEN, _WIDTH)}
    for name, shape in {**dict.fromkeys(("wq", "wk", "wv"), (_WIDTH, _WIDTH)), **shapes}.items():
        weights = rng.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model
