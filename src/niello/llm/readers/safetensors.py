"""A folder in the layout of `transformers`, as a checkpoint."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from niello.engine.model import fingerprints
from niello.errors import FormatError, MissingFileError, UnsupportedError
from niello.ir.dtypes import UINT8, Array
from niello.llm.checkpoint import StoredTensor
from niello.llm.readers import config, layout
from niello.llm.readers.layout import CONFIG, INDEX, SINGLE

if TYPE_CHECKING:
    from niello.llm.text.tokenizer import Tokenizer

_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}
_GEMMA_NAMES = _NAMES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_NAME = re.compile(r"(?:(?:language_)?model\.)*(?:layers\.(\d+)\.)?(.+)\.(weight|bias)")
_NOT_FOR_TEXT = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\..*|.*\.rotary_emb\.inv_freq")


class SafetensorsCheckpoint:
    def __init__(self, path: Path) -> None:
        """`path` is the folder, or a file in it."""
        self.folder = path if path.is_dir() else path.parent
        path.stat()
        self._for_text = [fingerprints.without_opening(self.folder / name) for name in layout.FOR_TEXT]
        self.config = config.with_defaults(layout.read_json(self.folder / CONFIG))
        self.architecture = config.architecture(self.config)
        names = weight_names(path.name, self.folder.joinpath, lambda name: (self.folder / name).exists())
        self.files = [self.folder / name for name in (CONFIG, *names)]
        found = (tensor for file in self.files[1:] for tensor in _tensors(file))
        self.tensors = {self._gguf_name(tensor.label): tensor for tensor in found}
        if self.config.get("tie_word_embeddings"):
            if (output := self.tensors.pop("output.weight", None)) and not _is_copy(
                output, self.tensors.setdefault("token_embd.weight", output)
            ):
                self.tensors["output.weight"] = output
        elif "output.weight" not in self.tensors:
            raise FormatError("it has no lm_head.weight, and its embeddings are not tied")

    def tokenizer(self) -> Tokenizer:
        from niello.llm.readers import folder_tokenizer

        tokenizer = folder_tokenizer.read(self.folder, self.config)
        if changed := [x.path for x in self._for_text if fingerprints.without_opening(x.path) != x]:
            raise FormatError(f"{changed[0]} has changed since the weights were loaded; load the model again")
        return tokenizer

    def _gguf_name(self, name: str) -> str:
        names = _GEMMA_NAMES if self.config["model_type"] == config.GEMMA else _NAMES
        if not (parts := _NAME.fullmatch(name)) or parts[2] not in names:
            return name
        return f"{f'blk.{parts[1]}.' if parts[1] else ''}{names[parts[2]]}.{parts[3]}"


def weight_names(name: str, get: Callable[[str], Path], has: Callable[[str], bool]) -> list[str]:
    """The files with the tensors of the checkpoint that the file `name` is of. `get` finds a file of its folder."""
    is_weights = name.endswith(".safetensors")
    if has(SINGLE) and not is_weights:
        return [SINGLE]
    shards = layout.shard_names(get(INDEX)) if has(INDEX) else []
    if is_weights and name not in shards:
        return [name]
    if not shards:
        raise MissingFileError(f"it has neither {SINGLE} nor {INDEX}")
    return shards


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    """Never for long, since the pages that were read stay in memory until it is closed."""
    import safetensors

    try:
        with safetensors.safe_open(file, "numpy") as opened:
            yield opened
    except safetensors.SafetensorError as error:
        layout.refuse_pointer(file)
        raise FormatError(f"{file.name} is truncated or damaged: {error}") from None


def _tensors(file: Path) -> Iterator[StoredTensor]:
    with _opened(file) as opened:
        for name in filter(lambda name: not _NOT_FOR_TEXT.fullmatch(name), opened.keys()):
            whole = opened.get_slice(name)
            if (kind := whole.get_dtype()) not in ("F32", "F16", "BF16"):
                raise UnsupportedError(f"{name} has the type {kind}; Niello reads safetensors of F32, F16 and BF16")
            yield StoredTensor(name, tuple(whole.get_shape()), kind, functools.partial(_read_rows, file, name))


def _read_rows(file: Path, name: str, first: int, end: int) -> Array:
    with _opened(file) as opened:
        whole = opened.get_slice(name)
        rows: Array = whole[first:end] if len(whole.get_shape()) > 1 else whole[:][None]
    return rows.view(UINT8)


def _is_copy(a: StoredTensor, b: StoredTensor) -> bool:
    """Some files hold tied embeddings twice. If the two differ, `transformers` leaves them untied."""
    runs = ((first, min(first + 1024, a.shape[0])) for first in range(0, a.shape[0], 1024))
    return a is b or (a.shape == b.shape and all(np.array_equal(a.read(*run), b.read(*run)) for run in runs))
