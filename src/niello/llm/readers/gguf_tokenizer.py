"""The tokenizer that a GGUF file's metadata describes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import AddedToken, processors

from niello.errors import FormatError, UnsupportedError
from niello.llm.readers import memo
from niello.llm.text import merges, schemes
from niello.llm.text.schemes import Scheme
from niello.llm.text.template import ChatTemplate
from niello.llm.text.tokenizer import Tokenizer, pipeline_of

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_NAMED = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
# A file names one end, though a chat model has one for a text and others for a turn.
_ENDS = {"<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<eos>", "<end_of_turn>"}

_LLAMA3 = functools.partial(schemes.byte_level, schemes.LLAMA3_WORDS, ignore_merges=True)
_STARTING_WITH_BOS: dict[str, Callable[[], Scheme]] = {
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral"], _LLAMA3),
    "tekken": functools.partial(schemes.byte_level, schemes.TEKKEN_WORDS, ignore_merges=True),
}
_PRE_TOKENIZERS: dict[str, Callable[[], Scheme]] = _STARTING_WITH_BOS | {
    "smaug-bpe": _LLAMA3,  # SmolLM3's
    "dbrx": _LLAMA3,
    "qwen2": schemes.qwen,
    "deepseek-r1-qwen": schemes.qwen,
    "gpt-2": schemes.gpt2,
    "smollm": schemes.gpt2,  # As in `transformers`, which does not first set its digits apart.
}


def read(file: Path, metadata: Mapping[str, Any]) -> Tokenizer:
    settings = {name.removeprefix("tokenizer.ggml."): value for name, value in metadata.items()}
    if "tokens" not in settings:
        raise FormatError("it has no tokenizer, so it takes only tokens, through session()")
    is_gemma, kind = metadata["general.architecture"] == "gemma3", settings["model"]
    spellings = dict(enumerate(settings["tokens"]))
    if kind == "llama" and is_gemma:  # Its runs of spaces are written out.
        spellings |= {number: schemes.SPACE * len(x) for number, x in spellings.items() if x and not x.strip(" ")}
    ids = dict(zip(spellings.values(), spellings))
    if kind == "llama":
        scheme = schemes.sentencepiece("first" if settings.get("add_space_prefix", not is_gemma) else "never")
    elif kind == "gpt2":
        scheme = _byte_level(settings.get("pre"))
    else:
        raise UnsupportedError(f"its tokenizer is of the kind {kind!r:.40}; Niello reads llama and gpt2")
    if kind == "gpt2" or "merges" in settings:
        parts = [f"{kind} {is_gemma}".encode(), settings["tokens"].data, settings["merges"].data]
        order = merges.as_listed(ids, memo.remembered(file, parts, lambda: merges.indexed(ids, settings["merges"])))
    else:  # Gemma's scores are not in the order of its merges, but its tokens are.
        order = merges.by_score(ids, operator.neg if is_gemma else _for_each_token(settings, "scores").item)
    named = {name: number for name, key in _NAMED.items() if (number := settings.get(f"{key}_token_id")) in spellings}
    added = _added(settings, spellings, {*named.values()})
    pipeline = pipeline_of(scheme, added)
    settings.setdefault("add_bos_token", kind == "llama" or settings["pre"] in _STARTING_WITH_BOS)
    before, after = ([x] if x in named and settings.get(f"add_{x}") else [] for x in ("bos_token", "eos_token"))
    pipeline.post_processor = processors.TemplateProcessing([*before, "$A", *after], None, list(named.items()))
    ends = {settings[key] for key in ("eos_token_id", "eot_token_id", "eom_token_id") if key in settings}
    ends |= {number for number, token in added.items() if token.content in _ENDS}
    keys = {"default": "tokenizer.chat_template", "tool_use": "tokenizer.chat_template.tool_use"}
    sources = {name: metadata[key] for name, key in keys.items() if key in metadata}
    template = ChatTemplate(sources, {name: spellings[number] for name, number in named.items()})
    model = merges.Merges(ids, order, [token.content for token in added.values() if token.special], **scheme.options)
    return Tokenizer(pipeline, model, spellings, added, ends, template)


def _byte_level(name: str | None) -> Scheme:
    if name not in _PRE_TOKENIZERS:
        found = "it does not name its pre-tokenizer" if name is None else f"its pre-tokenizer is {name!r:.40}"
        raise UnsupportedError(f"{found}; Niello reads {', '.join(_PRE_TOKENIZERS)}")
    return _PRE_TOKENIZERS[name]()


def _added(settings: Mapping[str, Any], spellings: Mapping[int, str], named: set[int]) -> dict[int, AddedToken]:
    """The tokens that are found whole in a text, before it is cut into words."""
    types = _for_each_token(settings, "token_type") if "token_type" in settings else np.zeros(0)
    special = named.union(np.flatnonzero(np.isin(types, [_UNKNOWN, _CONTROL])).tolist())
    numbers = special.union(np.flatnonzero(types == _USER_DEFINED).tolist())
    return {x: AddedToken(spellings[x], normalized=False, special=x in special) for x in numbers}


def _for_each_token(settings: Mapping[str, Any], name: str) -> Any:
    if len(settings[name]) != len(settings["tokens"]):
        raise FormatError(f"it has {len(settings['tokens']):,} tokens, but {len(settings[name]):,} of their {name}")
    return settings[name].astype(np.float64)
