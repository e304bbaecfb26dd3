"""Finds the values that a product's kernel could finish."""

from __future__ import annotations

from collections.abc import Callable

from niello.ir.node import Node
from niello.ir.primitives import Conv, Copy, Elementwise, View

LONGEST_EPILOGUE = 12  # In nodes. Quantising a biased sum takes about so many.


def follows(node: Node, is_product: Callable[[Node], bool], reach: int = LONGEST_EPILOGUE) -> bool:
    """Whether at most `reach` maps and views lead to it from such a product."""
    level = {node}
    for _ in range(reach):
        passed = (x for x in level if isinstance(x.op, Elementwise | View) and not isinstance(x.op, Copy))
        level |= {operand for x in passed if not x.op.repeats for operand in x.inputs}
    return any(map(is_product, level))


def is_convolved(node: Node) -> bool:
    return follows(node, lambda x: isinstance(x.op, Conv))
