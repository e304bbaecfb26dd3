"""Sequences of tokens that a model has read, alone or side by side."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from niello import locks
from niello.errors import ArgumentError
from niello.ir.dtypes import INT64, Array
from niello.llm.cache import Row
from niello.llm.decoder import Decoder

_CHUNK = 256  # So many tokens of a prompt are read in one call, which bounds the memory for their activations.


class Session:
    """A key-value cache of its own, made by `LanguageModel.session`. Its length is that of its tokens."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._cache = decoder, decoder.new_cache()
        self._tokens: list[int] = []
        self._lock = locks.new(is_awaited=False)

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def tokens(self) -> list[int]:
        return list(self._tokens)

    def feed(self, tokens: npt.ArrayLike) -> Array:
        """Append tokens, and return the float32 logits of the one to follow. If it fails, none has been appended."""
        with self._lock:
            new = checked_tokens(self._decoder, tokens, len(self))
            for first in range(0, len(new), _CHUNK):
                logits = self._decoder.step(self._cache, new[None, first : first + _CHUNK], [len(self) + first])
            self._tokens += new.tolist()
        return np.asarray(logits[0])

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` tokens."""
        with self._lock:
            if isinstance(length, bool) or not isinstance(length, int | np.integer) or not 0 <= length <= len(self):
                raise ArgumentError(f"a session of {len(self)} tokens cannot be truncated to {length!r}")
            del self._tokens[length:]


class Batch:
    """Sessions that go on together, a token each at a time, so that the weights are read once for all.

    It takes over what they have read, and leaves them empty.
    """

    def __init__(self, sessions: Sequence[Session]) -> None:
        self._decoder, self.lengths = sessions[0]._decoder, list(map(len, sessions))
        self._cache = self._decoder.new_cache()
        self._cache.take([Row(session._cache, 0, len(session)) for session in sessions])
        for session in sessions:
            session.truncate(0)

    def feed(self, tokens: Sequence[int]) -> Array:
        """The logits, [rows, vocabulary]. The tokens must be of the vocabulary, and have room in the context."""
        logits = self._decoder.step(self._cache, np.array(tokens, INT64)[:, None], self.lengths)
        self.lengths = [length + 1 for length in self.lengths]
        return logits

    def keep(self, rows: Sequence[int]) -> None:
        """Drop the others."""
        self._cache.take([Row(self._cache, row, self.lengths[row]) for row in rows])
        self.lengths = [self.lengths[row] for row in rows]


def checked_tokens(decoder: Decoder, tokens: npt.ArrayLike, earlier: int = 0) -> Array:
    """As int64, if they fit the vocabulary, and the context after so many `earlier` ones."""
    model, problem = decoder.architecture, "tokens must be a flat sequence of at least one whole number"
    try:
        array = np.asarray(tokens)
    except ValueError:
        raise ArgumentError(problem) from None
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
        raise ArgumentError(f"{problem}, not {tokens!r:.60}")
    if earlier + len(array) > model.context:
        raise ArgumentError(f"{earlier + len(array):,} tokens are beyond this model's context of {model.context:,}")
    if (outside := array[(array < 0) | (array >= model.vocabulary)]).size:
        raise ArgumentError(f"there is no token {outside[0]}: the vocabulary has {model.vocabulary:,}")
    return array.astype(INT64)
