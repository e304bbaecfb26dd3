"""Cuts a weight that is larger than one binding, such as a language model's vocabulary, into parts.

Any other tensor of that size is bound through several windows, which costs a branch for each access.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from niello.compiler.passes.rewrite import Rule, derive
from niello.compiler.passes.simplify import splat
from niello.ir import dims, folding, scalar
from niello.ir.dtypes import INT64
from niello.ir.narrow import PANEL
from niello.ir.node import Node
from niello.ir.primitives import Cast, Concat, Constant, Contract, Dequantize, Gather, Iota, Map, Transpose
from niello.runtime.devices.gpu.target import GpuTarget


def splitting_rules(target: GpuTarget) -> list[Rule]:
    @functools.cache  # A tied embedding then has the same parts as the product.
    def halves(weight: Node, axis: int) -> list[Node] | None:
        match weight:
            case Node(Constant(array)) if array.nbytes > target.buffer_bytes and array.shape[axis] > 1:
                return list(map(folding.constant, np.array_split(array, 2, axis)))
            case Node(Dequantize() as view, [words]) if axis == 1 and (panels := halves(words, 0)):
                front = PANEL * dims.concrete(panels[0].shape)[0]
                return [
                    Node.of(replace(view, columns=x), part) for x, part in zip((front, view.columns - front), panels)
                ]
            case Node(Transpose(permutation), [source]) if parts := halves(source, permutation[axis]):
                return [Node.of(weight.op, part) for part in parts]
        return None

    def split_matrix(node: Node) -> Node | None:
        match node:
            case Node(Contract(), [left, right]) if parts := halves(right, node.rank - 1):
                return derive(node, Concat(node.rank - 1), *(derive(node, node.op, left, part) for part in parts))
        return None

    def split_table(node: Node) -> Node | None:
        if not isinstance(node.op, Gather) or node.op.outside == "zero":
            return None
        table, *indices = node.inputs
        axis = next((k for k, index in enumerate(indices) if not isinstance(index.op, Iota)), 0)
        if not (parts := halves(table, axis)):
            return None
        # Looking a row's number up among all the numbers checks it against the whole table.
        row = derive(node, node.op, Node.of(Iota((table.shape[axis],), 0)), derive(node, Cast(INT64), indices[axis]))
        middle, zero = splat(dims.concrete(parts[0].shape)[axis], row), splat(0, row)
        is_front = derive(node, Map(scalar.LT), row, middle)
        behind = derive(node, Map(scalar.SUB), row, middle)
        rows = (derive(node, Map(scalar.SELECT), is_front, *pair) for pair in ((row, zero), (zero, behind)))
        found = (derive(node, node.op, x, *indices[:axis], own, *indices[axis + 1 :]) for x, own in zip(parts, rows))
        return derive(node, Map(scalar.SELECT), is_front, *found)

    return [split_matrix, split_table]
