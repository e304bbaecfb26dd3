"""Spares a sort the elements that nobody takes from it."""

from __future__ import annotations

from niello.compiler.passes.rewrite import derive
from niello.ir.node import Node
from niello.ir.primitives import PartialSort, Slice, Sort


def sort_partly(node: Node) -> Node | None:
    match node:
        case Node(Slice(starts, steps), [Node(Sort(), keys) as order]) if not any(starts) and set(steps) == {1}:
            if node.shape[:-1] == order.shape[:-1]:
                return derive(order, PartialSort(node.shape[-1]), *keys)
    return None
