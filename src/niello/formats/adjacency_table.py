"""A square table with a cell for each pair of vertices, and perhaps their names above it and on its left."""

from __future__ import annotations

import itertools
import math
import re

import numpy as np
import scipy.sparse

from niello.errors import FormatError
from niello.formats import headings, vertices, weights
from niello.formats.dialect import Dialect
from niello.formats.options import Options
from niello.formats.rows import SAMPLE_LINES, Row, column, counts_up, usual_width
from niello.formats.text import Text

_MOST_USUAL_COLUMNS = 4  # Of an edge list that is all numbers.
_ZERO, _ONE = re.compile(r"(0([.,]0*)?(e\+0+)?)?"), re.compile(r"1([.,]0*)?(e\+0+)?")


def is_meant(text: Text, sample: list[Row], options: Options) -> bool:
    """It is if the user says so, or if the names above are those on the left. Less is ambiguous."""
    if options.matrix or options.columns or len(rows := _without_titles(sample)) < 2:
        return options.matrix
    top, width, is_cut = rows[0][1], usual_width(rows), len(sample) == SAMPLE_LINES
    if headings.name_the_ends(top) or headings.find(top, ["weight"]):
        return False
    has_corner = len(top) == width - 1 or (len(top) == width and not weights.is_number(top[0]))
    above, left = top[1 - width :], column(rows[1:], 0)
    if width > 2 and has_corner and (above[: len(left)] == left if is_cut else sorted(above) == sorted(left)):
        is_table = _are_numbers([fields[1:] for _, fields in rows[1:]])
        # A data frame numbers its rows and columns so, whatever it holds.
        if is_table and counts_up(above) and above[0] == "0" and width - 1 <= _MOST_USUAL_COLUMNS:
            raise _undecided(text)
        return is_table
    has_names_above = not all(map(weights.is_number, top)) or (width > 2 and counts_up(top))
    for body in ([fields for _, fields in rows], *([[fields for _, fields in rows[1:]]] * has_names_above)):
        has_names_left = width > _MOST_USUAL_COLUMNS or not weights.is_number(body[-1][0])
        if _is_suspect(body, is_cut) or (has_names_left and _is_suspect([fields[1:] for fields in body], is_cut)):
            raise _undecided(text)
    return False


def _undecided(text: Text) -> FormatError:
    return FormatError(
        f"{text.name} looks like an adjacency matrix; if it is one, pass --matrix, "
        "and if it lists edges, choose with --columns SOURCE,TARGET[,WEIGHT], as in --columns 1,2"
    )


def parse(text: Text, dialect: Dialect, options: Options) -> tuple[np.ndarray, scipy.sparse.coo_array, int]:
    """The names, the edges and the first row's vertex. A cell that is empty, zero or infinite is no edge."""
    if not (rows := _without_titles(list(dialect.rows(text)))):
        raise FormatError(f"{text.name} holds no table")
    top, width = rows[0][1], len(rows[-1][1])
    has_both = len(rows) == width and (len(top) < width or not (weights.is_number(top[0]) or _has_gaps(rows)))
    has_above, has_left = has_both or len(rows) == width + 1, has_both or len(rows) == width - 1
    body, size = rows[has_above:], width - has_left
    if not size or len(body) != size or (has_above and len(top) < size):
        raise FormatError(f"{text.name} has {len(rows)} rows of {width} cells, but an adjacency matrix must be square")
    left = column(body, 0) if has_left else top[-size:] if has_above else [str(k) for k in range(size)]
    above = top[-size:] if has_above else left
    if not all(left + above):
        raise FormatError(f"{text.name}: a row or a column of the adjacency matrix has no name")

    cells = [(number, cell) for number, fields in body[:SAMPLE_LINES] for cell in dict.fromkeys(fields[has_left:])]
    decimal = options.decimal or weights.decimal_mark(text, cells, dialect.separator)
    entries = np.array([_entries(text, row, width, has_left, decimal) for row in body])
    names, places = vertices.number_all(left + above)
    sources, targets = np.nonzero(entries)
    ends = places[sources], places[size + targets]
    return names, scipy.sparse.coo_array((entries[sources, targets], ends), (len(names), len(names))), int(places[0])


def _entries(text: Text, row: Row, width: int, has_name: bool, decimal: str | None) -> np.ndarray:
    number, fields = row
    if len(fields) != width:
        raise text.error(number, f"expected {width} cells, but found {len(fields)}")
    try:
        parsed = {cell: weights.parse(cell, decimal) for cell in dict.fromkeys(fields[has_name:])}
    except ValueError as error:
        raise text.error(number, str(error)) from None
    return np.nan_to_num([parsed[cell] for cell in fields[has_name:]], posinf=0, neginf=-math.inf)


def _has_gaps(rows: list[Row]) -> bool:
    """Whether empty cells stand for zeros in the first column too, so that the corner's is one of them."""
    return not rows[0][1][0] and not (all(column(rows[1:], 0)) and all(rows[0][1][1:]))


def _without_titles(rows: list[Row]) -> list[Row]:
    width = usual_width(rows) if rows else 0

    def is_title(row: Row) -> bool:
        fields = row[1]
        return len(fields) < width - 1 or (width > 2 and not any(fields[1:]) and not weights.is_number(fields[0]))

    return list(itertools.dropwhile(is_title, rows))


def _are_numbers(cells: list[list[str]]) -> bool:
    return all(weights.is_number(cell) or weights.is_missing(cell) for cell in set(itertools.chain(*cells)))


def _is_suspect(cells: list[list[str]], is_cut: bool) -> bool:
    size = len(cells[0])
    if size < 2 or any(len(row) != size for row in cells) or cells == [["0", "1"], ["1", "0"]]:  # The same either way.
        return False
    distinct = set(itertools.chain(*cells))
    zeros = {cell for cell in distinct if _ZERO.fullmatch(cell)}
    is_binary = all(map(_ONE.fullmatch, distinct - zeros))
    if len(cells) != size and not (is_cut and size > len(cells)):
        return is_binary and min(size, len(cells)) > 2
    has_no_loops = all(row[place] in zeros for place, row in enumerate(cells))
    is_symmetric = bool(zeros) and cells == list(map(list, zip(*cells)))
    is_likely = size > _MOST_USUAL_COLUMNS or (size > 2 and (has_no_loops or is_symmetric))
    return is_binary or (is_likely and _are_numbers(cells))
