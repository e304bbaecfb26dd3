"""Telling the titles and the header of an edge list from its first edge."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from niello.formats import headings, vertices, weights
from niello.formats.dialect import Dialect
from niello.formats.options import Options
from niello.formats.rows import Row, are_numbered, column, counts_up, is_integer, is_numbered, is_numeric, usual_width
from niello.formats.text import BLANKS, Text, excerpt

_LINES_OF_TITLES = 10
_RULE = re.compile(r"[-=:+| ]*[-=]{3}[-=:+| ]*")


def split_header(text: Text, dialect: Dialect, rows: list[Row], options: Options) -> tuple[list[str] | None, list[Row]]:
    """The header, if there is one, and the rows of edges."""
    if options.header is False:
        return None, rows
    rows = [row for place, row in enumerate(rows) if place > _LINES_OF_TITLES or not _is_rule(row[1])] or rows
    width = usual_width(rows)
    for place, (number, fields) in enumerate(rows):
        following = rows[place + 1 :]
        if _names_columns(fields, options.columns):
            if not (options.header or options.columns) and _may_be_edge(fields, following):
                raise _undecided(text, dialect, number, fields)
            return fields, following
        if _is_title(fields, width, following):
            continue
        if not (options.header or _heads(fields, following)):
            if header := _commented_header(text, dialect, number, width):
                return header, rows[place:]
            is_header = len(fields) > 1 and _heads_names(text, dialect, rows[place], following)
            return (fields, following) if is_header else (None, rows[place:])
        if not following or options.header or not _is_header(following[0][1], following[1:], options):
            return fields, following
    return None, rows


def _is_rule(fields: list[str]) -> bool:
    return all(_RULE.fullmatch(field[:200]) for field in fields if field)


def _is_title(fields: list[str], width: int, following: list[Row]) -> bool:
    """Words that cannot be an edge. Numbers that cannot be one are a fault."""
    if not following or all(weights.is_number(field) or not field for field in fields):
        return False
    for place, (_, later) in enumerate(following[:_LINES_OF_TITLES]):
        below = following[place + 1 :]
        if below and headings.name_the_ends(later) and not _recurs(later, below) and not _recurs(fields, below):
            return True
    if len(fields) == width:
        return sum(map(bool, fields)) < 2 and not any(map(weights.is_number, fields))
    return not is_numbered(fields) and (len(fields) == 1 or are_numbered(following) or not _recurs(fields, following))


def _is_header(fields: list[str], following: list[Row], options: Options) -> bool:
    return _names_columns(fields, options.columns) or _heads(fields, following)


def _names_columns(fields: list[str], chosen: Sequence[str]) -> bool:
    named = {name.casefold() for name in chosen if not is_integer(name)}
    return (bool(named) and named <= {field.casefold() for field in fields}) or headings.name_the_ends(fields)


def _may_be_edge(fields: list[str], following: list[Row]) -> bool:
    """Whether words such as "start" and "end" are both vertices further down."""
    return len(fields) == 2 and all(_recurs([field], [x for x in following if x[1] != fields]) for field in fields)


def _heads(fields: list[str], following: list[Row]) -> bool:
    """Whether a row differs in kind from the rows below it."""
    if following and not fields[0] and counts_up(fields[1:]):
        return True  # A data frame's index, and its unnamed columns.
    if not following or any(map(weights.is_number, fields)) or _recurs(fields, following):
        return False
    if any(not weights.is_missing(field) and is_numeric(following, place) for place, field in enumerate(fields)):
        return True
    # Such as "user1, user2" or "gene_a, gene_b", unless the vertices are named in that way too.
    pair = re.fullmatch(r"(.{2,})(1\n\1[2]|a\n\1b)", "\n".join(fields[:2]).lower())
    return pair is not None and not any(name.lower().startswith(pair[1]) for name in column(following, 0))


def _commented_header(text: Text, dialect: Dialect, first_edge: int, width: int) -> list[str] | None:
    """NumPy and SNAP write the header as the last comment."""
    above = [line.strip() for _, line in itertools.islice(text.lines(), first_edge - 1) if line.strip()]
    if not above or not above[-1].startswith(dialect.comments):
        return None
    fields = dialect.split(above[-1].lstrip("#%/ \t" if dialect.separator != "\t" else "#%/ "))
    are_words = all(re.fullmatch(r"([^\W\d][\w ()]*)?", field) for field in fields)
    has_ends = headings.name_the_ends(fields) or any(itertools.starmap(headings.are_pair, itertools.pairwise(fields)))
    return fields if len(fields) == width and are_words and has_ends else None


def _heads_names(text: Text, dialect: Dialect, row: Row, following: list[Row]) -> bool:
    """Whether a row that could be an edge is a header. It takes evidence either way: a wrong guess would go unseen."""
    number, fields = row
    following = [other for other in following if other[1] != fields]
    if not following and sum(map(headings.names_a_party, fields)) > 1:
        raise _undecided(text, dialect, number, fields)
    if not following or _recurs(fields, following):
        return False
    ends, names = fields[:2], column(following, 0) + column(following, 1)
    are_nouns = all(map(headings.names_a_party, ends)) and not any(map(headings.names_a_party, names))
    are_positions = counts_up(fields) and not any(map(is_integer, names))
    if (not (are_nouns or are_positions) and _resembles(fields, following)) or _recurs_later(text, dialect, row):
        return False
    if any(map(weights.is_number, fields)) or not (are_nouns or _differs_in_case(ends, names)):
        raise _undecided(text, dialect, number, fields)
    return True


def _resembles(fields: list[str], following: list[Row]) -> bool:
    """Whether a field is what headings are not: an address, a tag, an arrow, or like "n12" above "n7"."""

    def shape(field: str) -> str | None:
        if weights.is_number(field):
            return "0"
        return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", field)) if re.search(r"\d", field) else None

    below = [column(following, place) for place in range(len(fields))]
    if any(re.search(r"@|://|^[#%]\w|^[-<>]{2,}$", end) for end in fields[:2]):
        return True
    if any(field and field in others for field in fields[2:] for others in below):
        return True
    if any(shape(field) and shape(field) in map(shape, others) for field, others in zip(fields, below)):
        return True
    are_letters = all(len(name) == 1 for name in fields[:2] + below[0] + below[1])
    return are_letters and "".join(fields[:2]).lower() not in ("uv", "ij", "xy", "st")


def _differs_in_case(ends: list[str], names: list[str]) -> bool:
    if len(names) < 4 or {end.lower() for end in ends} & {name.lower() for name in names}:
        return False
    are_capitals = all(end[:1].isupper() for end in ends) and all(name.islower() for name in names)
    return are_capitals or (all(end.islower() for end in ends) and all(name[:1].isupper() for name in names))


def _recurs(fields: list[str], rows: list[Row]) -> bool:
    ends = set(map(vertices.canonical, fields[:2]))
    return any(vertices.canonical(x) in ends for _, others in rows if others != fields for x in others[:2] if x)


def _recurs_later(text: Text, dialect: Dialect, row: Row) -> bool:
    """As `_recurs`, in the whole file."""
    field_end = r"(?![^\s\"])" if dialect.separator == BLANKS else rf'(?= *(["\n{re.escape(dialect.separator)}]|\Z))'
    lines = (found for name in row[1][:2] if name for found in text.lines_with(name, field_end))
    return any(_recurs(row[1], dialect.sample(Text("", line))) for number, line in lines if number > row[0])


def _undecided(text: Text, dialect: Dialect, number: int, fields: list[str]) -> Exception:
    line = excerpt(dialect.separator.join(fields))
    return text.error(number, f"{line} may be a header or an edge; pass --header or --no-header")
