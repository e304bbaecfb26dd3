"""A vocabulary of byte-pair encoding, cut down to what one text can use.

`tokenizers` takes seconds and hundreds of megabytes to build a model with all of Gemma's or Llama 3's merges. But a
merge can apply only where its result is a part of a word, and a text has few of those.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from tokenizers import Encoding
from tokenizers.models import BPE

from niello.llm.text.schemes import BYTE_TOKENS

_SHORT = 16  # Parts of words up to this length are looked up. The few longer tokens are searched for.

Rank = Callable[[str, str], Any]  # What sorts the merge of two tokens among the others, or None if they never merge.


class Merges:
    """The `options` are those of `BPE`. Nothing merges into a token that is `reserved`."""

    def __init__(self, ids: Mapping[str, int], rank: Rank, reserved: Collection[str], **options: Any) -> None:
        self._ids, self._rank, self._reserved, self._options = ids, rank, frozenset(reserved), options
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
        ranks = {pair: self._rank(*pair) for pair in splits if parts.issuperset(pair)}
        return self._model(parts, sorted((pair for pair in ranks if ranks[pair] is not None), key=ranks.__getitem__))

    def _model(self, tokens: Iterable[str], merges: list[tuple[str, str]]) -> BPE:
        tokens = itertools.chain(tokens, [self._options.get("unk_token", "")])
        return BPE({token: self._ids[token] for token in tokens if token in self._ids}, merges, **self._options)


def as_listed(merges: Iterable[str]) -> Rank:
    """Each is two tokens with a space between them."""
    places = dict(zip(merges, itertools.count()))
    return lambda left, right: places.get(f"{left} {right}")


def by_score(ids: Mapping[str, int], score: Callable[[int], float]) -> Rank:
    """SentencePiece makes the token with the best score first, from any two. Ties go as in `transformers`."""
    return lambda left, right: (-score(ids[left + right]), -len(left), -len(right), ids[left + right])
