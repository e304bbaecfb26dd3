"""Working out how an edge list is laid out from its first lines: separator, titles, header and columns."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from niello.errors import ArgumentError, FormatError
from niello.formats import weights
from niello.formats.text import BLANKS, Text, excerpt

_SAMPLE_LINES = 500
_SEPARATORS = ("\t", ";", "|", ",", BLANKS, ":")  # Where two fit alike, the first is less likely to be in a name.
_COMMENT_MARKS = ("#", "%", "//", "```")
_ARROWS = ("->", "--", "\u2192")
_SOURCE_WORDS = {"source", "src", "from", "start", "origin", "orig", "sender", "parent", "follower", "citing"}
_TARGET_WORDS = {"target", "tgt", "dst", "dest", "destination", "to", "end", "receiver", "recipient", "child"}
_TARGET_WORDS |= {"followee", "followed", "cited"}
_FILLER_WORDS = {"node", "vertex", "id", "name", "label", "index", "n", "v", "edge"}
_FILLER_WORDS |= {"m", "km", "mi", "miles", "s", "ms", "min", "usd", "eur"}
_WEIGHT_WORDS = ("weight", "weights", "wt", "w", "cost", "distance", "dist", "length", "value")
_NOT_WEIGHT_WORDS = {"", "id", "key", "index", "time", "timestamp", "date", "year", "type", "label", "unnamed"}

Row = tuple[int, list[str]]  # A line's number and its fields.


@dataclass(frozen=True)
class Options:
    """What the user says about an edge list. Whatever is left out is worked out."""

    separator: str | None = None
    header: bool | None = None
    columns: Sequence[str] = ()  # Source, target and perhaps weight, by name or counting from 1.
    decimal: str | None = None
    names: bool = False  # Whether a stray word among numbered vertices is a vertex, and not a fault.


@dataclass(frozen=True)
class Dialect:
    separator: str
    comments: tuple[str, ...]

    def rows(self, text: Text) -> Iterator[Row]:
        """The stripped fields of each line that is not blank or a comment."""
        lines = text.lines()
        for number, line in lines:
            if not line.strip() or line.lstrip().startswith(self.comments):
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

    def may_have_comments(self, text: Text) -> bool:
        gap = r"(?:^|[ \t])" if self.separator == BLANKS else r"^[ \t]*"
        marks = (mark for mark in self.comments if mark[0] in text.content)
        return any(re.search(gap + mark, text.content, re.MULTILINE) for mark in marks)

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


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    first_line: int  # Of the edges.
    width: int
    source: int
    target: int
    weight: int | None
    decimal: str | None
    header: list[str] | None


def find_layout(text: Text, options: Options, weighted: bool) -> Layout | None:
    """None if the file holds nothing but comments."""
    if options.decimal not in (None, ".", ","):
        raise ArgumentError(f"the decimal mark must be '.' or ',', not {options.decimal!r}")
    dialect, rows = _find_dialect(text, options.separator)
    if not rows:
        return None
    header, rows = _split_preamble(rows, options)
    if not rows:
        return None
    width = max(_usual_width(rows) if header is None else _width_under(header, rows, dialect), 2)
    source, target, weight = _find_columns(text, header, rows, width, options.columns)
    samples = [] if weight is None else _column(rows, weight)
    if (
        weighted
        and weight is not None
        and not options.decimal
        and weights.may_group_by_points(samples, dialect.separator)
    ):
        number, field = next((number, x) for number, fields in rows for x in fields[weight : weight + 1] if "." in x)
        raise text.error(
            number, f"the point in {field!r} may mark decimals or thousands; pass --decimal . or --decimal ,"
        )
    decimal = options.decimal or weights.decimal_point(samples)
    return Layout(dialect, rows[0][0], width, source, target, weight, decimal, header)


def is_integer(field: str) -> bool:
    return re.fullmatch(r"[-+]?[0-9]+", field) is not None


def _find_dialect(text: Text, separator: str | None) -> tuple[Dialect, list[Row]]:
    separator = {"tab": "\t", "\\t": "\t", "space": BLANKS}.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\n\r'):
        raise ArgumentError(f"the separator must be one character, 'tab' or 'space', not {separator!r}")
    dialects = [Dialect(candidate, _COMMENT_MARKS) for candidate in ([separator] if separator else _SEPARATORS)]
    dialect, rows = _fittest(text, dialects)
    if not _are_numbered(rows):
        dialect, rows = _fittest(text, [_sparing_names(text, x) for x in ([dialect] if rows else dialects)])
    if not rows:
        list(dialect.rows(text))  # It raises if the sample was cut short by a fault.
    return dialect, rows


def _fittest(text: Text, dialects: list[Dialect]) -> tuple[Dialect, list[Row]]:
    return max(((dialect, _sample(text, dialect)) for dialect in dialects), key=lambda sample: _fitness(sample[1]))


def _sample(text: Text, dialect: Dialect) -> list[Row]:
    rows: list[Row] = []
    try:
        rows.extend(itertools.islice(dialect.rows(text), _SAMPLE_LINES))
    except FormatError:
        return rows  # Either the separator is wrong, or the fault is met again when the edges are read.
    return rows


def _sparing_names(text: Text, dialect: Dialect) -> Dialect:
    """Where names begin with a comment's mark, as hashtags do, a comment needs a space after it."""
    gap = "[ \t]+" if dialect.separator == BLANKS else f'{re.escape(dialect.separator)} *"?'

    def begins_names(mark: str) -> bool:
        pattern = rf"^(?![#%] ).*?\S{gap}{mark}(?!N/A)\w"
        return mark[0] in text.content and re.search(pattern, text.content, re.MULTILINE) is not None

    return replace(dialect, comments=tuple(f"{mark} " if begins_names(mark) else mark for mark in dialect.comments))


