"""Edge lists and CSV files: a line for each edge, with its source, its target and perhaps its weight."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from niello.formats import vertices, weights
from niello.formats.layout import Layout
from niello.formats.text import BLANKS, Text, excerpt, in_parallel, parse_table

# It looks at the line's end first, or a line full of braces would take quadratic time.
_NETWORKX_LINE = re.compile(r"^(?=.*\}[ \t]*$)(.*?)([ \t,])\{(.*)", re.MULTILINE)
_NETWORKX_ATTRIBUTES = re.compile(r"[ \t,]\{('.*)?\} *$", re.MULTILINE)
_NETWORKX_WEIGHT = re.compile(r"'weight': (?:np\.\w+\()?([^,})]+)")
_TOTALS = re.compile(r'\n"?(grand total|totals?|sum)\b.*\s*\Z', re.IGNORECASE)

_Block = tuple[pa.Array, pa.Array, np.ndarray, np.ndarray]  # Sources, targets, weights, and which go both ways.


@dataclass(frozen=True)
class EdgeList:
    text: Text  # From the first edge on.
    layout: Layout
    ends: list[pa.Array]  # The names of all sources, and then of all targets.
    weights: np.ndarray | None
    go_both_ways: np.ndarray | None

    def line_of(self, edge: int) -> int:
        numbers = (
            number for number, fields in self.layout.dialect.rows(self.text) if not self.layout.is_header(fields)
        )
        return next(itertools.islice(numbers, edge, None))


def parse(text: Text, layout: Layout, weighted: bool) -> EdgeList:
    """Unless `weighted`, weights may be missing or ambiguous, and are not returned."""
    text = text.from_line(layout.first_line)
    _refuse_totals(text, layout)

    def read(block: Text) -> _Block:
        return _read_table(block, layout, weighted) or _read_lines(block, layout, weighted)

    sources, targets, values, both_ways = zip(*in_parallel(read, text.blocks(quote='"')))
    has_weights = weighted and layout.weight is not None
    return EdgeList(
        text,
        layout,
        [*sources, *targets],
        np.concatenate(values) if has_weights else None,
        np.concatenate(both_ways) if layout.direction else None,
    )


def _refuse_totals(text: Text, layout: Layout) -> None:
    """Where the first column holds no vertices, the sums under the others would pass for an edge."""
    if 0 not in (layout.source, layout.target) and (found := _TOTALS.search(text.content, len(text.content) - 1000)):
        line = text.first_line + text.content.count("\n", 0, found.end(1))
        raise text.error(line, "this looks like a row of totals, and not an edge; delete it")


def _read_table(block: Text, layout: Layout, weighted: bool) -> _Block | None:
    """None unless the block is so regular that reading it line by line would give the same."""
    if layout.dialect.may_have_comments(block):
        return None
    types = [np.float64 if column == layout.weight else str for column in range(layout.width)]
    if (columns := parse_table(block, types, layout.dialect.separator, layout.decimal or ".")) is None:
        return None
    sources, targets = (_trimmed(columns[end]) for end in (layout.source, layout.target))
    suspects = pa.array(["", *(layout.header or [])[layout.source : layout.source + 1]])
    for names in (sources, targets):
        has_quotes = '"' in block.content and pc.any(pc.starts_with(names, '"')).as_py()
        if has_quotes or any(pc.any(pc.equal(names, suspect)).as_py() for suspect in suspects):
            return None
    values = columns[layout.weight].to_numpy() if weighted and layout.weight is not None else np.empty(0)
    both_ways = np.empty(0, bool)
    if direction := layout.direction:
        words = pc.utf8_lower(_trimmed(columns[direction.place]))
        if not all(direction.allows(word) and '"' not in word for word in words.unique().to_pylist()):
            return None
        both_ways = pc.is_in(words, pa.array(direction.both_ways)).to_numpy(zero_copy_only=False)
    return None if np.isnan(values).any() else (sources, targets, values, both_ways)


def _trimmed(names: pa.Array) -> pa.Array:
    signed = vertices.bytes_of(names)[0].view(np.int8)  # What is not ASCII is negative.
    return names if signed.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(names)


def _read_lines(block: Text, layout: Layout, weighted: bool) -> _Block:
    sources, targets, values, both_ways = [], [], [], []
    for number, fields in layout.dialect.rows(block):
        if layout.is_header(fields):
            continue
        try:
            _check_fields(fields, layout)
            if layout.weight is not None:
                field = fields[layout.weight] if layout.weight < len(fields) else ""
                if weighted:
                    values.append(_weight(field, layout))
                elif not weights.is_number(field):
                    weights.parse(field, layout.decimal)  # It raises unless the weight is merely missing.
            if direction := layout.direction:
                word = fields[direction.place].lower() if direction.place < len(fields) else ""
                if not direction.allows(word):
                    raise ValueError(f"the direction {excerpt(word)} is none of {sorted(direction.allowed or ())}")
                both_ways.append(word in direction.both_ways)
        except ValueError as error:
            raise block.error(number, str(error)) from None
        sources.append(fields[layout.source])
        targets.append(fields[layout.target])
    return pa.array(sources, pa.string()), pa.array(targets, pa.string()), np.array(values), np.array(both_ways, bool)


def _check_fields(fields: list[str], layout: Layout) -> None:
    # Under a header, empty cells at the end may be left out. Elsewhere a short line has lost something.
    fewest = max(layout.source, layout.target) + 1 if layout.header else layout.width
    if len(fields) < fewest or any(fields[layout.width :]):
        separator = "blanks" if layout.dialect.separator == BLANKS else repr(layout.dialect.separator)
        line = excerpt(layout.dialect.separator.join(fields))
        raise ValueError(f"expected {layout.width} fields separated by {separator}, but {line} has {len(fields)}")
    if not fields[layout.source] or not fields[layout.target]:
        raise ValueError(f"the edge has no {'target' if fields[layout.source] else 'source'}")


def _weight(field: str, layout: Layout) -> float:
    if math.isnan(value := weights.parse(field, layout.decimal)):
        raise ValueError(f"the edge has no weight, only {excerpt(field)}" if field else "the edge has no weight")
    return value


def without_attributes(text: Text) -> Text:
    """NetworkX ends each line with the edge's attributes, as in `1 2 {'weight': 4}`. Only the weight stays."""
    if not (text.content[-100:].rstrip().endswith("}") or _NETWORKX_ATTRIBUTES.search(text.content, 0, 4096)):
        return text

    def shorten(line: re.Match[str]) -> str:
        weight = _NETWORKX_WEIGHT.search(line[3])
        return line[1] + line[2] + weight[1] if weight else line[1]

    return replace(text, content=_NETWORKX_LINE.sub(shorten, text.content))
