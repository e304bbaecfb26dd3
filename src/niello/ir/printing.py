"""The printed form of nodes. It is also a Signature's identity, so it leaves nothing out that affects the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

from niello.ir.node import Node
from niello.ir.primitives import Constant, Map, Region

_LARGEST_PRINTED_CONSTANT = 8


def format_nodes(order: Sequence[Node], labels: bool = False) -> tuple[list[str], dict[Node, str]]:
    """A line for each node, such as `%3 = reduce(%2) function=add axes=[1] : float32[n, 1]`, and the nodes' names."""
    names = {node: f"%{number}" for number, node in enumerate(order)}
    lines = []
    for node in order:
        operands = f"({', '.join(names[operand] for operand in node.inputs)})" if node.inputs else ""
        name, *attributes = _describe(node)
        line = " ".join([names[node], "=", name + operands, *attributes, ":", f"{node.dtype}{list(node.shape)}"])
        lines.append(f"{line}  # {node.label}" if labels and node.label else line)
        for body in node.op.bodies if isinstance(node.op, Region) else ():
            lines += ["{", *(f"  {inner}" for inner in str(body).splitlines()), "}"]
    return lines, names


def format_table(rows: Sequence[Sequence[object]]) -> str:
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _describe(node: Node) -> list[str]:
    match node.op:
        case Map(function):
            return [function.name]
        case Region():
            return [type(node.op).__name__.lower()]
        case Constant(array):
            return ["constant", str(array.tolist()) if array.size <= _LARGEST_PRINTED_CONSTANT else "..."]
    # The type after the colon already says these.
    shown = [field.name for field in fields(node.op) if field.name not in ("shape", "dtype")]
    return [type(node.op).__name__.lower(), *(f"{name}={_attribute(getattr(node.op, name))}" for name in shown)]


def _attribute(value: object) -> str:
    return repr(list(value) if isinstance(value, tuple) else value).replace("\n", "; ")
