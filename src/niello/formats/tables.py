"""Edges in typed columns: an Arrow or pandas table, a Parquet file, or what a GraphML or GML file says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from niello.errors import FormatError
from niello.formats import headings, limits, vertices, weights
from niello.formats.columns import Direction, Table, find_columns, find_direction
from niello.formats.options import Options
from niello.formats.rows import SAMPLE_LINES, is_integer
from niello.formats.text import excerpt

PARQUET_MAGIC = b"PAR1\x15"  # With the byte after it, since a list of genes may begin with PAR1.


@dataclass(frozen=True)
class EdgeTable:
    """A format that says which edges `go_both_ways` also has their ends as the first two columns."""

    name: str
    table: pa.Table
    listed: Sequence[str] = ()  # Its vertices, which need not have an edge.
    go_both_ways: Sequence[bool] | None = None

    def error(self, is_bad: Any, problem: str) -> FormatError:
        return FormatError(f"{self.name}, edge {np.asarray(is_bad).argmax() + 1}: {problem}")


@dataclass(frozen=True)
class Edges:
    names: np.ndarray
    first: int  # The vertex that is mentioned first.
    ends: np.ndarray  # [2, edges]
    weights: np.ndarray | None
    go_both_ways: np.ndarray | None


def from_data_frame(frame: Any) -> EdgeTable:
    try:
        return EdgeTable("the table", pa.table(frame))
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"each column of a table of edges must have one type and its own name: {error}") from None


def from_parquet(name: str, data: bytes) -> EdgeTable:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        size = sum(group.total_byte_size + 8 * group.num_rows * group.num_columns for group in groups)
        if size > (limit := limits.most_table_bytes()):
            raise FormatError(f"{name} unpacks to {size} bytes, past the limit of {limit}")
        (table := file.read()).validate(full=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise FormatError(f"{name} is a Parquet file that is damaged or cut short: {error}") from None
    return EdgeTable(name, table)


def from_records(
    name: str, listed: Sequence[str], edges: Sequence[tuple[str, str, Mapping[str, str]]], both_ways: Sequence[bool]
) -> EdgeTable:
    """Each edge is its source, its target and its attributes."""
    columns = {"source": [edge[0] for edge in edges], "target": [edge[1] for edge in edges]}
    keys = dict.fromkeys(key for edge in edges for key in edge[2] if key not in columns)
    if len(keys) > limits.MOST_ATTRIBUTES:
        raise FormatError(
            f"the edges of {name} have {len(keys)} attributes, past the limit of {limits.MOST_ATTRIBUTES}"
        )
    columns |= {key: [edge[2].get(key, "") for edge in edges] for key in keys}
    return EdgeTable(name, pa.table({key: pa.array(x, pa.string()) for key, x in columns.items()}), listed, both_ways)


def parse(edges: EdgeTable, options: Options, weighted: bool) -> Edges:
    """Its columns are chosen as those of a CSV file are."""
    if not options.columns:
        _refuse_nested_edges(edges, weighted)
    table = _as_written(edges.table)
    if table.num_columns < 2:
        raise FormatError(f"{edges.name} needs a column of sources and one of targets, but has {table.column_names}")
    if not table.num_rows:
        if not edges.listed:
            raise FormatError(f"{edges.name} holds no edges")
        names, places = vertices.number_all(list(edges.listed))
        return Edges(names, int(places[0]), np.empty((2, 0), np.int32), None, None)
    cells = zip(*(_texts(column[:SAMPLE_LINES]).to_pylist() for column in table.columns))
    sample = Table(edges.name, table.column_names, list(enumerate(map(list, cells), 1)), table.num_columns)
    chosen = _labels_first(table.column_names, options.columns)
    source, target, weight = find_columns(sample, chosen, weighted, edges.go_both_ways is not None)
    mentions = [_names(edges, table, place) for place in (source, target)]
    if all(pa.types.is_integer(column.type) for column in mentions):
        names, places = vertices.number_integers(np.concatenate(mentions))
    else:
        chunks = (chunk for column in mentions for chunk in _texts(column).chunks)
        names, places = vertices.number(pa.chunked_array([pa.array(edges.listed, pa.string()), *chunks]))
    both_ways = _both_ways(edges, table, find_direction(sample, (source, target, weight)))
    values = _weights(edges, table.column(weight), options.decimal) if weighted and weight is not None else None
    return Edges(names, int(places[0]), places[len(edges.listed) :].reshape(2, -1), values, both_ways)


def _refuse_nested_edges(edges: EdgeTable, weighted: bool) -> None:
    """Lists and records are left out, so other columns would be taken in the place of these."""
    names = edges.table.column_names
    ends = headings.find(names, [*headings.SOURCES, *headings.TARGETS]) or range(min(len(names), 2))
    for field in map(edges.table.field, [*ends, *headings.find(names, ["weight"] * weighted)]):
        if pa.types.is_nested(field.type):
            raise FormatError(
                f"the column {field.name!r} of {edges.name} holds lists or records, and not a name or a number; "
                "turn it into text, or choose others with --columns SOURCE,TARGET[,WEIGHT]"
            )


def _labels_first(names: list[str], chosen: Sequence[str]) -> Sequence[str]:
    """A data frame's columns may be named 0, 1 and 2. In a text file, such a line is no reason to count from 0."""
    are_labels = all(map(is_integer, names)) and set(chosen) <= set(names)
    return [str(names.index(name) + 1) for name in chosen] if are_labels else chosen


