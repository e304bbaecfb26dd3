"""A loaded language model."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from niello.engine.model.plans import anticipate_compiling
from niello.errors import ArgumentError, blaming
from niello.llm import readers
from niello.llm import weights as checkpoint_weights
from niello.llm.checkpoint import Checkpoint
from niello.llm.decoder import Decoder
from niello.llm.session import Session
from niello.llm.weights import QUANTISED_WHILE_LOADING
from niello.loading import locate
from niello.runtime import devices

if TYPE_CHECKING:
    from niello.engine.model.explanation import Explanation


class LanguageModel:
    """Made by `niello.llm.load`. Threads may share one."""

    def __init__(self, checkpoint: Checkpoint, decoder: Decoder) -> None:
        self._checkpoint, self._decoder = checkpoint, decoder

    @property
    def context(self) -> int:
        """The most tokens that it takes, a prompt and its reply together."""
        return self._decoder.architecture.context

    def session(self) -> Session:
        return Session(self._decoder)

    def explain(self, tokens: int | None = None, after: int = 0) -> Explanation:
        """The fused groups with their solvers, and their times for so many `tokens` that follow `after` others."""
        if tokens is None:
            return self._decoder.explain()
        if not isinstance(tokens, int) or not isinstance(after, int) or not 0 <= after < after + tokens <= self.context:
            raise ArgumentError(
                f"{tokens!r} tokens after {after!r} do not fit this model's context of {self.context:,}"
            )
        return self._decoder.explain(self._decoder.made_up_feeds(tokens, after))


def load(
    source: str | os.PathLike[str], *, device: str = "cpu", threads: int | None = None, weights: str | None = None
) -> LanguageModel:
    """Compile a model from a .gguf file, a folder of safetensors, or `hf://owner/repo` with or without a file's path.

    `weights` of "q8_0" or "q4_0" quantises the matrices that are stored as floats. By default all stay as they are.
    """
    if weights not in (None, *QUANTISED_WHILE_LOADING):
        raise ArgumentError(f"weights must be 'q8_0', 'q4_0' or None, not {weights!r}")
    chosen, path = devices.create(device, threads), locate(source)
    with blaming(path):
        checkpoint = readers.read(path)
        checkpoint_weights.check(checkpoint.architecture, checkpoint.tensors)
    anticipate_compiling(chosen.target)
    return LanguageModel(checkpoint, Decoder(checkpoint, weights, chosen))
