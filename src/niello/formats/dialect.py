"""How the lines of a table are split into fields, and which of them are comments."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from niello.errors import ArgumentError, FormatError
from niello.formats import headings, weights
from niello.formats.options import Options
from niello.formats.rows import SAMPLE_LINES, Row, are_numbered, is_integer, is_numeric, usual_width
from niello.formats.text import BLANKS, Text, excerpt

_SEPARATORS = ("\t", ";", "|", ",", BLANKS, ":")  # Where two fit alike, the first is less likely to be in a name.
_COMMENT_MARKS = ("#", "%", "//", "```")


@dataclass(frozen=True)
class Dialect:
    separator: str
    comments: tuple[str, ...] = ()

    def rows(self, text: Text) -> Iterator[Row]:
        """The stripped fields of each line that is not blank or a comment."""
        lines = text.lines()
        for number, line in lines:
            if not line.strip() or f"{line.lstrip()} ".startswith(self.comments):
                continue
            if '"' not in line:
                fields = line.split() if self.separator == BLANKS else line.split(self.separator)
            else:
                try:
                    fields = self._split_quoted(line, (following for _, following in lines))
                except csv.Error:
                    raise text.error(number, f"a quotation mark is not closed in {excerpt(line)}") from None
            fields = [field.strip() for field in fields]
            if any(fields):
                yield number, self._without_comment(fields)

    def sample(self, text: Text) -> list[Row]:
        rows: list[Row] = []
        try:
            rows.extend(itertools.islice(self.rows(text), SAMPLE_LINES))
        except FormatError:
            return rows  # Either the separator is wrong, or the fault is met again when the edges are read.
        return rows

    def split(self, line: str) -> list[str]:
        """The fields of one line, even if it is a comment."""
        return next((fields for _, fields in Dialect(self.separator).sample(Text("", line))), [])

    def may_have_comments(self, text: Text) -> bool:
        gap = r"(?:^|[ \t])" if self.separator == BLANKS else r"^[ \t]*"
        marks = (mark for mark in self.comments if mark[0] in text.content)
        return any(re.search(gap + re.escape(mark), text.content, re.MULTILINE) for mark in marks)

    def _split_quoted(self, line: str, following: Iterator[str]) -> list[str]:
        if self.separator == BLANKS:
            line = line.strip().replace("\t", " ")
        line = re.sub(f'" +(?={re.escape(self.separator)}|$)', '"', line) if self.separator != BLANKS else line
        lines = (part + "\n" for part in itertools.chain([line], following))
        return next(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))

    def _without_comment(self, fields: list[str]) -> list[str]:
        if self.separator != BLANKS:
            return fields
        return fields[:1] + list(itertools.takewhile(lambda x: not f"{x} ".startswith(self.comments), fields[1:]))


def find_dialect(text: Text, options: Options) -> tuple[Dialect, list[Row]]:
    """With the first rows that it gives."""
    separator = {"tab": "\t", "\\t": "\t", "space": BLANKS}.get(options.separator or "", options.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\n\r'):
        raise ArgumentError(f"the separator must be one character, 'tab' or 'space', not {separator!r}")
    marks = _COMMENT_MARKS if options.comments is None else tuple(x for x in options.comments.split() if x != "none")
    dialects = [Dialect(candidate, marks) for candidate in ([separator] if separator else _SEPARATORS)]
    dialect, rows = _fittest(text, dialects)
    if options.comments is None:
        dialect, rows = _fittest(text, [_sparing_names(text, x, rows) for x in ([dialect] if rows else dialects)])
    if not rows:
        list(dialect.rows(text))  # It raises if the sample was cut short by a fault.
    return dialect, rows


def _fittest(text: Text, dialects: list[Dialect]) -> tuple[Dialect, list[Row]]:
    return max(((dialect, dialect.sample(text)) for dialect in dialects), key=lambda sample: _fitness(sample[1]))


def _fitness(rows: list[Row]) -> tuple[bool, bool, float]:
    if not rows or (width := usual_width(rows)) < 2:
        return False, False, 0
    return True, are_numbered(rows), sum(len(fields) == width for _, fields in rows) / len(rows)


def _sparing_names(text: Text, dialect: Dialect, rows: list[Row]) -> Dialect:
    """Where names begin with a comment's mark, as hashtags do, a comment needs a space after it."""

    def begins_names(mark: str) -> bool:
        if mark[0] not in text.content:
            return False
        begins_targets = not are_numbered(rows) and _begins_later_fields(text, dialect, mark)
        return begins_targets or (bool(rows) and _begins_sources(text, dialect, mark, rows))

    return replace(dialect, comments=tuple(f"{mark} " if begins_names(mark) else mark for mark in dialect.comments))


def _begins_later_fields(text: Text, dialect: Dialect, mark: str) -> bool:
    gap = "[ \t]+" if dialect.separator == BLANKS else f'{re.escape(dialect.separator)} *"?'
    return re.search(rf"^(?![#%] ).*?\S{gap}{mark}(?!N/A)\w", text.content, re.MULTILINE) is not None


def _begins_sources(text: Text, dialect: Dialect, mark: str, rows: list[Row]) -> bool:
    """Whether the lines that begin with the mark, and have the fields of an edge, are edges."""
    if not (marked := list(itertools.islice(_marked_edges(text, dialect, mark, rows), SAMPLE_LINES))):
        return False
    known = {name for _, fields in rows for name in fields[:2]}

    def is_edge(number: int, fields: list[str]) -> bool:
        # Prose has blanks in it, and stands above a table more often than inside it.
        is_in_table = dialect.separator != BLANKS and number > rows[0][0]
        return " " not in fields[0] and (fields[1] in known or (is_in_table and " " not in fields[1]))

    switched_off = [row for row in marked if row[1][0].removeprefix(mark) in known]
    if not switched_off and any(is_edge(*row) for row in marked):
        return True
    number, fields = (switched_off or marked)[0]
    raise text.error(
        number,
        f"{excerpt(dialect.separator.join(fields))} may be a comment or an edge from {excerpt(fields[0])}; "
        f"pass --comments '{mark}' or --comments none",
    )


def _marked_edges(text: Text, dialect: Dialect, mark: str, rows: list[Row]) -> Iterator[Row]:
    width, numbered = usual_width(rows), are_numbered(rows)
    if width < 2 or (numbered and dialect.separator == BLANKS):
        return
    numeric = [place for place in range(1, width) if is_numeric(rows, place)]
    for number, line in text.lines_with(mark, rf"(?<!\S{mark})(?<!\S[ \t]{mark})(?!{mark[0]}* )"):
        fields = dialect.split(line)
        if len(fields) != width or not fields[0].startswith(mark) or not fields[1] or headings.name_the_ends(fields):
            continue
        if numbered and (number < rows[0][0] or is_integer(fields[0].removeprefix(mark).strip() or "0")):
            continue
        if all(weights.is_number(fields[place]) or weights.is_missing(fields[place]) for place in numeric):
            yield number, fields
