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
from niello.formats.layout import Layout, Options, find_layout
from niello.formats.text import BLANKS, Text, excerpt, in_parallel, parse_table

# It looks at the line's end first, or a line full of braces would take quadratic time.
_NETWORKX_LINE = re.compile(r"^(?=.*\}$)(.*?)([ \t,])\{(.*)", re.MULTILINE)
_NETWORKX_WEIGHT = re.compile(r"'weight': (?:np\.\w+\()?([^,})]+)")

_Block = tuple[pa.Array, pa.Array, np.ndarray]  # Sources, targets and weights.


@dataclass(frozen=True)
class EdgeList:
    text: Text  # From the first edge on.
    layout: Layout
    ends: list[pa.Array]  # The names of all sources, and then of all targets.
    weights: np.ndarray | None

    def line_of(self, edge: int) -> int:
        numbers = (number for number, fields in self.layout.dialect.rows(self.text) if fields != self.layout.header)
        return next(itertools.islice(numbers, edge, None))


def parse(text: Text, options: Options, weighted: bool) -> EdgeList | None:
    """None if there are no edges. Unless `weighted`, weights may be missing or ambiguous, and are not returned."""
    if text.content[-100:].rstrip().endswith("}"):
        text = _without_attributes(text)
    if (layout := find_layout(text, options, weighted)) is None:
        return None
    text = text.from_line(layout.first_line)

    def read(block: Text) -> _Block:
        return _read_table(block, layout, weighted) or _read_lines(block, layout, weighted)

    sources, targets, values = zip(*in_parallel(read, text.blocks(quote='"')))
    has_weights = weighted and layout.weight is not None
    return EdgeList(text, layout, [*sources, *targets], np.concatenate(values) if has_weights else None)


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
    return None if np.isnan(values).any() else (sources, targets, values)


def _trimmed(names: pa.Array) -> pa.Array:
    signed = vertices.bytes_of(names)[0].view(np.int8)  # What is not ASCII is negative.
    return names if signed.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(names)


def _read_lines(block: Text, layout: Layout, weighted: bool) -> _Block:
    sources, targets, values = [], [], []
    for number, fields in layout.dialect.rows(block):
        if fields == layout.header:  # Files that were joined repeat it.
            continue
        try:
            _check_fields(fields, layout)
            if layout.weight is not None:
                field = fields[layout.weight] if layout.weight < len(fields) else ""
                if weighted:
                    values.append(_weight(field, layout))
                elif not weights.is_number(field):
                    weights.parse(field, layout.decimal)  # It raises unless the weight is merely missing.
        except ValueError as error:
            raise block.error(number, str(error)) from None
        sources.append(fields[layout.source])
        targets.append(fields[layout.target])
    return pa.array(sources, pa.string()), pa.array(targets, pa.string()), np.array(values)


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


def _without_attributes(text: Text) -> Text:
    """NetworkX ends each line with the edge's attributes, as in `1 2 {'weight': 4}`. Only the weight stays."""

    def shorten(line: re.Match[str]) -> str:
        weight = _NETWORKX_WEIGHT.search(line[3])
        return line[1] + line[2] + weight[1] if weight else line[1]

    return replace(text, content=_NETWORKX_LINE.sub(shorten, text.content))
