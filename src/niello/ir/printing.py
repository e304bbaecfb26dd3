"""The printed form of nodes. It is also a Signature's identity, so it leaves nothing out that affects the result."""

from __future__ import annotations

from collections.abc import Sequence

from niello.ir.node import Node


def format_nodes(order: Sequence[Node], labels: bool = False) -> tuple[list[str], dict[Node, str]]:
    """A line for each node, such as `%3 = reduce(%2) function=add axes=[1] : float32[n, 1]`, and the nodes' names."""
    names = {node: f"%{number}" for number, node in enumerate(order)}
    lines = []
    for node in order:
        operands = f"({', '.join(names[operand] for operand in node.inputs)})" if node.inputs else ""
        name, *attributes = node.op.describe()
        line = " ".join([names[node], "=", name + operands, *attributes, ":", f"{node.dtype}{list(node.shape)}"])
        lines.append(f"{line}  # {node.label}" if labels and node.label else line)
        for body in node.op.nested:
            lines += ["{", *(f"  {inner}" for inner in str(body).splitlines()), "}"]
    return lines, names


def format_table(rows: Sequence[Sequence[object]]) -> str:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
