"""From a file to lines of text, whatever its compression, encoding and line ends."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.csv

from niello.errors import ArgumentError, FormatError, MissingFileError
from niello.formats import limits

Source = str | os.PathLike[str] | IO[Any]
T = TypeVar("T")
U = TypeVar("U")

BLANKS = " "  # As a separator, any run of spaces and tabs.

_BLOCK_CHARACTERS = 1 << 19  # Small enough to stay in the cache, and to be cheap to read again line by line.
_MOST_THREADS = 8
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_ADVICE = "if it has another encoding, such as cp1252 or utf-16-le, name it with --encoding (in Python, encoding=)"


@dataclass(frozen=True)
class Text:
    """A stretch of whole lines of a file, which knows their numbers."""

    name: str
    content: str
    first_line: int = 1

    def lines(self) -> Iterator[tuple[int, str]]:
        for block in self.blocks():
            yield from enumerate(block.content.split("\n"), block.first_line)

    def blocks(self, quote: str | None = None) -> Iterator[Text]:
        """Consecutive stretches, none of which ends between a pair of `quote` marks."""
        start, line = 0, self.first_line
        while start < len(self.content):
            end = self._line_end(start + _BLOCK_CHARACTERS)
            has_quotes = quote and self.content.find(quote, start, end) >= 0  # Far quicker than counting none.
            marks = self.content.count(quote, start, end) if quote and has_quotes else 0
            while quote and marks % 2 and (next_mark := self.content.find(quote, end)) > 0:
                end = self._line_end(next_mark)
                marks += self.content.count(quote, next_mark, end)
            block = Text(self.name, self.content[start:end], line)
            yield block
            start, line = end + 1, line + block.content.count("\n") + 1

    def lines_with(self, piece: str, condition: str = "") -> Iterator[tuple[int, str]]:
        """The lines that hold `piece` where the pattern `condition` follows. The others cost next to nothing."""
        pattern, start, number = re.compile(re.escape(piece) + condition), 0, self.first_line
        end = self._line_end(self.content.rfind(piece) + 1)  # Comments are mostly at the top.
        while start < end and (found := pattern.search(self.content, start, end)):
            number += self.content.count("\n", start, found.start())
            start = self._line_end(found.end())
            yield number, self.content[self.content.rfind("\n", 0, found.start()) + 1 : start]

    def from_line(self, number: int) -> Text:
        start = 0
        for _ in range(number - self.first_line):
            start = self._line_end(start) + 1
        return Text(self.name, self.content[start:], number)

    def error(self, line: int, problem: str) -> FormatError:
        return FormatError(f"{self.name}, line {line}: {problem}")

    def _line_end(self, position: int) -> int:
        end = self.content.find("\n", position)
        return len(self.content) if end < 0 else end


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The file's content, decompressed if need be."""
    try:
        data = Path(path).read_bytes()
    except FileNotFoundError:
        raise MissingFileError(f"there is no file {os.fspath(path)}") from None
    except IsADirectoryError:
        raise FormatError(f"{os.fspath(path)} is a folder, not a file") from None
    return _decompress(os.fspath(path), data)


def read_text(source: Source, encoding: str | None = None) -> Text:
    if isinstance(source, str | os.PathLike):
        return decode(os.fspath(source), read_bytes(source), encoding)
    name, data = str(getattr(source, "name", "the input")), source.read()
    return _tidied(name, data) if isinstance(data, str) else decode(name, _decompress(name, data), encoding)


def decode(name: str, data: bytes, encoding: str | None = None) -> Text:
    """In the encoding that a byte-order mark names, or else in the user's, or else in UTF-8. Nothing is guessed."""
    encoding = next((marked for mark, marked in _MARKS.items() if data.startswith(mark)), encoding or "utf-8")
    try:
        return _tidied(name, data.decode(encoding))
    except LookupError:
        raise ArgumentError(f"there is no text encoding {encoding!r}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise FormatError(f"{name} is not a text file in {encoding.upper()}, at line {line}; {_ADVICE}") from None


def _tidied(name: str, content: str) -> Text:
    if "\0" in content:
        line = content.count("\n", 0, content.index("\0")) + 1
        raise FormatError(f"{name} is not a text file, or is damaged: line {line} holds a zero byte; {_ADVICE}")
    if "\r" in content:
        content = content.replace("\r\n", "\n").replace("\r", "\n")
    # Joining files leaves byte-order marks in the middle, and DOS ends a file with Ctrl-Z.
    return Text(name, content.replace("\ufeff", "").removesuffix("\x1a"))


def parse_table(
    block: Text, types: Sequence[type], separator: str = BLANKS, decimal: str = "."
) -> list[pa.Array] | None:
    """The columns of a block in which every line that is not empty is a row of these types, or else None.

    This is the quick way through a block. Whatever it turns down is read line by line, which can say what is wrong.
    """
    content, quotes = block.content, block.content.count('"') if '"' in block.content else 0
    if quotes % 2 or (quotes and separator == BLANKS) or not separator.isascii():
        return None
    data = _with_single_blanks(content) if separator == BLANKS else content.encode()
    columns = {str(place): pa.from_numpy_dtype(kind) for place, kind in enumerate(types)}
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=list(columns), use_threads=False, block_size=8 * _BLOCK_CHARACTERS),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=columns, null_values=[], decimal_point=decimal),
        )
    except pa.ArrowInvalid:
        return None
    # A stray quotation mark joins lines.
    if not table.num_rows or (quotes and table.num_rows != content.strip().count("\n") + 1):
        return None
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def _with_single_blanks(content: str) -> bytes:
    data = content.strip().encode().replace(b"\t", b" ")
    is_blank = np.frombuffer(data, np.uint8) <= ord(" ")
    if not (is_blank[1:] & is_blank[:-1]).any():  # Far quicker than the searches below.
        return data
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b" \n", b"\n").replace(b"\n ", b"\n")


def in_parallel(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """The results in order, or the first item's error. Arrow and NumPy let go of the GIL."""
    items = iter(items)
    first = list(itertools.islice(items, 3))
    if len(first) < 3:
        return list(map(work, first))
    pool = ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS))
    try:
        return list(pool.map(work, itertools.chain(first, items)))
    finally:
        pool.shutdown(cancel_futures=True)


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _decompress(name: str, data: bytes) -> bytes:
    for magic, decompressing in _DECOMPRESSORS.items():
        if re.match(magic, data):
            limit, unpacked = limits.most_unpacked_bytes(len(data)), io.BytesIO()
            try:
                with decompressing(io.BytesIO(data)) as file:
                    while unpacked.tell() <= limit and (piece := file.read(1 << 22)):
                        unpacked.write(piece)
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
                raise FormatError(f"{name} is compressed, and is damaged or cut short: {error}") from None
            if unpacked.tell() > limit:
                raise FormatError(f"{name} unpacks to more than the limit of {limit} bytes; if it is sound, unpack it")
            return unpacked.getvalue()
    return data
