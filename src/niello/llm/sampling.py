"""The choice of the next token. It means what `transformers`' processors mean, in their order, but sorts nothing."""

from __future__ import annotations

import math
import numbers
import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from niello.errors import ArgumentError, FormatError
from niello.ir.dtypes import Array

_BLOCK = 512
_LEAST_EXPONENT = -80  # Lower ones give subnormal weights, which are slow.
_COLDEST, _LARGEST_PENALTY = 1e-20, 1e6  # Within these, float32 does not overflow.

_own = threading.local()


@dataclass(frozen=True)
class Sampling:
    """An option that is None does nothing."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        check_count("top_k", self.top_k)
        check_count("seed", self.seed)
        _check_number("temperature", self.temperature, 0, 1 / _COLDEST)
        _check_number("top_p", self.top_p, 0, 1)
        _check_number("min_p", self.min_p, 0, 1)
        _check_number("repetition_penalty", self.repetition_penalty, 1 / _LARGEST_PENALTY, _LARGEST_PENALTY)

    @property
    def is_greedy(self) -> bool:
        """By default it is, unless an option is given that has no meaning without chance."""
        if self.temperature is None:
            return all(option is None for option in (self.top_k, self.top_p, self.min_p, self.seed))
        return self.temperature < _COLDEST


class Sampler:
    """For one reply. Of the same prompt and seed, each `variant` draws other numbers."""

    def __init__(self, sampling: Sampling, prompt: Collection[int], variant: int = 0) -> None:
        self._sampling, self._seen = sampling, np.unique(list(prompt)) if sampling.repetition_penalty else None
        if not sampling.is_greedy:
            self._rng = np.random.default_rng(None if sampling.seed is None else [variant, sampling.seed])

    def choose(self, logits: Array) -> int:
        if self._seen is not None:
            np.copyto(scratch := _scratch_like(logits), logits)
            logits, again, penalty = scratch, logits[self._seen], self._sampling.repetition_penalty
            logits[self._seen] = np.where(again < 0, again * penalty, again / penalty)
        token = int(logits.argmax())
        if not math.isfinite(logits[token]):
            raise FormatError(f"the model gives a logit of {logits[token]}, so its weights or settings are damaged")
        if not self._sampling.is_greedy:
            token = self._sample(logits, logits[token])
        if self._seen is not None and token not in self._seen:
            self._seen = np.append(self._seen, token)
        return token

    def _sample(self, logits: Array, largest: Any) -> int:
        options = self._sampling
        if options.top_k and options.top_k < len(logits):
            rest = len(logits) - int(options.top_k)
            best = np.flatnonzero(logits >= np.partition(logits, rest)[rest])
            return int(best[self._from_nucleus(logits[best] - largest)])
        return self._from_nucleus(np.subtract(logits, largest, out=_scratch_like(logits)))

    def _from_nucleus(self, weights: Array) -> int:
        """A token is in it if the likelier ones have at most `top_p` together. If one is not, no less likely one is.

        So after a draw from outside it, the next is among the likelier, which halves them on average.
        """
        options = self._sampling
        weights *= 1 / float(options.temperature or 1)
        np.exp(np.maximum(weights, _LEAST_EXPONENT, out=weights), out=weights)
        room = math.inf if options.top_p in (None, 1) else weights.sum() * options.top_p
        if options.min_p:
            weights *= weights >= options.min_p
        while True:
            token = self._draw(weights)
            if room == math.inf or np.multiply(weights, weights > weights[token], out=weights).sum() <= room:
                return token

    def _draw(self, weights: Array) -> int:
        """First a block and then a token of it, since a running sum over them all would be the slowest step."""
        start = self._draw_among_few(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))) * _BLOCK
        return start + self._draw_among_few(weights[start : start + _BLOCK])

    def _draw_among_few(self, weights: Array) -> int:
        totals = weights.cumsum(dtype=np.float64)
        return int(totals.searchsorted((1 - self._rng.random()) * totals[-1]))


def _scratch_like(logits: Array) -> Array:
    """A new array for each token would fault its pages in each time, and one for each prompt would add up."""
    scratch: Array | None = getattr(_own, "scratch", None)
    if scratch is None or scratch.shape != logits.shape:
        scratch = _own.scratch = np.empty_like(logits)
    return scratch


def check_count(name: str, value: object) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0):
        raise ArgumentError(f"{name} must be a whole number that is 0 or more, not {value!r:.40}")


def _check_number(name: str, value: Any, least: float, most: float) -> None:
    if value is not None and not (isinstance(value, numbers.Real) and least <= float(value) <= most):
        raise ArgumentError(f"{name} must be a number from {least:g} to {most:g}, not {value!r:.40}")
