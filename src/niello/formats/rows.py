"""Lines that have been split into fields, and what a few hundred of them show."""

from __future__ import annotations

import re
from collections import Counter

from niello.formats import weights

SAMPLE_LINES = 500
_INTEGER = re.compile(r"[-+]?[0-9]+")

Row = tuple[int, list[str]]  # A line's number and its fields.


def is_integer(field: str) -> bool:
    return _INTEGER.fullmatch(field) is not None


def is_numbered(fields: list[str]) -> bool:
    return len(fields) >= 2 and is_integer(fields[0]) and is_integer(fields[1])


def are_numbered(rows: list[Row]) -> bool:
    """Whether most lines, titles and header aside, begin with two integers."""
    numbered = [is_numbered(fields) for _, fields in rows]
    start = numbered.index(True) if True in numbered[:10] else 0
    return 2 * sum(numbered) > len(numbered) - start


def usual_width(rows: list[Row]) -> int:
    """The most common number of fields, leaving out lines that were not split, unless most were not."""
    widths = [len(fields) for _, fields in rows]
    if widths[-1] == 1 and widths.count(1) > len(rows) / 2:
        return 1
    numbered = [len(fields) for _, fields in rows if is_numbered(fields)] if are_numbered(rows) else []
    # Of two that are as common, the first wins among numbers, and the last among words, where the first may be a title.
    counts = Counter(numbered or [width for width in reversed(widths) if width > 1])
    return counts.most_common(1)[0][0]


def column(rows: list[Row], place: int) -> list[str]:
    return [fields[place] for _, fields in rows if place < len(fields)]


def values(rows: list[Row], place: int) -> set[str]:
    return {field for field in column(rows, place) if not weights.is_missing(field)}


def is_numeric(rows: list[Row], place: int) -> bool:
    present = [field for field in column(rows, place) if not weights.is_missing(field)]
    return 2 * sum(map(weights.is_number, present)) > len(present)


def counts_up(fields: list[str]) -> bool:
    """Whether these are 0, 1, 2 and so on, or the same from 1."""
    return len(fields) > 1 and any(fields == [str(start + k) for k in range(len(fields))] for start in (0, 1))
