"""What the kit runs, on Niello's side. All data is made from seeds, so none has to travel."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import niello
from niello import graphblas
from niello.graphblas import Matrix, Vector, binary, monoid, semiring
from niello.ir import scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import attention, elementwise, indexing, products, reductions, shapes, windows
from niello.ir.primitives import RowReduce
from niello.ir.sparse.functions import spread, sum_of
from niello.llm.architecture import Architecture, Layer, rotation
from niello.llm.checkpoint import StoredTensor
from niello.llm.decoder import Decoder
from niello.llm.session import Session
from niello.runtime import devices

DEVICE = "gpu kit"
DAMPING, ROUNDS, ROPE_BASE = 0.85, 20, 1e4
HEAD = 64


@dataclass
class Problem:
    """`peer` names the function of `peers` that computes the same from `data`."""

    peer: str
    data: dict[str, Any]
    run: Callable[..., object]  # It returns when the GPU has finished. One without a `model` also takes a device.
    result: Callable[[], np.ndarray]  # Of the last run.
    model: niello.Model | None = None  # Without one, only a run shows which kernels it needs.
    tolerance: float = 1e-3  # As a share of the largest value.
    multiply_adds: int = 0


class Row(NamedTuple):
    """`make` takes a size. `packed` is one with the same kernels as `full`, where that is quicker to make."""

    make: Callable[..., Problem]
    full: tuple[int, ...]
    small: tuple[int, ...]
    packed: tuple[int, ...] | None = None


class _Data(dict):
    def __init__(self) -> None:
        super().__init__()
        self.rng = np.random.default_rng(0)

    def normal(self, name: str, *shape: int, scale: float = 1.0) -> np.ndarray:
        if name not in self:
            self[name] = self.rng.standard_normal(shape, np.float32) * np.float32(scale)
        return self[name]


def _dense(peer: str, data: _Data, feeds: Sequence[str], forward: Callable[..., Value], **options: Any) -> Problem:
    """The inputs and the result stay on the GPU."""

    def read(hints: Mapping[str, int]) -> Any:
        builder = Builder(hints)
        inputs = [builder.input(name, data[name].dtype, data[name].shape) for name in feeds]
        return builder.finish({"y": forward(*inputs)}), ()

    device = devices.create(DEVICE)
    model = niello.Model(SimpleNamespace(path=None, read=read), device)
    tensors, result = {name: niello.Tensor(data[name], DEVICE) for name in feeds}, niello.Tensor(np.float32(0), DEVICE)

    def run() -> None:
        model.run(tensors, into={"y": result})
        device.wait()

    return Problem(peer, data, run, result.numpy, model, **options)


def _linear(data: _Data, name: str, x: Value, width: int) -> Value:
    weight = data.normal(f"{name}.weight", x.shape[-1], width, scale=x.shape[-1] ** -0.5)
    return products.matmul(x, x.builder.constant(weight)) + x.builder.constant(data.normal(f"{name}.bias", width))


def product(side: int) -> Problem:
    data = _Data()
    data.normal("a", side, side), data.normal("b", side, side)
    return _dense("product", data, ["a", "b"], products.matmul, multiply_adds=side**3)


def fused_product(rows: int, width: int) -> Problem:
    data = _Data()
    data.normal("x", rows, width)
    return _dense("fused_product", data, ["x"], lambda x: elementwise.gelu(_linear(data, "layer", x, 4 * width)))


def self_attention(heads: int, length: int) -> Problem:
    data = _Data()
    for name in "qkv":
        data.normal(name, 1, heads, length, HEAD)
    return _dense("self_attention", data, "qkv", lambda q, k, v: attention.mix(attention.scores(q, k, HEAD**-0.5), v))


def minilm(batch: int, length: int, layers: int) -> Problem:
    data, width, heads = _Data(), 384, 12
    data["tokens"] = data.rng.integers(0, 30522, (batch, length))

    def normalized(name: str, x: Value) -> Value:
        gain, shift = (x.builder.constant(data.normal(f"{name}.{part}", width)) for part in ("gain", "shift"))
        return reductions.normalize(x, [2], 1e-12) * gain + shift

    def forward(tokens: Value) -> Value:
        x = normalized(
            "embedding", indexing.gather(tokens.builder.constant(data.normal("table", 30522, width)), tokens, 0)
        )
        for layer in range(layers):
            split = (
                shapes.reshape(_linear(data, f"{layer}.{name}", x, width), [batch, length, heads, 32]) for name in "qkv"
            )
            q, k, v = (shapes.transpose(part, [0, 2, 1, 3]) for part in split)
            mixed = shapes.reshape(
                shapes.transpose(attention.mix(attention.scores(q, k, 32**-0.5), v), [0, 2, 1, 3]), x.shape
            )
            x = normalized(f"{layer}.first", x + _linear(data, f"{layer}.o", mixed, width))
            hidden = elementwise.gelu(_linear(data, f"{layer}.up", x, 4 * width))
            x = normalized(f"{layer}.second", x + _linear(data, f"{layer}.down", hidden, width))
        return x

    data["layers"] = layers
    return _dense("minilm", data, ["tokens"], forward)


def resnet(batch: int, side: int, stages: int) -> Problem:
    """With four stages it is ResNet-18, with its batch norms folded."""
    data = _Data()
    data.normal("image", batch, side, side, 3)

    def window(taps: int, stride: int) -> windows.Window:
        return windows.Window((taps, taps), (stride, stride), (1, 1), (taps // 2,) * 2, (taps // 2,) * 2)

    def conv(name: str, x: Value, width: int, taps: int, stride: int = 1) -> Value:
        weight = data.normal(f"{name}.weight", taps, taps, x.shape[-1], width, scale=(taps**2 * x.shape[-1]) ** -0.5)
        bias = x.builder.constant(data.normal(f"{name}.bias", width, scale=0.1))
        return products.conv(x, x.builder.constant(weight), window(taps, stride), bias=bias)

    def forward(image: Value) -> Value:
        x = windows.pool(elementwise.relu(conv("stem", image, 64, 7, 2)), scalar.MAX, window(3, 2))
        for stage, block in itertools.product(range(stages), range(2)):
            name, width, stride = f"{stage}.{block}", 64 << stage, 2 if stage and not block else 1
            inner = conv(f"{name}.second", elementwise.relu(conv(f"{name}.first", x, width, 3, stride)), width, 3)
            x = elementwise.relu(inner + (x if stride == 1 else conv(f"{name}.skip", x, width, 1, stride)))
        return _linear(data, "classes", shapes.reshape(reductions.mean(x, [1, 2]), [batch, x.shape[-1]]), 1000)

    data["stages"] = stages
    return _dense("resnet", data, ["image"], forward)


def decoder(kind: str, new: int, past: int, width: int, layers: int) -> Problem:
    """A Llama whose matrices are of a GGUF `kind`. It reads `new` tokens after `past` others."""
    data, heads, hidden, vocabulary = _Data(), width // HEAD, width * 11 // 4, width * 125 // 8
    key_heads, tensors = max(heads // 8, 1), {}

    def add(name: str, stored: np.ndarray, own_kind: str, *shape: int) -> None:
        data[name] = stored
        rows = stored.reshape(-1, stored.shape[-1]).view(np.uint8)
        tensors[f"{name}.weight"] = StoredTensor(name, shape, own_kind, lambda start, stop: rows[start:stop])

    def matrix(name: str, rows: int, columns: int) -> None:
        if kind == "F16":
            add(
                name,
                (data.rng.standard_normal((rows, columns), np.float32) / columns**0.5).astype("f2"),
                kind,
                rows,
                columns,
            )
            return
        blocks = data.rng.integers(0, 256, (rows, columns // 32, 18), np.uint8)
        scales = data.rng.uniform(-0.4, 0.4, (rows, columns // 32, 1)) / columns**0.5
        blocks[..., :2] = scales.astype("f2").view(np.uint8)
        add(name, blocks.reshape(rows, -1), kind, rows, columns)

    parts = {"attn_q": (width, width), "attn_k": (key_heads * HEAD, width), "attn_v": (key_heads * HEAD, width)}
    parts |= {
        "attn_output": (width, width),
        "ffn_gate": (hidden, width),
        "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
    }
    matrix("token_embd", vocabulary, width)
    for layer, (part, shape) in itertools.product(range(layers), parts.items()):
        matrix(f"blk.{layer}.{part}", *shape)
    for name in ["output_norm", *(f"blk.{k}.{part}_norm" for k in range(layers) for part in ("attn", "ffn"))]:
        add(name, data.rng.uniform(0.5, 1.5, width).astype(np.float32), "F32", width)
    each_layer = Layer(rotation(HEAD, {"rope_theta": ROPE_BASE}, 4096))
    architecture = Architecture(
        vocabulary, width, hidden, heads, key_heads, HEAD, 4096, (each_layer,) * layers, 1e-5, HEAD**-0.5
    )
    model = Decoder(
        SimpleNamespace(files=[None], architecture=architecture, tensors=tensors), None, devices.create(DEVICE)
    )
    session, tokens, logits = Session(model), data.rng.integers(0, vocabulary, past + new), [None]

    def run() -> None:
        if len(session) < past:
            session.feed(tokens[:past])
        session.truncate(past)
        logits[0] = session.feed(tokens[past:])

    data |= {"tokens": tokens, "past": past, "layers": layers}
    return Problem("decoder", data, run, lambda: logits[0], model, tolerance=3e-2)  # PyTorch computes it in float16.


def _rmat(scale: int) -> _Data:
    """Graph500's graph of 2 ** scale vertices, simple and symmetric, as CSR."""
    data, count = _Data(), 1 << scale
    rows, columns = np.zeros((2, 16 * count), np.int64)
    for _ in range(scale):
        quarter = np.searchsorted([0.57, 0.76, 0.95], data.rng.random(16 * count, np.float32))
        rows, columns = 2 * rows + quarter // 2, 2 * columns + quarter % 2
    rows, columns = data.rng.permutation(count)[np.stack([rows, columns])[:, rows != columns]]
    rows, data["columns"] = np.divmod(np.unique([rows * count + columns, columns * count + rows]), count)
    data["offsets"] = np.searchsorted(rows, np.arange(count + 1))
    return data


