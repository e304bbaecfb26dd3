"""The files of a folder in the layout of `transformers`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from niello.errors import FormatError

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
TEMPLATES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
FOR_TEXT = (GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, *TEMPLATES.values())

_POINTER = b"version https://git-lfs"


def shard_names(index: Path) -> list[str]:
    names = sorted(set(read_json(index)["weight_map"].values()))
    if outside := [name for name in names if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise FormatError(f"{index.name} names {outside[0]!r}, which is outside its folder")
    return names


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(path.read_bytes(), path)


def parse_json(data: bytes, path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(data)
    except (ValueError, RecursionError) as error:
        refuse_pointer(path)
        raise FormatError(f"{path.name} is not JSON: {error}") from None
    if not isinstance(contents, dict):
        raise FormatError(f"{path.name} must hold a JSON object")
    return contents


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise FormatError(f"{path.name} is not UTF-8: {error}") from None


def refuse_pointer(path: Path) -> None:
    """A clone that was made without Git LFS has one in the place of each large file."""
    with path.open("rb") as file:
        if file.read(len(_POINTER)) == _POINTER:
            raise FormatError(f"{path.name} is only a pointer of Git LFS; fetch the file with `git lfs pull`")
