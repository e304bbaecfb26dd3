"""A loaded language model."""

from __future__ import annotations

import functools
import os
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
import numpy.typing as npt

from niello import locks
from niello.engine.model.plans import anticipate_compiling
from niello.errors import ArgumentError, blaming
from niello.ir.dtypes import Array
from niello.llm import readers, replies
from niello.llm.checkpoint import Checkpoint
from niello.llm.decoder import Decoder
from niello.llm.draft import Draft, Options, Request, TextStream
from niello.llm.replies import Reply, Turn
from niello.llm.session import Session, checked_tokens
from niello.llm.weights import QUANTISED_WHILE_LOADING
from niello.loading import locate
from niello.runtime import devices

if TYPE_CHECKING:
    from niello.compiler.search.tuner import TuningReport
    from niello.engine.model.explanation import Explanation
    from niello.llm.text.tokenizer import Tokenizer

Messages = Sequence[Mapping[str, Any]]


class LanguageModel:
    """Made by `niello.llm.load`. Threads may share one."""

    def __init__(self, path: Path, checkpoint: Checkpoint, decoder: Decoder) -> None:
        self._path, self._checkpoint, self._decoder = path, checkpoint, decoder
        self._last_turn: deque[Turn] = deque(maxlen=1)

    @property
    def context(self) -> int:
        """The most tokens that it takes, a prompt and its reply together."""
        return self._decoder.architecture.context

    @property
    def vocabulary(self) -> int:
        """How many tokens there are, and so how many logits."""
        return self._decoder.architecture.vocabulary

    @property
    def has_chat_template(self) -> bool:
        """Without one, it can `generate` but not `chat`."""
        return bool(self._tokenizer.template)

    @overload
    def generate(self, prompt: str, **options: Unpack[Options]) -> Reply: ...
    @overload
    def generate(self, prompt: list[str] | tuple[str, ...], **options: Unpack[Options]) -> list[str]: ...
    def generate(self, prompt: str | Sequence[str], **options: Unpack[Options]) -> Reply | list[str]:
        """Continue a text, in pieces as they are made. A list of prompts runs as a batch, and gives a list of texts.

        The options are `max_tokens`, `temperature`, `top_k`, `top_p`, `min_p`, `repetition_penalty`, `stop` and `seed`.
        By default it takes the likeliest token each time, until the model ends the text or its context is full.
        """
        request = Request(options)
        if isinstance(prompt, str):
            draft = self._draft(self.encode(prompt), request, continues_text=True)
            return Reply(draft, replies.stream(self._decoder, draft, deque(maxlen=0)))
        if not isinstance(prompt, Sequence) or not all(isinstance(text, str) for text in prompt):
            raise ArgumentError(f"generate takes a string or a list of strings, not {prompt!r:.60}")
        drafts, repeats = [], Counter[str]()
        for number, text in enumerate(prompt):
            with blaming(f"prompt {number}"):
                drafts.append(self._draft(self.encode(text), request, continues_text=True, variant=repeats[text]))
            repeats[text] += 1
        return replies.together(self._decoder, drafts)

    def chat(self, messages: Messages, **options: Any) -> Reply:
        """The assistant's next message, in pieces. What these messages share with the last chat is not read again.

        It has the options of `generate`. Any other, such as `tools`, is a variable of the chat template.
        """
        request = Request({name: options.pop(name) for name in Options.__annotations__ if name in options})
        prompt = self._tokenizer.encode_chat(messages, options, self.context)
        draft = self._draft(prompt, request, continues_text=False)
        return Reply(draft, replies.stream(self._decoder, draft, self._last_turn))

    def encode(self, text: str) -> list[int]:
        """The tokens that `generate` reads for it."""
        if not isinstance(text, str):
            raise ArgumentError(f"encode takes a string, not {text!r:.60}")
        return self._tokenizer.encode(text, self.context)

    def decode(self, tokens: npt.ArrayLike) -> str:
        """Their text, without the special ones."""
        known = checked_tokens(self._decoder, tokens).tolist() if np.size(tokens) else []
        return "".join(map(TextStream(self._tokenizer, is_at_start=True).add, known))

    def session(self) -> Session:
        """A key-value cache of its own, which takes tokens and gives logits."""
        return Session(self._decoder)

    def explain(self, tokens: int | None = None, after: int = 0) -> Explanation:
        """The fused groups with their solvers, and their times for so many `tokens` that follow `after` others."""
        if tokens is None:
            return self._decoder.explain()
        return self._decoder.explain(self._made_up_feeds(tokens, after))

    def tune(self, tokens: int = 256, after: int = 0, seconds: float = 60) -> TuningReport:
        """Search for faster kernels for so many `tokens` that follow `after` others. Winners are stored, and used."""
        return self._decoder.tune(self._made_up_feeds(tokens, after), seconds)

    def _made_up_feeds(self, tokens: int, after: int) -> dict[str, Array]:
        if not isinstance(tokens, int) or not isinstance(after, int) or not 0 <= after < after + tokens <= self.context:
            raise ArgumentError(
                f"{tokens!r} tokens after {after!r} do not fit this model's context of {self.context:,}"
            )
        return self._decoder.made_up_feeds(tokens, after)

    @locks.cached_property
    def _tokenizer(self) -> Tokenizer:
        with blaming(self._path), readers.explaining_errors():
            return self._checkpoint.tokenizer()

    def _draft(self, prompt: list[int], request: Request, continues_text: bool, variant: int = 0) -> Draft:
        if not prompt:
            raise ArgumentError("the prompt is empty, and this model has no token to begin a text with")
        checked_tokens(self._decoder, prompt)
        if len(prompt) == self.context:
            raise ArgumentError(f"the prompt fills this model's context of {self.context:,}, so no reply has room")
        return Draft(prompt, self._tokenizer, request, self.context - len(prompt), continues_text, variant)


def load(
    source: str | os.PathLike[str], *, device: str = "cpu", threads: int | None = None, weights: str | None = None
) -> LanguageModel:
    """Compile a model from a .gguf file, a folder of safetensors, or `hf://owner/repo` with or without a file's path.

    `weights` of "q8_0" or "q4_0" quantises the matrices that are stored as floats. By default all stay as they are.
    """
    if weights not in (None, *QUANTISED_WHILE_LOADING):
        raise ArgumentError(f"weights must be 'q8_0', 'q4_0' or None, not {weights!r}")
    load_file = functools.cache(functools.partial(_load_file, device=devices.create(device, threads), weights=weights))
    return load_file(locate(source, meanwhile=load_file, kind="language"))


def _load_file(path: Path, device: devices.Device, weights: str | None) -> LanguageModel:
    checkpoint = readers.read(path)
    anticipate_compiling(device.target)
    return LanguageModel(path, checkpoint, Decoder(checkpoint, weights, device))