def _fitness(rows: list[Row]) -> tuple[bool, bool, float]:
    if not rows or (width := _usual_width(rows)) < 2:
        return False, False, 0
    return True, _are_numbered(rows), sum(len(fields) == width for _, fields in rows) / len(rows)


def _usual_width(rows: list[Row]) -> int:
    """The most common number of fields, leaving out lines that were not split, unless most were not."""
    widths = [len(fields) for _, fields in rows]
    if widths[-1] == 1 and widths.count(1) > len(rows) / 2:
        return 1
    numbered = [len(fields) for _, fields in rows if _is_numbered(fields)] if _are_numbered(rows) else []
    # Of two that are as common, the first wins among numbers, and the last among words, where the first may be a title.
    counts = Counter(numbered or [width for width in reversed(widths) if width > 1])
    return counts.most_common(1)[0][0]


def _is_numbered(fields: list[str]) -> bool:
    return len(fields) >= 2 and is_integer(fields[0]) and is_integer(fields[1])


def _are_numbered(rows: list[Row]) -> bool:
    """Whether most lines, titles and header aside, begin with two integers."""
    numbered = [_is_numbered(fields) for _, fields in rows]
    start = numbered.index(True) if True in numbered[:10] else 0
    return 2 * sum(numbered) > len(numbered) - start


def _split_preamble(rows: list[Row], options: Options) -> tuple[list[str] | None, list[Row]]:
    """The header, if there is one, and the rows of edges."""
    if options.header is False:
        return None, rows
    width = _usual_width(rows)
    for place, (_, fields) in enumerate(rows):
        following = rows[place + 1 :]
        if _names_columns(fields, options.columns):
            return fields, following
        if _is_title(fields, width, following):
            continue
        if not (options.header or _heads(fields, following)):
            return None, rows[place:]
        if not following or options.header or not _is_header(following[0][1], following[1:], options):
            return fields, following
    return None, rows


def _is_title(fields: list[str], width: int, following: list[Row]) -> bool:
    """Words that cannot be an edge. Numbers that cannot be one are a fault."""
    if not following or all(weights.is_number(field) or not field for field in fields):
        return False
    if any(_names_columns(later, ()) for _, later in following[:10]):
        return True
    if len(fields) == width:
        return sum(map(bool, fields)) < 2 and not any(map(weights.is_number, fields))
    return not _is_numbered(fields) and (len(fields) == 1 or _are_numbered(following) or not _recurs(fields, following))


def _is_header(fields: list[str], following: list[Row], options: Options) -> bool:
    return _names_columns(fields, options.columns) or _heads(fields, following)


def _names_columns(fields: list[str], chosen: Sequence[str]) -> bool:
    if named := {name.casefold() for name in chosen if not is_integer(name)}:
        return named <= {field.casefold() for field in fields} or _names_columns(fields, ())
    has_ends = all(_find_word(fields, words) is not None for words in (_SOURCE_WORDS, _TARGET_WORDS))
    return has_ends and not any(map(weights.is_number, fields))


def _heads(fields: list[str], following: list[Row]) -> bool:
    """Whether a row of words differs in kind from the rows below it."""
    if not following or any(map(weights.is_number, fields)) or _recurs(fields, following):
        return False
    if any(field and _is_numeric(following, column) for column, field in enumerate(fields)):
        return True
    # Such as "user1, user2" or "gene_a, gene_b", unless the vertices are named in that way too.
    pair = re.fullmatch(r"(.{2,})(1\n\1[2]|a\n\1b)", "\n".join(fields[:2]).lower())
    return pair is not None and not any(name.lower().startswith(pair[1]) for name in _column(following, 0))


