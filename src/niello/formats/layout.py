"""How an edge list is laid out, worked out from its first lines."""

from __future__ import annotations

from dataclasses import dataclass

from niello.formats import weights
from niello.formats.columns import Direction, Table, find_columns, find_direction
from niello.formats.dialect import Dialect
from niello.formats.header import split_header
from niello.formats.options import Options
from niello.formats.rows import Row, usual_width
from niello.formats.text import BLANKS, Text


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    first_line: int  # Of the edges.
    width: int
    source: int
    target: int
    weight: int | None
    direction: Direction | None
    decimal: str | None
    header: list[str] | None

    def is_header(self, fields: list[str]) -> bool:
        """Files that were joined repeat it. One of numbers cannot be told from an edge."""
        return fields == self.header and not all(map(weights.is_number, fields))


def find_layout(text: Text, dialect: Dialect, rows: list[Row], options: Options, weighted: bool) -> Layout | None:
    """None if the file holds no edges."""
    header, rows = split_header(text, dialect, rows, options) if rows else (None, rows)
    if not rows:
        return None
    width = max(usual_width(rows) if header is None else _width_under(header, rows, dialect), 2)
    table = Table(text.name, header, [row for row in rows if row[1] != header] or rows, width)
    source, target, weight = find_columns(table, options.columns, weighted)
    direction = find_direction(table, (source, target, weight))
    cells = [] if weight is None else [(number, fields[weight]) for number, fields in rows if weight < len(fields)]
    decimal = options.decimal or (weights.decimal_mark(text, cells, dialect.separator) if weighted else None)
    return Layout(dialect, rows[0][0], width, source, target, weight, direction, decimal, header)


def _width_under(header: list[str], rows: list[Row], dialect: Dialect) -> int:
    return usual_width(rows) if dialect.separator == BLANKS and usual_width(rows) < len(header) else len(header)
