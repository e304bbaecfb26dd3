"""A vocabulary of byte-pair encoding, cut down to what one text can use.

`tokenizers` takes seconds and hundreds of megabytes to build a model with all of Gemma's or Llama 3's merges. But a
merge can apply only where its result is a part of a word, and a text has few of those.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding
from tokenizers.models import BPE

from niello.ir.dtypes import INT64, Array
from niello.llm.text.schemes import BYTE_TOKENS

_SHORT = 16  # Parts of words up to this length are looked up. The few longer tokens are searched for.

Pair = tuple[str, str]
Order = Callable[[list[Pair]], list[Pair]]  # Those of some pairs of tokens that merge, the earliest first.


class Merges:
    """The `options` are those of `BPE`. Nothing merges into a token that is `reserved`."""

    def __init__(self, ids: Mapping[str, int], order: Order, reserved: Collection[str], **options: Any) -> None:
        self._ids, self._order, self._reserved, self._options = ids, order, frozenset(reserved), options
        self._long = [token for token in ids if len(token) > _SHORT]
        self.letters = self._model(itertools.chain(BYTE_TOKENS, (token for token in ids if len(token) == 1)), [])

    def model_for(self, spelled: Encoding) -> BPE:
        """It encodes a text as the whole model would. `spelled` is what `letters` makes of that text."""
        runs = itertools.groupby(zip(spelled.word_ids, spelled.tokens), lambda pair: pair[0])
        words = {"".join(letter for _, letter in run) for _, run in runs}
        tails = {word[start : start + _SHORT] for word in words for start in range(len(word))}
        parts = {part for tail in tails for part in itertools.accumulate(tail) if part in self._ids}
        parts.update(filter("".join(words).__contains__, self._long))
        splits = ((part[:cut], part[cut:]) for part in parts - self._reserved for cut in range(1, len(part)))
        return self._model(parts, self._order(list(filter(parts.issuperset, splits))))

    def _model(self, tokens: Iterable[str], merges: list[Pair]) -> BPE:
        tokens = itertools.chain(tokens, [self._options.get("unk_token", "")])
        return BPE({token: self._ids[token] for token in tokens if token in self._ids}, merges, **self._options)


def indexed(ids: Mapping[str, int], merges: Iterable[str | Sequence[str]]) -> Array:
    """Two rows: a number for each merge, in ascending order, and its place in the list."""
    numbers = _numbered(ids, merges)
    places = numbers.argsort(kind="stable")
    return np.stack([numbers[places], places])


def as_listed(ids: Mapping[str, int], index: Array) -> Order:
    """A merge that was `indexed` twice has the later place."""
    ascending, places = index

    def order(pairs: list[Pair]) -> list[Pair]:
        numbers = _numbered(ids, pairs)
        ends = ascending.searchsorted(numbers, "right")
        found = np.flatnonzero(ascending.searchsorted(numbers) < ends)
        return [pairs[number] for number in found[places[ends[found] - 1].argsort()]]

    return order


def by_score(ids: Mapping[str, int], score: Callable[[int], float]) -> Order:
    """SentencePiece makes the token with the best score first, from any two. Ties go as in `transformers`."""

    def rank(pair: Pair) -> tuple[float, ...]:
        left, right = pair
        return -score(ids[left + right]), -len(left), -len(right), ids[left + right]

    return lambda pairs: sorted(pairs, key=rank)


def _numbered(ids: Mapping[str, int], merges: Iterable[str | Sequence[str]]) -> Array:
    """One number for each, from the ids of its two tokens. A merge that is a string has a space between them."""
    pairs = (merge.partition(" ")[::2] if isinstance(merge, str) else merge for merge in merges)
    return np.fromiter((ids.get(left, -1) << 32 | ids.get(right, -1) for left, right in pairs), INT64)
