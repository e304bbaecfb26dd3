"""What the commands share on the terminal."""

from __future__ import annotations

from collections.abc import Sequence

from niello.ir.printing import format_table


def print_table(rows: Sequence[Sequence[object]]) -> None:
    print(format_table(rows))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{3 if seconds < 0.01 else 1}f} ms"