def _sparse(peer: str, data: _Data, compute: Callable[[Matrix], np.ndarray], **options: Any) -> Problem:
    """The graph is on the GPU after the first run, and the result comes back to the host."""
    matrix, last = (
        Matrix.from_csr(data["offsets"], data["columns"], np.float32(1), ncols=len(data["offsets"]) - 1),
        [None],
    )

    def run(device: str = DEVICE) -> None:
        with graphblas.use(device=device):
            last[0] = compute(matrix)

    return Problem(peer, data, run, lambda: last[0], **options)


def pagerank(scale: int, rounds: int = ROUNDS) -> Problem:
    """The loops of `niello.algorithms` would need SciPy. All is float32, which every GPU has."""
    data, count, number = _rmat(scale), 1 << scale, np.float32
    degrees, data["rounds"] = np.diff(data["offsets"]), rounds
    share, is_sink = (Vector.from_dense(x.astype(number)) for x in (DAMPING / np.maximum(degrees, 1), degrees == 0))

    def compute(A: Matrix) -> np.ndarray:
        rank = Vector.from_scalar(number(1 / count), count)
        for _ in range(rounds):
            sent, stuck = rank.ewise_mult(share).new(), rank.ewise_mult(is_sink).new().reduce(monoid.plus).new()
            rank = Vector.from_scalar(number((1 - DAMPING + DAMPING * stuck.value) / count), count)
            rank(binary.plus) << A.mxv(sent, semiring.plus_second)
        return rank.to_dense()

    return _sparse("pagerank", data, compute)