def _as_written(table: pa.Table) -> pa.Table:
    """The columns that a CSV file could hold, and in its order, where a data frame's index comes first."""
    try:
        index = [
            name for name in (table.schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)
        ]
    except (ValueError, AttributeError, TypeError):
        index = []
    kept = [
        place
        for place, field in enumerate(table.schema)
        if not pa.types.is_nested(field.type) and not field.name.startswith("__index_level_")
    ]
    return table.select(sorted(kept, key=lambda place: table.field(place).name not in index))


def _texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        texts = column.cast(pa.string())
    except pa.ArrowException:  # Such as bytes, or a UUID.
        cells = column.to_pylist()
        texts = pa.chunked_array([[x.hex() if isinstance(x, bytes) else x and str(x) for x in cells]], pa.string())
    return pc.utf8_trim_whitespace(texts.fill_null(""))


def _names(edges: EdgeTable, table: pa.Table, place: int) -> pa.ChunkedArray:
    """Integers from 0, or else text."""
    column, heading = table.column(place), table.column_names[place]
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if pc.any(is_absent := column.is_null(nan_is_null=True) if is_number else pc.equal(_texts(column), "")).as_py():
        raise edges.error(is_absent, f"it has no vertex in the column {heading!r}")
    if pa.types.is_floating(column.type):  # A data frame's integers become floats at the first gap.
        ids = column.to_numpy()
        if (is_bad := (ids != np.round(ids)) | (np.abs(ids) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1))).any():
            raise edges.error(is_bad, f"the vertex {ids[is_bad][0]} in the column {heading!r} is no exact whole number")
        column = pa.chunked_array([ids.astype(np.int64)])
    is_plain = is_number and pc.min(column).as_py() >= 0 and pc.max(column).as_py() < 2**63
    return column.cast(pa.int64()) if is_plain else _texts(column)


def _weights(edges: EdgeTable, column: pa.ChunkedArray, decimal: str | None) -> np.ndarray:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
        values = column.cast(pa.float64(), safe=False).to_numpy()
    else:
        values = np.empty(len(column))
        for place, text in enumerate(_texts(column).to_pylist()):
            try:
                values[place] = weights.parse(text, decimal)
            except ValueError as error:
                raise FormatError(f"{edges.name}, edge {place + 1}: {error}") from None
    if (is_absent := np.isnan(values)).any():
        raise edges.error(is_absent, "it has no weight")
    return np.asarray(values)


def _both_ways(edges: EdgeTable, table: pa.Table, direction: Direction | None) -> np.ndarray | None:
    if edges.go_both_ways is not None:
        return np.array(edges.go_both_ways, bool)
    if direction is None:
        return None
    words = pc.utf8_lower(_texts(table.column(direction.place)))
    if unknown := [word for word in words.unique().to_pylist() if not direction.allows(word)]:
        problem = f"the direction {excerpt(unknown[0])} is none of {sorted(direction.allowed or ())}"
        raise edges.error(pc.equal(words, unknown[0]), problem)
    return np.asarray(pc.is_in(words, pa.array(direction.both_ways)))
