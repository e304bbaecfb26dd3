"""A GGUF file, or the parts into which one was split, as a checkpoint."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from niello.errors import FormatError, UnsupportedError
from niello.ir.dtypes import UINT8, Array
from niello.llm import weights
from niello.llm.architecture import MOST_LAYERS, Architecture, Layer, positive, require_causal, rotation
from niello.llm.blocks import KINDS
from niello.llm.checkpoint import StoredTensor
from niello.llm.readers import gguf_header
from niello.llm.readers.gguf_header import Header, TensorEntry

if TYPE_CHECKING:
    from niello.llm.text.tokenizer import Tokenizer

_FAMILIES = ("llama", "qwen2", "qwen3", "gemma3")  # Mistral's files say llama.
_KINDS = {0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0"}
_KINDS |= {12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 30: "BF16"}
# Gemma 3 with so many layers scales its scores by the width for each head. No setting says so.
_GEMMA_27B_LAYERS = 62


class GgufCheckpoint:
    def __init__(self, path: Path) -> None:
        self.files = part_names(path)
        headers = list(map(gguf_header.read, self.files))
        self.metadata = headers[0].metadata
        if (family := self.metadata["general.architecture"]) not in _FAMILIES:
            raise UnsupportedError(f"its architecture is {family!r:.40}; Niello runs {', '.join(_FAMILIES)}")
        self.tensors = {x.label: x for file, header in zip(self.files, headers) for x in _tensors(file, header)}
        settings = {name.removeprefix(f"{family}."): value for name, value in self.metadata.items()}
        self.architecture = self._architecture(family, settings)
        if family == "llama":
            for name in filter(re.compile(r"blk\.\d+\.attn_[qk]\.(weight|bias)").fullmatch, self.tensors):
                self.tensors[name] = _in_halves(self.tensors[name], self.architecture.head_size)

    def tokenizer(self) -> Tokenizer:
        from niello.llm.readers import gguf_tokenizer

        return gguf_tokenizer.read(self.files[0], self.metadata)

    def _architecture(self, family: str, settings: Mapping[str, Any]) -> Architecture:
        if settings.get("expert_count"):
            raise UnsupportedError("it is a mixture of experts, which Niello does not run")
        require_causal(settings.get("attention.causal", True))
        if "token_embd.weight" not in self.tensors:
            raise FormatError("it has no tensor token_embd.weight")
        width = positive(settings["embedding_length"], "width")
        heads = positive(settings["attention.head_count"], "heads")
        head_size = settings.get("attention.key_length", width // heads)
        count = positive(settings["block_count"], "layers", MOST_LAYERS)
        is_gemma = family == "gemma3"
        return Architecture(
            vocabulary=math.prod(self.tensors["token_embd.weight"].shape[:-1]),
            width=width,
            hidden=settings["feed_forward_length"],
            heads=heads,
            key_heads=settings.get("attention.head_count_kv", heads),
            head_size=head_size,
            context=settings["context_length"],
            layers=tuple(self._layers(is_gemma, settings, count, head_size)),
            epsilon=float(settings["attention.layer_norm_rms_epsilon"]),
            score_scale=(width / heads if is_gemma and count == _GEMMA_27B_LAYERS else head_size) ** -0.5,
            activation="gelu_tanh" if is_gemma else "silu",
            embedding_scale=math.sqrt(width) if is_gemma else 1,
            logit_cap=float(settings.get("final_logit_softcapping", 0)),
        )

    def _layers(self, is_gemma: bool, settings: Mapping[str, Any], count: int, head_size: int) -> Iterator[Layer]:
        factor = settings.get("rope.scaling.factor") or settings.get("rope.scale_linear") or 1
        kind, context = settings.get("rope.scaling.type", "linear"), positive(settings["context_length"], "context")
        parameters = {
            "rope_type": "default" if kind == "none" else kind,
            "rope_theta": settings.get("rope.freq_base", 10_000),
            "partial_rotary_factor": settings.get("rope.dimension_count", head_size) / head_size,
            "factor": factor,
            "original_max_position_embeddings": settings.get("rope.scaling.original_context_length"),
            "beta_fast": settings.get("rope.scaling.yarn_beta_fast"),
            "beta_slow": settings.get("rope.scaling.yarn_beta_slow"),
        }
        far = rotation(head_size, parameters, context)
        if divisors := self.tensors.pop("rope_freqs.weight", None):  # This is how Llama 3's scaling is stored.
            if divisors.shape != (head_size // 2,) or not ((factors := weights.vector(divisors)) > 0).all():
                raise FormatError(f"rope_freqs.weight must hold {head_size // 2} positive numbers")
            far = far._replace(frequencies=tuple((far.frequencies / factors).tolist()))
        window = settings.get("attention.sliding_window") or None
        near = (
            rotation(head_size, {"rope_theta": settings.get("rope.freq_base_swa", 10_000)}, context)
            if is_gemma
            else far
        )
        # It is either the period of the layers that see everything, or a flag for each of those that do not.
        pattern = settings.get("attention.sliding_window_pattern", 6 if is_gemma else count + 1)
        slides = [(number + 1) % pattern for number in range(count)] if isinstance(pattern, int) else pattern
        if len(slides) != count:
            raise FormatError(f"it has {count} layers, but its pattern of sliding windows has {len(slides)}")
        return (Layer(near, window) if window and flag else Layer(far) for flag in slides)


def part_names(path: Path) -> list[Path]:
    """All the files that `path` is one of."""
    if not (split := re.fullmatch(r"(.*-)\d{5}(-of-(\d{5})\.gguf)", path.name)):
        return [path]
    return [path.with_name(f"{split[1]}{number:05}{split[2]}") for number in range(1, max(int(split[3]), 1) + 1)]


def _tensors(file: Path, header: Header) -> Iterator[StoredTensor]:
    """Each has bytes of its own, so together they never take more memory than the file."""
    previous, end = "", 0
    for name, entry in sorted(header.tensors.items(), key=lambda item: item[1].offset):
        if entry.offset < end:
            raise FormatError(f"it is damaged: {previous} runs into {name}")
        kind, row_bytes = _stored_as(name, entry)
        previous, end = name, entry.offset + math.prod(entry.shape[:-1]) * row_bytes
        if end > header.file_bytes:
            raise FormatError(
                f"it is truncated or damaged: {name} ends at byte {end:,}, but {file.name} has {header.file_bytes:,}"
            )
        yield StoredTensor(name, entry.shape, kind, functools.partial(_read_rows, file, entry.offset, row_bytes))


def _stored_as(name: str, entry: TensorEntry) -> tuple[str, int]:
    """Its kind, and the bytes of a row."""
    if entry.type_number not in _KINDS:
        known = ", ".join(_KINDS.values())
        raise UnsupportedError(f"{name} has the block type {_type_name(entry.type_number)}; Niello reads {known}")
    kind, length = _KINDS[entry.type_number], math.prod(entry.shape[-1:])
    if length % KINDS[kind].format.depth:
        raise FormatError(f"{name} has rows of {length} numbers, which are no whole blocks of {kind}")
    return kind, KINDS[kind].row_bytes(length)


def _read_rows(file: Path, offset: int, row_bytes: int, first: int, end: int) -> Array:
    """Not through a mapping, whose pages would stay in memory beside the packed copy."""
    data = np.fromfile(file, UINT8, (end - first) * row_bytes, offset=offset + first * row_bytes)
    if len(data) < (end - first) * row_bytes:
        raise FormatError(f"{file} has changed since it was opened; load it again")
    return data.reshape(end - first, row_bytes)


def _type_name(number: int) -> str:
    import gguf

    return next((kind.name for kind in gguf.GGMLQuantizationType if kind == number), str(number))


def _in_halves(tensor: StoredTensor, head_size: int) -> StoredTensor:
    """Llama's files interleave the two halves of each head."""

    def reordered(rows: Array) -> Array:
        return rows.reshape(-1, head_size // 2, 2, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)

    def read_vector(*_: int) -> Array:
        return reordered(weights.vector(tensor)[:, None]).T.view(UINT8)

    def read_rows(first: int, end: int) -> Array:
        start = first - first % head_size
        return reordered(tensor.read(start, end + -end % head_size))[first - start : end - start]

    return replace(tensor, kind="F32", read=read_vector) if len(tensor.shape) == 1 else replace(tensor, read=read_rows)