def bfs(scale: int) -> Problem:
    data = _rmat(scale)
    data["source"] = source = int(np.argmax(np.diff(data["offsets"]) == 1))

    def compute(A: Matrix) -> np.ndarray:
        level, frontier, depth = Vector("INT32", A.nrows), Vector.from_coo([source], True, size=A.nrows), 0
        while frontier.nvals:
            level(frontier.S) << np.int32(depth)
            frontier(~level.S, replace=True) << frontier.vxm(A, semiring.any_pair[bool])
            depth += 1
        return level.to_dense(-1)

    return _sparse("bfs", data, compute)


def gcn(scale: int) -> Problem:
    data = _rmat(scale)
    degrees = np.diff(data["offsets"])
    data["weights"] = ((np.repeat(degrees, degrees) * degrees[data["columns"]]) ** -0.5).astype(np.float32)
    data.normal("features", 1 << scale, 128)

    def aggregated(x: Value) -> Value:
        constant, yes = x.builder.constant, x.builder.constant([True])
        messages = indexing.gather(x, constant(data["columns"], np.int32), 0) * constant(data["weights"][:, None])
        everything = (spread(yes, part.shape[0]) for part in (x, messages))
        return constant(data["offsets"], np.int32).then(RowReduce(sum_of(x.dtype)), *everything, messages)

    def forward(x: Value) -> Value:
        return aggregated(_linear(data, "second", elementwise.relu(aggregated(_linear(data, "first", x, 64))), 32))

    return _dense("gcn", data, ["features"], forward)


ROWS = {
    "product": Row(product, (4096,), (128,)),
    "small product": Row(product, (1024,), (128,)),
    "product, bias and GELU": Row(fused_product, (4096, 1024), (64, 32)),
    "attention": Row(self_attention, (32, 2048), (2, 96)),
    "MiniLM, one text": Row(minilm, (1, 128, 6), (1, 8, 1)),
    "MiniLM, a batch": Row(minilm, (32, 128, 6), (1, 8, 1)),
    "ResNet": Row(resnet, (16, 224, 4), (1, 32, 1)),
    "Q4_0 decoder, a token": Row(partial(decoder, "Q4_0"), (1, 512, 2048, 12), (1, 3, 128, 1), (1, 512, 2048, 3)),
    "Q4_0 decoder, a prompt": Row(partial(decoder, "Q4_0"), (256, 0, 2048, 12), (8, 0, 128, 1), (256, 0, 2048, 3)),
    "float16 decoder, a token": Row(partial(decoder, "F16"), (1, 512, 2048, 12), (1, 3, 128, 1), (1, 512, 2048, 3)),
    "PageRank": Row(pagerank, (18,), (8,), (18, 3)),
    "BFS": Row(bfs, (18,), (8,)),
    "GCN": Row(gcn, (17,), (8,)),
}
