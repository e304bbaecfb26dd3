"""The names of vertices, and their numbering from 0."""

from __future__ import annotations

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from niello.formats.text import in_parallel

_MOST_DIGITS = 18  # That always fit in an int64.
_BATCH = 1 << 18  # Mentions.


def canonical(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\u00a0", " ").replace("\u200b", "").strip())


def number(mentions: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct names in order, and the place of each mention among them.

    Names are text, so "007" and "7" are two vertices; only if all are plain integers do they come back as int64.
    Integers come first, by value, so that no result depends on the order of a file's lines.
    """
    chunks = list(filter(len, mentions.chunks))
    if _plain_integers(chunks[0]) is not None:
        integers = [ids for ids in in_parallel(_plain_integers, chunks) if ids is not None]
        if len(integers) == len(chunks):
            return number_integers(np.concatenate(integers))
    written, codes = _encode(mentions)
    names = written
    if not pc.all(pc.string_is_ascii(names)).as_py():
        names = pa.array(map(canonical, names.to_pylist()))
    if _are_whole_floats(names):
        names = pc.replace_substring(names, ".0", "")
    merged = None if names is written else names.dictionary_encode()
    distinct = names if merged is None else merged.dictionary
    order = _order(distinct)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    places = ranks if merged is None else ranks[merged.indices.to_numpy()]
    return distinct.take(order).to_numpy(zero_copy_only=False), places.take(codes)


def number_all(mentions: list[str]) -> tuple[np.ndarray, np.ndarray]:
    return number(pa.chunked_array([mentions], pa.string()))


def are_words(names: np.ndarray) -> np.ndarray:
    """Which of the names are not whole numbers."""
    return ~pc.match_substring_regex(pa.array(names), r"^[-+]?\d+(\.0)?$").to_numpy(zero_copy_only=False)


def are_reformatted(names: np.ndarray) -> np.ndarray:
    """Which of the names are numbers as a spreadsheet may show an id: with an exponent, or with thousands marks."""
    pattern = r"^-?(\d(\.\d+)?[eE]\+\d+|\d+\.\d+[eE]\d+|[1-9]\d{0,2}([ ,.'\x{2019}\x{202f}]\d{3})+)$"
    return np.asarray(pc.match_substring_regex(pa.array(names), pattern))


def look_alikes(names: np.ndarray) -> list[str]:
    """Two names that differ only in case, in the width of their letters or in a final period, if there are such."""
    written = pa.array(names)
    is_ascii = pc.all(pc.string_is_ascii(written)).as_py()
    folded = pc.ascii_lower(written) if is_ascii else pc.utf8_lower(pc.utf8_normalize(written, "NFKC"))
    folded = pc.ascii_rtrim(folded, ".")
    if folded.equals(written):
        return []
    codes = folded.dictionary_encode().indices.to_numpy()
    alike: list[str] = names[codes == np.bincount(codes).argmax()][:2].tolist()
    return alike if len(alike) == 2 else []


def bytes_of(names: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """All the names' bytes, and the offsets at which each starts and the last ends."""
    _, offsets, data = names.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(names) + 1, 4 * names.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def _plain_integers(names: pa.Array) -> np.ndarray | None:
    data, offsets = bytes_of(names)
    lengths = np.diff(offsets)
    if lengths.min() < 1 or lengths.max() > _MOST_DIGITS or data.min() < ord("0") or data.max() > ord("9"):
        return None
    is_padded = (data.take(offsets[:-1]) == ord("0")) & (lengths > 1)
    return None if is_padded.any() else np.asarray(names.cast(pa.int64()))


def _encode(mentions: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct names, and each mention's position among them.

    A hash table of a million names misses the cache at every step. So mentions are first dealt into piles by the sum
    of their bytes, and each pile gets a small table.
    """

    def deal(start: int) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        batch = pa.concat_arrays(mentions.slice(start, _BATCH).chunks)
        data, offsets = bytes_of(batch)
        piles = np.add.reduceat(np.append(data, np.uint8(0)), offsets[:-1], dtype=np.uint8)
        order = np.argsort(piles, kind="stable").astype(np.int32)
        return batch.take(order), order, np.append(0, np.cumsum(np.bincount(piles, minlength=256)))

    def encode(pile: int) -> pa.Array:
        parts = [batch[bounds[pile] : bounds[pile + 1]] for batch, _, bounds in batches]
        return pa.chunked_array(parts).dictionary_encode().combine_chunks()

    if len(mentions) <= _BATCH:
        whole = mentions.dictionary_encode().combine_chunks()
        return whole.dictionary, whole.indices.to_numpy()
    batches = in_parallel(deal, range(0, len(mentions), _BATCH))
    piles = [pile for pile in range(256) if any(bounds[pile] < bounds[pile + 1] for *_, bounds in batches)]
    encoded, codes, first = in_parallel(encode, piles), np.empty(len(mentions), np.int32), 0
    for pile, table in zip(piles, encoded):
        indices, done = table.indices.to_numpy() + np.int32(first), 0
        for number, (_, order, bounds) in enumerate(batches):
            places = order[bounds[pile] : bounds[pile + 1]]
            codes[number * _BATCH :][places] = indices[done : done + len(places)]
            done += len(places)
        first += len(table.dictionary)
    return pa.concat_arrays([table.dictionary for table in encoded]), codes


def _are_whole_floats(names: pa.Array) -> bool:
    """A data frame turns a column of integers with a gap into floats, so that 7 is 7.0 at one end or both."""
    return bool(pc.all(pc.match_substring_regex(names, r"^(0|-?[1-9]\d*)(\.0)?$")).as_py())


def _order(names: pa.Array) -> np.ndarray:
    is_integer = pc.match_substring_regex(names, r"^-?\d{1,36}(\.0)?$")
    if not pc.any(is_integer).as_py():
        return pc.sort_indices(names).to_numpy()
    values = pc.if_else(is_integer, names, "0").cast(pa.decimal128(38, 1))
    keys = pa.table({"is_word": pc.invert(is_integer), "value": values, "name": names})
    return pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names]).to_numpy()


def number_integers(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique with its inverse, but with no sorting where the ids are small. None is negative."""
    if ids.max() > 4 * len(ids):
        used, places = np.unique(ids, return_inverse=True)
        return used, places.astype(np.int32)
    is_used = np.zeros(ids.max() + 1, bool)
    is_used[ids] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[ids]
