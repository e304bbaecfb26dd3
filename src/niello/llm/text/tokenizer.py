"""A model's own tokenizer, with the tokens that end a reply and its chat template."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tokenizers
from tokenizers import AddedToken, normalizers

from niello import locks
from niello.errors import ArgumentError, FormatError
from niello.llm.text import schemes
from niello.llm.text.merges import Merges
from niello.llm.text.template import ChatTemplate

# A noncharacter. Inside a special token's spelling it prevents the match, and then the normalizer takes it out.
_BREAK = "\ufdd0"
_PROBED_CHARACTERS = 1 << 15
_MOST_TOKENS_FROM_A_CUT = 64


def pipeline_of(scheme: schemes.Scheme, added: Mapping[int, AddedToken]) -> tokenizers.Tokenizer:
    """Its model, which `Merges` will replace, only gives the added tokens their ids."""
    pipeline = tokenizers.Tokenizer(tokenizers.models.BPE({x.content: number for number, x in added.items()}, []))
    pipeline.normalizer, pipeline.pre_tokenizer, pipeline.decoder = scheme[:3]
    return pipeline


def _matched_as_written(token: AddedToken) -> AddedToken:
    """Or else it would be found after the break is gone."""
    kept = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip")}
    return AddedToken(token.content, normalized=False, special=True, **kept)


class Tokenizer:
    """Without `merges`, the pipeline's own model encodes."""

    def __init__(
        self,
        pipeline: tokenizers.Tokenizer,
        merges: Merges | None,
        spellings: Mapping[int, str],
        added: Mapping[int, AddedToken],
        ends: Collection[int],
        template: ChatTemplate,
    ) -> None:
        self._pipeline, self._merges, self._spellings = pipeline, merges, spellings
        self.ends, self.template = frozenset(ends), template
        self._special = {number: token.content for number, token in added.items() if token.special}
        self._is_byte_level = schemes.is_byte_level(pipeline.decoder)
        self._byte_tokens = schemes.BYTE_TOKENS if schemes.has_byte_tokens(pipeline.decoder) else {}
        self._lock = locks.new(is_awaited=False)
        steps = filter(lambda step: step is not None, [normalizers.Replace(_BREAK, ""), pipeline.normalizer])
        pipeline.normalizer = normalizers.Sequence(list(steps))
        pipeline.add_tokens([_matched_as_written(x) if x.special else x for _, x in sorted(added.items())])

    def encode(self, text: str, most: int) -> list[int]:
        """With the tokens that the model puts around a text. One that is far beyond `most` is refused early."""
        self._refuse_far_beyond(text, most)
        return self._encode(text, is_framed=True)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any], most: int) -> list[int]:
        """Only the template writes special tokens. Where its inputs spell one, that is text like any other."""
        text = self.template.render(messages, variables, self._as_plain_text)
        self._refuse_far_beyond(text, most)
        return self._encode(text, is_framed=False)

    def is_special(self, token: int) -> bool:
        return token in self._special

    def special_among(self, texts: Collection[str]) -> set[int]:
        return {number for number, spelling in self._special.items() if spelling in texts}

    def bytes_of(self, token: int, is_first: bool) -> bytes:
        """It may be a part of a character. The first of a text may lose the space that encoding put there."""
        if token in self._special or (spelling := self._spellings.get(token)) is None:
            return b""
        if self._is_byte_level and set(spelling) <= schemes.BYTE_LETTERS.keys():
            return bytes(map(schemes.BYTE_LETTERS.__getitem__, spelling))
        if spelling in self._byte_tokens:
            return self._byte_tokens[spelling]
        decode = self._pipeline.decoder.decode if self._pipeline.decoder else " ".join
        return (decode([spelling]) if is_first else decode(["a", spelling]).removeprefix("a")).encode()

    def _as_plain_text(self, text: str) -> str:
        for spelling in self._special.values():
            while len(spelling) > 1 and spelling in text:
                text = text.replace(spelling, spelling[0] + _BREAK + spelling[1:])
        return text

    def _refuse_far_beyond(self, text: str, most: int) -> None:
        """Encoding takes hundreds of bytes for each character, so a long text is first counted in parts."""
        count = 0
        for end in range(_PROBED_CHARACTERS, len(text), _PROBED_CHARACTERS):
            count += len(self._encode(text[end - _PROBED_CHARACTERS : end], False)) - _MOST_TOKENS_FROM_A_CUT
            if count > most:
                raise ArgumentError(f"{len(text):,} characters are beyond this model's context of {most:,} tokens")

    def _encode(self, text: str, is_framed: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ArgumentError(f"the text is not Unicode: it has the lone surrogate {text[error.start]!r}") from None
        with self._lock:
            try:
                if self._merges:
                    self._pipeline.model = self._merges.letters
                    self._pipeline.model = self._merges.model_for(self._pipeline.encode(text, add_special_tokens=False))
                return list(self._pipeline.encode(text, add_special_tokens=is_framed).ids)
            except Exception as error:  # The library has no class of its own.
                raise FormatError(f"this model's tokenizer cannot encode the text: {error}") from None
