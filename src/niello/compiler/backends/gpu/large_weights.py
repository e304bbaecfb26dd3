"""Cuts a weight that is larger than the adapter's largest buffer, such as a language model's vocabulary, into parts."""

from __future__ import annotations

import numpy as np

from niello.compiler.passes.rewrite import Rule, derive
from niello.compiler.passes.simplify import splat
from niello.ir import folding, scalar
from niello.ir.dtypes import INT64, Array
from niello.ir.node import Node
from niello.ir.primitives import Cast, Concat, Constant, Contract, Gather, Iota, Map
from niello.runtime.devices.gpu import abi
from niello.runtime.devices.gpu.target import GpuTarget


def splitting_rules(target: GpuTarget) -> list[Rule]:
    def halves(array: Array, axis: int) -> list[Node] | None:
        fits = array.size * abi.stored(array.dtype).itemsize <= target.buffer_bytes
        return None if fits or array.shape[axis] < 2 else list(map(folding.constant, np.array_split(array, 2, axis)))

    def split_matrix(node: Node) -> Node | None:
        match node:
            case Node(Contract(), [left, Node(Constant(array))]) if parts := halves(array, -1):
                return derive(node, Concat(node.rank - 1), *(derive(node, node.op, left, part) for part in parts))
        return None

    def split_table(node: Node) -> Node | None:
        match node:
            case Node(Gather("error" | "impossible"), [Node(Constant(array)), row, *rest]) if parts := halves(array, 0):
                # Looking a row's number up among all the numbers checks it against the whole table.
                row = derive(node, node.op, Node.of(Iota(array.shape[:1], 0)), derive(node, Cast(INT64), row))
                middle, zero = splat(len(array) - len(array) // 2, row), splat(0, row)
                is_front = derive(node, Map(scalar.LT), row, middle)
                behind = derive(node, Map(scalar.SUB), row, middle)
                rows = (derive(node, Map(scalar.SELECT), is_front, *pair) for pair in ((row, zero), (zero, behind)))
                found = (derive(node, node.op, part, own, *rest) for part, own in zip(parts, rows))
                return derive(node, Map(scalar.SELECT), is_front, *found)
        return None

    return [split_matrix, split_table]
