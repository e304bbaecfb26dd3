"""How scalars, vectors and matrices print, in a terminal and in Jupyter."""

from __future__ import annotations

import html
from typing import Any

from niello.engine import lazy
from niello.graphblas.core.operand import KIND_NAMES

_LARGEST_GRID = (24, 12)
_MOST_LISTED = 10


def as_text(x: Any, note: str = "") -> str:
    table, rest = _table(x)
    widths = [max(map(len, column)) for column in zip(*table)]
    lines = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths)).rstrip() for row in table]
    return "\n".join([_heading(x, note), *lines, *rest])


def as_html(x: Any, note: str = "") -> str:
    table, rest = _table(x)

    def cell(text: str, is_label: bool) -> str:
        return f"<th>{html.escape(text)}</th>" if is_label else f"<td>{html.escape(text)}</td>"

    rows = ("".join(cell(text, 0 in (i, j)) for j, text in enumerate(row)) for i, row in enumerate(table))
    body = f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>" if table else ""
    return f"<div><code>{html.escape(_heading(x, note))}</code>{body}{''.join(rest)}</div>"


def _heading(x: Any, note: str) -> str:
    kind = " ".join([KIND_NAMES[x.ndim], note]).strip()
    if not x.shape:
        return f"{kind} {x.name}: {x.dtype}, {'empty' if x.is_empty else _number(x, x.value)}"
    size = f"size {x.size}" if x.ndim == 1 else f"{x.nrows} x {x.ncols}"
    return f"{kind} {x.name}: {size}, {x.dtype}, {x.nvals} {'entry' if x.nvals == 1 else 'entries'}"


def _number(x: Any, value: Any) -> str:
    return f"{value:.6g}" if x.dtype.np_type.kind == "f" else str(value)


def _table(x: Any) -> tuple[list[list[str]], list[str]]:
    """Cells whose first row and column are labels, and a line about what is left out. A large matrix is a list."""
    if not x.shape or not x.nvals:
        return [], []
    if x.ndim == 2 and x.nrows <= _LARGEST_GRID[0] and x.ncols <= _LARGEST_GRID[1]:
        grid = [["", *map(str, range(x.ncols))], *([str(i)] + [""] * x.ncols for i in range(x.nrows))]
        for i, j, value in zip(*(array.tolist() for array in x.to_coo())):
            grid[i + 1][j + 1] = _number(x, value)
        return grid, []
    rest = [f"... and {x.nvals - _MOST_LISTED} more"] * (x.nvals > _MOST_LISTED)
    if x.ndim == 1:
        indices, values = (array[:_MOST_LISTED].tolist() for array in x.to_coo())
        return [["index", *map(str, indices)], ["value", *(_number(x, value) for value in values)]], rest
    lines, offsets, minor, values = lazy.read_rows(x._lazy)
    table = [["", "row", "column", "value"]]
    for k in range(min(x.nvals, _MOST_LISTED)):
        position = (int(lines[offsets.searchsorted(k, "right") - 1]), int(minor[k]))[:: -1 if x._is_transposed else 1]
        table.append([str(k), *map(str, position), _number(x, values[k].item())])
    return table, rest
