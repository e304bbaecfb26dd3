"""Chat templates. One is a program from a stranger, so it runs in Jinja's sandbox, in a process with limits."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from niello.errors import ArgumentError, FormatError, UnsupportedError

_CPU_SECONDS = 3
_MEMORY_BYTES, _MEMORY_FOR_AN_INPUT_BYTE = 128 << 20, 32
_CHARACTERS, _CHARACTERS_FOR_AN_INPUT_BYTE = 1 << 20, 4
_DEFAULTS = {"add_generation_prompt": True, "tools": None, "documents": None}
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class ChatTemplate:
    """`sources` are by name, and `tokens` the spellings of `bos_token` and its like."""

    def __init__(self, sources: Mapping[str, str], tokens: Mapping[str, str]) -> None:
        if not all(isinstance(source, str) for source in sources.values()):
            raise FormatError("its chat template is not text")
        self._sources, self._tokens = sources, tokens

    def __bool__(self) -> bool:
        return "default" in self._sources

    def render(self, messages: Any, variables: Mapping[str, Any], protect: Callable[[str], str]) -> str:
        """As `transformers` does, with each of the caller's strings passed through `protect`."""
        if not self:
            raise UnsupportedError("this model has no chat template, so it can only continue a text with generate")
        has_tools = variables.get("tools") is not None and "tool_use" in self._sources
        source = self._sources["tool_use" if has_tools else "default"]
        words = {*re.findall(r"\w+", source), "add_generation_prompt"}
        if unread := [name for name, value in variables.items() if name not in words and value is not None]:
            raise ArgumentError(f"{unread[0]!r} is neither an option nor a variable of this model's chat template")
        try:
            given = _plain({**variables, "messages": _checked(messages)}, protect)
        except RecursionError:
            raise ArgumentError("the messages or the template's variables are nested too deeply") from None
        return _run(source, {**self._tokens, **_DEFAULTS, **given})


def _checked(messages: Any) -> list[dict[str, Any]]:
    example = "such as {'role': 'user', 'content': 'Hello'}"
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise ArgumentError(f"a chat takes a list of messages {example}, not {messages!r:.60}")
    checked = []
    for message in messages:
        fields = {name: x for name, x in message.items() if x is not None} if isinstance(message, Mapping) else {}
        kinds = object if fields.get("role") == "tool" else str | list | tuple
        has_content = ("content" in fields and isinstance(fields["content"], kinds)) or "tool_calls" in fields
        if not isinstance(fields.get("role"), str) or not has_content:
            raise ArgumentError(f"a message has a role and its content, {example}, but one is {message!r:.60}")
        if reasoning := [fields[name] for name in _REASONING_FIELDS if name in fields]:
            fields = {"thinking": reasoning[0], **fields, "reasoning_content": reasoning[0]}
        checked.append(fields)
    return checked


def _plain(value: Any, protect: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return protect(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item, protect) for item in value]
    if isinstance(value, Mapping):
        return {protect(str(name)): _plain(item, protect) for name, item in value.items()}
    raise ArgumentError(f"a chat template takes only what JSON can hold, not {value!r:.60}")


def _run(source: str, variables: Mapping[str, Any]) -> str:
    request = json.dumps([source, variables]).encode()
    memory = _MEMORY_BYTES + _MEMORY_FOR_AN_INPUT_BYTE * len(request)
    characters = _CHARACTERS + _CHARACTERS_FOR_AN_INPUT_BYTE * len(request)
    script = Path(__file__).with_name("template_process.py")
    # Without `site`, and outside this package, it starts in a few hundredths of a second.
    command = [sys.executable, "-I", "-S", script, _CPU_SECONDS, memory, characters, *sys.path]
    process = subprocess.run(list(map(str, command)), input=request, capture_output=True)
    if process.returncode:
        cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FormatError(f"this model's chat template was stopped: {cause or f'it ran for over {_CPU_SECONDS} s'}")
    outcome, text = json.loads(process.stdout)
    if outcome == "refusal":
        raise ArgumentError(f"this model's chat template cannot take these messages: {text}")
    if outcome == "fault":
        raise FormatError(f"this model's chat template is faulty: {text}")
    return str(text)
