"""The tokenizer of a folder in the layout of `transformers`, as that library builds it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken

from niello.errors import FormatError, UnsupportedError
from niello.llm.readers import layout, tokenizer_file
from niello.llm.readers.layout import read_json
from niello.llm.text import merges, schemes
from niello.llm.text.schemes import Scheme
from niello.llm.text.template import ChatTemplate
from niello.llm.text.tokenizer import Tokenizer, pipeline_of

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_CLASS_OF_FAMILY = {"qwen2": "Qwen2", "qwen3": "Qwen2", "gemma3_text": "Gemma"}
_DEFAULT_NAMES = {
    "Llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "Gemma": {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>"},
    "GPT2": dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>"),
    "Qwen2": dict.fromkeys(["eos_token", "unk_token", "pad_token"], "<|endoftext|>"),
}


def read(folder: Path, config: Mapping[str, Any]) -> Tokenizer:
    description, index = tokenizer_file.read(path := _tokenizer_path(folder))
    settings = _optional(folder / layout.TOKENIZER_CONFIG)
    if "added_tokens_decoder" not in settings:
        settings |= _optional(folder / layout.SPECIAL_TOKENS)
    listed = [*((x["id"], x) for x in description.pop("added_tokens", [])), *_added_in(settings)]
    added = {number: AddedToken(x["content"], **{k: x[k] for k in _FLAGS if k in x}) for number, x in listed}
    model = description["model"]
    is_bpe = "merges" in model and not (model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"))
    own = _built(description | {"model": model | {"vocab": {}, "merges": []}} if is_bpe else read_json(path))
    kind = _class_name(config, settings, own)
    ids = model["vocab"] if is_bpe else own.get_vocab()
    named = _named(_DEFAULT_NAMES.get(kind, {}) | settings)
    known = {token.content: number for number, token in added.items()}
    for spelling in filter(ids.__contains__, [*named.values(), *_unnamed(settings)]):
        added.setdefault(known.setdefault(spelling, ids[spelling]), AddedToken(spelling, special=True))
    pipeline, bpe = own, None
    if is_bpe:
        scheme = _scheme(kind, settings) or Scheme(own.normalizer, own.pre_tokenizer, own.decoder, _options(model))
        pipeline = pipeline_of(scheme, added)
        pipeline.post_processor = own.post_processor
        reserved = [token.content for token in added.values() if token.special]
        bpe = merges.Merges(ids, merges.as_listed(ids, index), reserved, **scheme.options)
    spellings = dict(zip(ids.values(), ids))
    spellings.update((number, token.content) for number, token in added.items())
    ends = {
        *_ends(folder, config),
        *(number for spelling, number in known.items() if spelling == named.get("eos_token")),
    }
    return Tokenizer(pipeline, bpe, spellings, added, ends, ChatTemplate(_templates(folder, settings), named))


def _tokenizer_path(folder: Path) -> Path:
    if (path := folder / layout.TOKENIZER).exists():
        return path
    if older := [name for name in ("tokenizer.model", "vocab.json", "tekken.json") if (folder / name).exists()]:
        raise UnsupportedError(
            f"it has {older[0]} but no {layout.TOKENIZER}; transformers writes that with "
            "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
        )
    raise FormatError(f"it has no {layout.TOKENIZER}, so it takes only tokens, through session()")


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _built(description: Mapping[str, Any]) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(json.dumps({**description, "truncation": None, "padding": None}))
    except Exception as error:  # The library has no class of its own.
        raise FormatError(f"{layout.TOKENIZER} does not describe a tokenizer: {error}") from None


def _class_name(config: Mapping[str, Any], settings: Mapping[str, Any], own: tokenizers.Tokenizer) -> str:
    """Which of its classes `AutoTokenizer` takes, less "Tokenizer". They keep only the file's vocabulary."""
    family, stated = config["model_type"], settings.get("tokenizer_class") or config.get("tokenizer_class") or ""
    name = stated.removesuffix("Fast").removesuffix("Tokenizer")
    if family == "qwen2" or not name:
        return _CLASS_OF_FAMILY.get(family, "")
    return "" if family == "mistral" or (name == "Llama" and schemes.is_byte_level(own.decoder)) else name


def _scheme(kind: str, settings: Mapping[str, Any]) -> Scheme | None:
    match kind:
        case "Llama" if settings.get("add_prefix_space") is not False:
            return schemes.sentencepiece("always" if settings.get("legacy") else "first")
        case "Llama" | "Gemma":
            return schemes.sentencepiece("never")
        case "GPT2":
            return schemes.gpt2(bool(settings.get("add_prefix_space")))
        case "Qwen2":
            return schemes.qwen()
    return None


def _options(model: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: model[name] for name in ("unk_token", "fuse_unk", "byte_fallback", "ignore_merges") if model.get(name)
    }


def _added_in(settings: Mapping[str, Any]) -> list[tuple[int, Any]]:
    return [(int(number), token) for number, token in (settings.get("added_tokens_decoder") or {}).items()]


def _named(settings: Mapping[str, Any]) -> dict[str, str]:
    extra = settings.get("extra_special_tokens")
    tokens = {**settings, **extra} if isinstance(extra, dict) else settings
    return {name: _spelling(x) for name, x in tokens.items() if name.endswith("_token") and isinstance(x, str | dict)}


def _unnamed(settings: Mapping[str, Any]) -> list[str]:
    lists = settings.get("additional_special_tokens"), settings.get("extra_special_tokens")
    return [_spelling(token) for tokens in lists if isinstance(tokens, list) for token in tokens]


def _spelling(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _ends(folder: Path, config: Mapping[str, Any]) -> list[int]:
    stated = _optional(folder / layout.GENERATION_CONFIG).get("eos_token_id", config.get("eos_token_id"))
    ends = [] if stated is None else stated if isinstance(stated, list) else [stated]
    if not all(isinstance(token, int) for token in ends):
        raise FormatError(f"its eos_token_id must be a whole number or a list of them, not {stated!r:.40}")
    return ends


def _templates(folder: Path, settings: Mapping[str, Any]) -> dict[str, str]:
    paths = {name: folder / file for name, file in layout.TEMPLATES.items()}
    if found := {name: layout.read_text(path) for name, path in paths.items() if path.exists()}:
        return found
    stated = settings.get("chat_template") or {}
    if isinstance(stated, list):
        return {entry["name"]: entry["template"] for entry in stated}
    return stated if isinstance(stated, dict) else {"default": stated}
