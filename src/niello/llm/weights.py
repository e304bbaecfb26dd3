"""A checkpoint's tensors as values of a graph. A matrix is packed as it is read, and is never in memory twice."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from niello.errors import FormatError, UnsupportedError
from niello.ir import narrow
from niello.ir.builder import Builder, Value
from niello.ir.dtypes import Array
from niello.ir.narrow import Columns
from niello.ir.primitives import Dequantize
from niello.llm.architecture import Architecture
from niello.llm.blocks import KINDS
from niello.llm.checkpoint import StoredTensor
from niello.runtime.devices.cpu import cores
from niello.runtime.devices.host import aligned_empty

QUANTISED_WHILE_LOADING = ("q8_0", "q4_0")
_MOST_PACKERS = 4


def check(architecture: Architecture, tensors: Mapping[str, StoredTensor]) -> None:
    """Before any is read. One that the decoder would leave unused may mean that it is another decoder."""
    needed, optional = _shapes(architecture)
    if missing := [name for name in needed if name not in tensors]:
        raise FormatError(f"it lacks {len(missing)} of its tensors; GGUF's name for the first is {missing[0]}")
    for name, tensor in tensors.items():
        if (shape := needed.get(name) or optional.get(name)) is None:
            raise UnsupportedError(
                f"it has a tensor {tensor.label}, which is no part of the architectures that Niello runs"
            )
        if tensor.shape != shape:
            raise FormatError(
                f"{tensor.label} has the shape {list(tensor.shape)}, but its settings call for {list(shape)}"
            )


def _shapes(model: Architecture) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
    width, queries, keys = model.width, model.heads * model.head_size, model.key_heads * model.head_size
    matrices = {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    matrices |= {"attn_output": (width, queries), "ffn_down": (width, model.hidden)}
    matrices |= dict.fromkeys(["ffn_gate", "ffn_up"], (model.hidden, width))
    norms = dict.fromkeys(["attn_q_norm", "attn_k_norm"], model.head_size)
    norms |= dict.fromkeys(["post_attention_norm", "post_ffw_norm"], width)
    needed: dict[str, tuple[int, ...]] = {
        "token_embd.weight": (model.vocabulary, width),
        "output_norm.weight": (width,),
    }
    optional: dict[str, tuple[int, ...]] = {"output.weight": (model.vocabulary, width)}
    for layer in (f"blk.{number}" for number in range(len(model.layers))):
        needed |= {f"{layer}.{name}.weight": (width,) for name in ("attn_norm", "ffn_norm")}
        needed |= {f"{layer}.{name}.weight": shape for name, shape in matrices.items()}
        optional |= {f"{layer}.{name}.bias": shape[:1] for name, shape in matrices.items()}
        optional |= {f"{layer}.{name}.weight": (length,) for name, length in norms.items()}
    return needed, optional


class Weights:
    """`quantised` is one of QUANTISED_WHILE_LOADING, or None. The matrices hold nothing until `fill` has run."""

    def __init__(self, builder: Builder, tensors: Mapping[str, StoredTensor], quantised: str | None) -> None:
        self._builder, self._tensors, self._quantised = builder, tensors, quantised and quantised.upper()
        self._packings: list[Callable[[], object]] = []

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def vector(self, name: str) -> Value:
        return self._builder.constant(vector(self._tensors[name]))

    def matrix(self, name: str) -> Value:
        """[inputs, outputs]"""
        tensor = self._tensors[name]
        (columns, rows), stored = tensor.shape, KINDS[tensor.kind]
        is_kept = not self._quantised or stored.format.bits or rows % narrow.CHUNK
        kind = stored if is_kept else KINDS[self._quantised or ""]

        def read(part: slice) -> Columns:
            data = tensor.read(part.start, part.stop)
            return kind.columns(data if is_kept else self._quantise(stored.floats(data)))

        words = aligned_empty(kind.format.packed_shape(rows, columns), narrow.WORD)
        self._packings.append(functools.partial(narrow.pack, kind.format, words, columns, read))
        return self._builder.constant(words).then(Dequantize(kind.format, columns, allows_rounding=True))

    def fill(self) -> None:
        with ThreadPoolExecutor(min(cores.available(), _MOST_PACKERS)) as pool:
            list(pool.map(operator.call, self._packings))

    def _quantise(self, rows: Array) -> Array:
        import gguf

        return gguf.quantize(rows, gguf.GGMLQuantizationType[self._quantised or ""])


def vector(tensor: StoredTensor) -> Array:
    return KINDS[tensor.kind].floats(tensor.read(0, 1))[0]
