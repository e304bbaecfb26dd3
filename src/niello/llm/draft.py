"""A reply while it is written: its tokens, the text that is safe to show, and whether it has ended."""

from __future__ import annotations

import codecs
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from niello.errors import ArgumentError
from niello.ir.dtypes import Array
from niello.llm.sampling import Sampler, Sampling, check_count

if TYPE_CHECKING:
    from niello.llm.text.tokenizer import Tokenizer

Ending = Literal["end", "stop", "max_tokens", "context"]


class Options(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    stop: str | Sequence[str] | None
    seed: int | None


class Request:
    """`Options` that have been checked."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        if unknown := [name for name in options if name not in Options.__annotations__]:
            raise ArgumentError(f"there is no option {unknown[0]!r}; they are {', '.join(Options.__annotations__)}")
        self.max_tokens, stop = options.get("max_tokens"), options.get("stop")
        check_count("max_tokens", self.max_tokens)
        stops = () if stop is None else stop if isinstance(stop, list | tuple | set | frozenset) else [stop]
        if not all(isinstance(text, str) and text for text in stops):
            raise ArgumentError(f"stop must be a string that is not empty, or a list of them, not {stop!r:.60}")
        self.stops: Sequence[str] = tuple(stops)
        self.sampling = Sampling(**{name: x for name, x in options.items() if name not in ("max_tokens", "stop")})


class TextStream:
    """The text of tokens that arrive one at a time. The bytes of a character wait until it is whole."""

    def __init__(self, tokenizer: Tokenizer, is_at_start: bool) -> None:
        self._tokenizer, self._is_at_start = tokenizer, is_at_start
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, token: int) -> str:
        data = self._tokenizer.bytes_of(token, self._is_at_start)
        self._is_at_start &= self._tokenizer.is_special(token)
        return self._characters.decode(data)


class Draft:
    """The context has `room` for so many more tokens. The `variant` is its sampler's."""

    def __init__(
        self, prompt: list[int], tokenizer: Tokenizer, request: Request, room: int, continues_text: bool, variant: int
    ) -> None:
        self.prompt, self._ends, self._stops = prompt, tokenizer.ends, request.stops
        self._stop_tokens = tokenizer.special_among(request.stops)  # They have no text in which to be found.
        self._sampler = Sampler(request.sampling, prompt, variant)
        self._stream = TextStream(tokenizer, not continues_text or all(map(tokenizer.is_special, prompt)))
        self._room = room if request.max_tokens is None else min(room, request.max_tokens)
        self._limit: Ending = "max_tokens" if self._room == request.max_tokens else "context"
        self._withheld = ""  # It may be the beginning of a stop string.
        self.tokens: list[int] = []
        self.ending: Ending | None = None if self._room else self._limit

    def advance(self, logits: Array) -> str:
        """Choose one more token, and return whatever text that releases."""
        self.tokens.append(token := self._sampler.choose(logits))
        if token in self._ends or token in self._stop_tokens:
            self.ending = "end" if token in self._ends else "stop"
            return self._withheld
        text = self._withheld + self._stream.add(token)
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.ending = "stop"
            return text[: min(found)]
        if len(self.tokens) == self._room:
            self.ending = self._limit
            return text
        safe = next((x for x in range(len(text)) if any(stop.startswith(text[x:]) for stop in self._stops)), len(text))
        self._withheld = text[safe:]
        return text[:safe]
