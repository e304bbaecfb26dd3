"""The names of vertices, and their numbering from 0."""

from __future__ import annotations

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MOST_DIGITS = 18  # That always fit in an int64.


def canonical(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\u00a0", " ").replace("\u200b", "").strip())


def number(mentions: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct names in order, and the place of each mention among them.

    Names are text, so "007" and "7" are two vertices; only if all are plain integers do they come back as int64.
    Integers come first, by value, so that no result depends on the order of a file's lines.
    """
    if _are_plain_integers(mentions):
        return _distinct(mentions.cast(pa.int64()).to_numpy())
    encoded = mentions.dictionary_encode().combine_chunks()
    names = encoded.dictionary
    if not pc.all(pc.string_is_ascii(names)).as_py():
        names = pa.array(map(canonical, names.to_pylist()))
    if _is_partly_float(names):
        names = pc.replace_substring(names, ".0", "")
    merged = names.dictionary_encode()
    order = _order(merged.dictionary)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    places = ranks[merged.indices.to_numpy()]
    return merged.dictionary.take(order).to_numpy(zero_copy_only=False), places[encoded.indices.to_numpy()]


def are_words(names: np.ndarray) -> np.ndarray:
    """Which of the names are not whole numbers."""
    return ~pc.match_substring_regex(pa.array(names), r"^[-+]?\d+(\.0)?$").to_numpy(zero_copy_only=False)


def _are_plain_integers(mentions: pa.ChunkedArray) -> bool:
    for chunk in filter(len, mentions.chunks):
        lengths = pc.binary_length(chunk)
        is_padded = pc.and_(pc.starts_with(chunk, "0"), pc.greater(lengths, 1))
        are_digits = pc.all(pc.ascii_is_decimal(chunk)).as_py()
        if not are_digits or pc.max(lengths).as_py() > _MOST_DIGITS or pc.any(is_padded).as_py():
            return False
    return True


def _is_partly_float(names: pa.Array) -> bool:
    """A data frame turns a column of integers with a gap into floats, so that 7 is 7.0 at one end of its edges."""
    are_whole = pc.all(pc.match_substring_regex(names, r"^(0|[1-9]\d*)(\.0)?$")).as_py()
    return are_whole and pc.any(pc.ascii_is_decimal(names)).as_py()


def _order(names: pa.Array) -> np.ndarray:
    is_integer = pc.match_substring_regex(names, r"^-?\d{1,36}(\.0)?$")
    values = pc.if_else(is_integer, names, "0").cast(pa.decimal128(38, 1))
    keys = pa.table({"is_word": pc.invert(is_integer), "value": values, "name": names})
    return pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names]).to_numpy()


def _distinct(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique with its inverse, but with no sorting where the ids are small."""
    if ids.max() > 4 * len(ids):
        used, places = np.unique(ids, return_inverse=True)
        return used, places.astype(np.int32)
    is_used = np.zeros(ids.max() + 1, bool)
    is_used[ids] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[ids]
