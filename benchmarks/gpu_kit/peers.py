"""The same problems in eager PyTorch. Each function takes a problem's data, and gives one that computes its result."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from .problems import DAMPING, HEAD, ROPE_BASE

Data = dict[str, Any]
Run = Callable[[], torch.Tensor]


def accelerator() -> tuple[torch.device, str]:
    """With its name. It is the CPU if PyTorch has no GPU."""
    if torch.cuda.is_available():
        return torch.device("cuda"), torch.cuda.get_device_name()
    found = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else torch.device("cpu")
    return found, found.type


def prepare(name: str, data: Data, where: torch.device) -> Run:
    """What it gives returns when the GPU has finished."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    with torch.inference_mode():
        compute = globals()[name](
            {k: torch.from_numpy(x).to(where) if isinstance(x, np.ndarray) else x for k, x in data.items()}
        )

    @torch.inference_mode()
    def run() -> torch.Tensor:
        result = compute()
        if where.type != "cpu":
            torch.accelerator.synchronize()
        return result

    return run


def _linear(data: Data, name: str, x: torch.Tensor) -> torch.Tensor:
    return functional.linear(x, data[f"{name}.weight"].T, data[f"{name}.bias"])


def product(data: Data) -> Run:
    return lambda: data["a"] @ data["b"]


def fused_product(data: Data) -> Run:
    return lambda: functional.gelu(_linear(data, "layer", data["x"]))


def self_attention(data: Data) -> Run:
    return lambda: functional.scaled_dot_product_attention(data["q"], data["k"], data["v"])


def minilm(data: Data) -> Run:
    def normalized(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], data[f"{name}.gain"], data[f"{name}.shift"], 1e-12)

    def run() -> torch.Tensor:
        x = normalized("embedding", functional.embedding(data["tokens"], data["table"]))
        for layer in range(data["layers"]):
            heads = (_linear(data, f"{layer}.{name}", x).unflatten(2, (-1, 32)).transpose(1, 2) for name in "qkv")
            mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            x = normalized(f"{layer}.first", x + _linear(data, f"{layer}.o", mixed))
            hidden = functional.gelu(_linear(data, f"{layer}.up", x))
            x = normalized(f"{layer}.second", x + _linear(data, f"{layer}.down", hidden))
        return x

    return run


