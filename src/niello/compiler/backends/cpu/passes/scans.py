"""Keeps a running sum from drifting on the CPU, where each element is added to the one before."""

from __future__ import annotations

from niello.compiler.passes.rewrite import derive
from niello.ir import scalar
from niello.ir.dtypes import FLOAT32, FLOAT64
from niello.ir.node import Node
from niello.ir.primitives import Cast, Scan


def sum_in_float64(node: Node) -> Node | None:
    match node:
        case Node(Scan(scalar.ADD) as scan, [x]) if node.dtype == FLOAT32:
            return derive(node, Cast(FLOAT32), derive(node, scan, derive(node, Cast(FLOAT64), x)))
    return None
