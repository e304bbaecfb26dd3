"""Built-in jobs that need no file and no network."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import numpy as np

import niello
from niello.cli import peers
from niello.cli.console import milliseconds, print_table
from niello.cli.models import check

if TYPE_CHECKING:
    import onnx
    import scipy.sparse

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
    """Run, time and check a built-in model and a graph job."""
    _model_job()
    print()
    _graph_job()


def _model_job() -> None:
    rng = np.random.default_rng(0)
    source = _encoder_layer(rng)
    start = time.perf_counter()
    with niello.trace() as trace:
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


def _graph_job() -> None:
    import scipy.sparse.csgraph

    from niello import algorithms
    from niello.graphblas import io

    edges = rmat(15)
    A, n, hub = io.from_scipy_sparse(edges), edges.shape[0], int(np.diff(edges.indptr).argmax())
    print(f"A random graph of {n} vertices and {edges.nnz} edges, searched and ranked in GraphBLAS.")
    algorithms.bfs(A, hub)
    with niello.trace() as trace:
        levels = algorithms.bfs(A, hub)
    ranks = algorithms.pagerank(A, tol=0, max_iter=20)
    directions = [word for launch in trace.launches for word in ("push", "pull") if word in launch.solver]
    print(f"The levels of the search ran as {', '.join(directions)}.\n")
    rows = [("job", "Niello", "SciPy")]
    for name, ours, theirs in (
        (
            "breadth-first search",
            lambda: algorithms.bfs(A, hub),
            lambda: scipy.sparse.csgraph.breadth_first_order(edges, hub),
        ),
        (
            "PageRank, 20 rounds",
            lambda: algorithms.pagerank(A, tol=0, max_iter=20),
            lambda: peers.scipy_pagerank(edges, 20),
        ),
    ):
        seconds = peers.race({"ours": ours, "theirs": theirs}, rounds=1)
        rows.append((name, milliseconds(seconds["ours"]), milliseconds(seconds["theirs"])))
    print_table(rows)
    hops = scipy.sparse.csgraph.dijkstra(edges, indices=hub, unweighted=True)
    expected = {"levels": np.nan_to_num(hops, posinf=-1).astype(int), "ranks": peers.scipy_pagerank(edges, 20)}
    check({"levels": levels.to_dense(-1), "ranks": ranks.to_dense()}, expected)


def rmat(scale: int, seed: int = 0) -> scipy.sparse.csr_array:
    """Graph500's generator: 2 ** scale shuffled vertices with 16 edges each, made simple, symmetric and weighted."""
    import scipy.sparse

    rng, n = np.random.default_rng(seed), 1 << scale
    rows, cols = np.zeros((2, 16 * n), np.int32)
    for _ in range(scale):
        draw = rng.random(16 * n, np.float32)  # The four quarters have the chances 0.57, 0.19, 0.19 and 0.05.
        is_lower = draw >= 0.76
        rows, cols = 2 * rows + is_lower, 2 * cols + (((draw >= 0.57) & ~is_lower) | (draw >= 0.95))
    shuffled = rng.permutation(n).astype(np.int32)
    pattern = scipy.sparse.csr_array((np.ones(len(rows), bool), (shuffled[rows], shuffled[cols])), (n, n))
    return weighted_both_ways(pattern, rng)


def weighted_both_ways(pattern: scipy.sparse.csr_array, rng: np.random.Generator) -> scipy.sparse.csr_array:
    """Without self-loops, and with a float32 weight from 1 to 255 for each pair of neighbours."""
    import scipy.sparse

    lower = scipy.sparse.tril(pattern + pattern.T, -1, format="csr")
    lower.data = rng.integers(1, 256, lower.nnz).astype(np.float32)
    return lower + lower.T


def smoke_test(device: str = "cpu") -> None:
    import onnx.parser

    x = np.linspace(-1, 1, 37, dtype=np.float32)
    check(niello.load(onnx.parser.parse_model(_RELU), device=device).run({"x": x}), {"y": np.maximum(x, 0)})


def _encoder_layer(rng: np.random.Generator) -> onnx.ModelProto:
    import onnx.numpy_helper
    import onnx.parser

    model = onnx.parser.parse_model(_ENCODER_LAYER)
    shapes = {"gain": (_WIDTH,), "up": (_WIDTH, _HIDDEN), "down": (_HIDDEN, _WIDTH)}
    for name, shape in {**dict.fromkeys(("wq", "wk", "wv"), (_WIDTH, _WIDTH)), **shapes}.items():
        weights = rng.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model