def resnet(data: Data) -> Run:
    """Channels come first, which is cuDNN's best layout for float32."""
    filters = {k: x.permute(3, 2, 0, 1).contiguous() for k, x in data.items() if k.endswith("weight") and x.ndim == 4}
    image = data["image"].permute(0, 3, 1, 2).contiguous()

    def conv(name: str, x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        weight = filters[f"{name}.weight"]
        return functional.conv2d(x, weight, data[f"{name}.bias"], stride, weight.shape[-1] // 2)

    def run() -> torch.Tensor:
        x = functional.max_pool2d(conv("stem", image, 2).relu_(), 3, 2, 1)
        for stage, block in itertools.product(range(data["stages"]), range(2)):
            name, stride = f"{stage}.{block}", 2 if stage and not block else 1
            inner = conv(f"{name}.second", conv(f"{name}.first", x, stride).relu_())
            x = inner.add_(x if stride == 1 else conv(f"{name}.skip", x, stride)).relu_()
        return _linear(data, "classes", x.mean((2, 3)))

    return run


def decoder(data: Data) -> Run:
    """On a GPU all is float16, since eager PyTorch has no 4-bit product of this kind."""
    tokens, past = data.pop("tokens"), data["past"]
    dtype = torch.float32 if tokens.device.type == "cpu" else torch.float16
    weights = {name: _from_blocks(x).to(dtype) for name, x in data.items() if isinstance(x, torch.Tensor)}
    frequencies = ROPE_BASE ** -(torch.arange(0, HEAD, 2, device=tokens.device) / HEAD)
    angles = (torch.arange(len(tokens), device=tokens.device)[:, None] * frequencies).repeat(1, 2)
    cosines, sines = angles.cos().to(dtype), angles.sin().to(dtype)
    key_heads = len(weights["blk.0.attn_k"]) // HEAD
    cache = torch.zeros(data["layers"], 2, 1, key_heads, len(tokens), HEAD, dtype=dtype, device=tokens.device)

    def normalized(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, x.shape[-1:], weights[name], 1e-5)

    def forward(start: int, end: int) -> torch.Tensor:
        def rotated(x: torch.Tensor) -> torch.Tensor:
            low, high = x.chunk(2, -1)
            return x * cosines[start:end] + torch.cat([-high, low], -1) * sines[start:end]

        x = weights["token_embd"][tokens[None, start:end]]
        for layer, (keys, values) in enumerate(cache):
            name, h = f"blk.{layer}", normalized(f"blk.{layer}.attn_norm", x)
            q, k, v = ((h @ weights[f"{name}.attn_{z}"].T).unflatten(2, (-1, HEAD)).transpose(1, 2) for z in "qkv")
            keys[:, :, start:end], values[:, :, start:end] = rotated(k), v
            seen = keys[:, :, :end], values[:, :, :end]
            mixed = functional.scaled_dot_product_attention(rotated(q), *seen, is_causal=not start, enable_gqa=True)
            x = x + mixed.transpose(1, 2).flatten(2) @ weights[f"{name}.attn_output"].T
            h = normalized(f"{name}.ffn_norm", x)
            gate, up = (h @ weights[f"{name}.ffn_{part}"].T for part in ("gate", "up"))
            x = x + (functional.silu(gate) * up) @ weights[f"{name}.ffn_down"].T
        return (normalized("output_norm", x[0, -1]) @ weights["token_embd"].T).float().cpu()

    if past:
        forward(0, past)
    return lambda: forward(past, len(tokens))


def _from_blocks(stored: torch.Tensor) -> torch.Tensor:
    """Bytes are Q4_0's blocks: a float16 scale, and 32 codes, of which the first 16 are the low halves."""
    if stored.dtype != torch.uint8:
        return stored
    blocks = stored.unflatten(1, (-1, 18))
    codes = torch.cat([blocks[..., 2:] & 15, blocks[..., 2:] >> 4], -1).float()
    return ((codes - 8) * blocks[..., :2].contiguous().view(torch.float16)).flatten(1)


def _multiplier(data: Data) -> Callable[[torch.Tensor], torch.Tensor]:
    """By the graph's matrix: as CSR where PyTorch has that, and otherwise by gathering and scattering."""
    offsets, columns = data["offsets"], data["columns"]
    weights = data.get("weights", torch.ones_like(columns, dtype=torch.float32))
    if offsets.device.type in ("cpu", "cuda"):
        with warnings.catch_warnings(action="ignore"):
            return torch.sparse_csr_tensor(offsets.int(), columns.int(), weights, (len(offsets) - 1,) * 2).matmul
    rows = torch.repeat_interleave(offsets.diff())
    return lambda x: torch.zeros_like(x).index_add_(0, rows, x[columns] * weights.view(-1, *[1] * (x.ndim - 1)))


def pagerank(data: Data) -> Run:
    multiply, degrees = _multiplier(data), data["offsets"].diff()
    share, is_sink = DAMPING / degrees.clamp(min=1), (degrees == 0).float()

    def run() -> torch.Tensor:
        rank = torch.full_like(share, 1 / len(share))
        for _ in range(data["rounds"]):
            rank = multiply(rank * share) + (1 - DAMPING + DAMPING * rank.dot(is_sink)) / len(share)
        return rank.cpu()

    return run


def bfs(data: Data) -> Run:
    multiply = _multiplier(data)

    def run() -> torch.Tensor:
        level = torch.full_like(data["offsets"][1:], -1, dtype=torch.int32)
        frontier, depth = torch.zeros_like(level, dtype=torch.bool), 0
        frontier[data["source"]] = True
        while frontier.any():
            level.masked_fill_(frontier, depth)
            frontier, depth = (multiply(frontier.float()) > 0) & (level < 0), depth + 1
        return level.cpu()

    return run


def gcn(data: Data) -> Run:
    multiply = _multiplier(data)
    return lambda: multiply(_linear(data, "second", multiply(_linear(data, "first", data["features"])).relu_()))