def _recurs(fields: list[str], rows: list[Row]) -> bool:
    return any(field in fields[:2] for _, others in rows if others != fields for field in others[:2] if field)


def _width_under(header: list[str], rows: list[Row], dialect: Dialect) -> int:
    return _usual_width(rows) if dialect.separator == BLANKS and _usual_width(rows) < len(header) else len(header)


def _find_columns(
    text: Text, header: list[str] | None, rows: list[Row], width: int, chosen: Sequence[str]
) -> tuple[int, int, int | None]:
    if chosen:
        columns = [_chosen_column(text, name, header, width) for name in chosen]
        if len(columns) not in (2, 3) or len(set(columns)) < len(columns):
            raise ArgumentError("--columns takes two or three different columns: source, target and perhaps weight")
        return columns[0], columns[1], columns[2] if len(columns) == 3 else None
    if header is None or len(header) != width:
        return _columns_by_place(text, rows, width)
    return _columns_by_name(text, header, rows)


def _columns_by_place(text: Text, rows: list[Row], width: int) -> tuple[int, int, int | None]:
    target = 2 if width > 2 and all(field in _ARROWS for field in _column(rows, 1)) else 1
    if _is_adjacency_matrix(rows, width):
        raise FormatError(f"{text.name} looks like an adjacency matrix; if it lists edges, pass --columns 1,2")
    has_weight = width > target + 1 and (_is_numeric(rows, target + 1) or _is_numeric(rows[:1], target + 1))
    return 0, target, target + 1 if has_weight else None


def _columns_by_name(text: Text, header: list[str], rows: list[Row]) -> tuple[int, int, int | None]:
    width = len(header)
    for words in (_SOURCE_WORDS, _TARGET_WORDS, {"weight"}):
        if (place := _find_word(header, words)) is not None and header.count(header[place]) > 1:
            raise FormatError(f"{text.name} has two columns named {header[place]!r}; choose by number with --columns")
    weight = next((place for word in _WEIGHT_WORDS if (place := _find_word(header, {word})) is not None), None)
    source, target = _find_word(header, _SOURCE_WORDS), _find_word(header, _TARGET_WORDS)
    rest = [k for k in range(width) if k not in (source, target, weight)]
    # A column with no name is a data frame's index.
    rest = [k for k in rest if _words(header[k])[:1] not in ([], ["unnamed"])] if width > 2 else rest
    if len(rest) < [source, target].count(None) or _is_adjacency_matrix(rows, width):
        raise FormatError(f"{text.name}: cannot tell the source and target among {header}; name them with --columns")
    source = rest.pop(0) if source is None else source
    target = rest.pop(0) if target is None else target
    numeric = [k for k in rest if _is_numeric(rows, k) and _NOT_WEIGHT_WORDS.isdisjoint(_words(header[k]))]
    return source, target, numeric[0] if weight is None and len(numeric) == 1 else weight


def _is_adjacency_matrix(rows: list[Row], width: int) -> bool:
    is_square = len(rows) in (width, width - 1) or width > len(rows) == _SAMPLE_LINES
    return width > 4 and is_square and all(_is_numeric(rows, column) for column in range(1, width))


def _chosen_column(text: Text, name: str, header: list[str] | None, width: int) -> int:
    names = [field.casefold() for field in header or []]
    if name.casefold() in names[:width]:
        return names.index(name.casefold())
    if is_integer(name) and 1 <= int(name) <= width:
        return int(name) - 1
    known = f"its columns are {', '.join(header)}" if header else f"it has {width} columns and no header"
    raise ArgumentError(f"{text.name} has no column {name!r}; {known}")


def _find_word(header: list[str], wanted: set[str]) -> int | None:
    """The column that is named by one of the words, as in "Source", "FromNodeId" or "distance (km)"."""
    for place, field in enumerate(header):
        words = [word for word in _words(re.sub(r"[(\[].*", "", field)) if word not in _FILLER_WORDS]
        if len(words) == 1 and words[0] in wanted:
            return place
    return None


def _words(field: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", field)]


def _column(rows: list[Row], column: int) -> list[str]:
    return [fields[column] for _, fields in rows if column < len(fields)]


def _is_numeric(rows: list[Row], column: int) -> bool:
    present = [field for field in _column(rows, column) if not weights.is_missing(field)]
    return 2 * sum(map(weights.is_number, present)) > len(present)
