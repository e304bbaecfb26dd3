"""Rewrites as parallel work the sparse primitives that go through a row or a whole pattern in order."""

from __future__ import annotations

from dataclasses import replace

from niello.compiler.passes.rewrite import Rule
from niello.ir import scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import reductions
from niello.ir.composites.elementwise import cast, where
from niello.ir.dtypes import BOOL, INT32, INT64
from niello.ir.node import Node
from niello.ir.primitives import CountingOrder, KeptEntries, MaskedProduct, Search, Sort, Total, Triangles
from niello.ir.sparse import Matrix, Pattern, restructuring
from niello.ir.sparse.collections import parts
from niello.ir.sparse.functions import spread, sum_of, trace


def order_by_sorting(node: Node) -> Node | None:
    if not isinstance(node.op, CountingOrder):
        return None
    with (builder := Builder()).labelled(node.label):
        return cast(Value(builder, node.inputs[0]).then(Sort()), INT32).node


def keep_by_counting(node: Node) -> Node | None:
    """The k-th entry to keep is the first at which a running count reaches k."""
    if not isinstance(node.op, KeptEntries):
        return None
    with (builder := Builder()).labelled(node.label):
        keep, count = Value(builder, node.inputs[2]), node.op.count
        running = reductions.scan(cast(keep, INT32), scalar.ADD, 0)
        one_row, zero = cast(builder.sizes([0, keep.shape[0]]), INT32), builder.constant([0], INT32)
        return one_row.then(Search(), running, spread(zero, count), cast(builder.iota([count]), INT32) + 1).node


def multiply_by_dots(node: Node) -> Node | None:
    if not isinstance(node.op, MaskedProduct) or node.op.by_dots:
        return None
    with (builder := Builder()).labelled(node.label):
        *others, offsets, columns, values = (Value(builder, operand) for operand in node.inputs)
        pattern = Pattern(offsets, columns, offsets.shape[0] - 1, node.op.width)
        right = restructuring.reorient(Matrix(values, builder.constant([True]), pattern))
        operands = right.pattern.offsets, right.pattern.columns, spread(right.values, right.length)
        return builder.apply(replace(node.op, by_dots=True, width=pattern.height), *others, *operands).node


def count_triangles_by_dots(node: Node) -> Node | None:
    if not isinstance(node.op, Triangles):
        return None
    with (builder := Builder()).labelled(node.label):
        offsets, columns = (Value(builder, operand) for operand in node.inputs)
        in_order = trace(lambda _, __, i, k, j: cast((k < j) & (j < i), INT64), BOOL, BOOL, INT64, INT64, INT64)
        matrix = offsets, columns, spread(builder.constant([True]), columns.shape[0])
        product = MaskedProduct(sum_of(INT64), in_order, True, offsets.shape[0] - 1)
        counts, present = parts(builder.apply(product, offsets, columns, *matrix, *matrix))
        return where(present, counts, 0).then(Total(sum_of(INT64))).node


RULES: list[Rule] = [order_by_sorting, keep_by_counting, multiply_by_dots, count_triangles_by_dots]
