"""How each family cuts text into words before its merges, and spells bytes in its tokens."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from tokenizers import Regex, decoders, normalizers, pre_tokenizers

SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
BYTE_TOKENS = {f"<0x{byte:02X}>": bytes([byte]) for byte in range(256)}

# In a byte-level vocabulary the bytes that print are their Latin-1 selves, and the others follow those in order.
_PRINTING = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
BYTE_LETTERS = {chr(byte): byte for byte in _PRINTING}
BYTE_LETTERS |= {chr(code): byte for code, byte in enumerate(sorted({*range(256)} - {*_PRINTING}), 256)}

_CONTRACTION, _LEAD, _BLANKS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER, _SIGNS = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r" ?[^\s\p{L}\p{N}]+"
LLAMA3_WORDS = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_BLANKS}"
TEKKEN_WORDS = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SIGNS}[\r\n/]*|{_BLANKS}"
_QWEN_WORDS = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|{_BLANKS}"


class Scheme(NamedTuple):
    """Parts of a `tokenizers.Tokenizer`, and the options of its `BPE`."""

    normalizer: Any
    pre_tokenizer: Any
    decoder: Any
    options: dict[str, Any]


def gpt2(adds_space: bool = False) -> Scheme:
    return Scheme(None, pre_tokenizers.ByteLevel(add_prefix_space=adds_space), decoders.ByteLevel(), {})


def byte_level(words: str, **options: Any) -> Scheme:
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    steps = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(words), "isolated"), as_bytes])
    return Scheme(None, steps, decoders.ByteLevel(), options)


def qwen() -> Scheme:
    return byte_level(_QWEN_WORDS)._replace(normalizer=normalizers.NFC())


def sentencepiece(adds_space: Literal["first", "always", "never"]) -> Scheme:
    """The space goes before the `first` stretch of text only, or also after each added token."""
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(adds_space != "never"))])
    return Scheme(None, pre_tokenizers.Metaspace(SPACE, adds_space, split=False), decoder, {"byte_fallback": True})


def is_byte_level(decoder: Any) -> bool:
    return bool(decoder and decoder.decode(["Ã©"]) == "é")


def has_byte_tokens(decoder: Any) -> bool:
    return bool(decoder and decoder.decode(["<0x41>"]) == "A")
