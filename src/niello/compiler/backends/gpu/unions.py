"""Rewrites the union of two patterns, which the CPU finds by merging rows, as searches and a scan.

An entry's place in the union is the number of the left pattern's entries before it, plus that of the right one's
which the left lacks.
"""

from __future__ import annotations

from collections.abc import Sequence

from niello.compiler.passes.rewrite import Rule
from niello.ir import scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import reductions, shapes
from niello.ir.composites.elementwise import cast, where
from niello.ir.dtypes import INT32, INT64
from niello.ir.node import Node
from niello.ir.primitives import DistinctScatter, Gather, InsertionPoint, Part, Search, UnionCounts, UnionEntries
from niello.ir.sparse import Pattern
from niello.ir.sparse.functions import spread, take


def count_union(node: Node) -> Node | None:
    if not isinstance(node.op, UnionCounts):
        return None
    with (builder := Builder()).labelled(node.label):
        left, right = _patterns(builder, node.inputs)
        offsets = cast(left.offsets, INT32) + take(_added_before(left, right), right.offsets)
        return cast(shapes.narrow(offsets, 0, 1, node.size) - shapes.narrow(offsets, 0, 0, node.size), node.dtype).node


def fill_union(node: Node) -> Node | None:
    match node:
        case Node(Part(number), [Node(UnionEntries(count), operands)]):
            with (builder := Builder()).labelled(node.label):
                left, right = _patterns(builder, operands)
                added = _added_before(left, right)
                places = (
                    cast(builder.iota([left.length]), INT32) + take(added, _found(InsertionPoint(), right, left)),
                    _found(InsertionPoint(), left, right) + shapes.narrow(added, 0, 0, right.length),
                )
                absent = spread(builder.constant([-1], INT32), count)
                sources = [
                    absent.then(DistinctScatter(), cast(builder.iota(x.shape), INT32), cast(x, INT64)) for x in places
                ]
                columns = (x.columns.then(Gather("zero"), cast(at, INT64)) for x, at in zip((left, right), sources))
                return cast([where(sources[0] >= 0, *columns), *sources][number], node.dtype).node
    return None


def _patterns(builder: Builder, operands: Sequence[Node]) -> list[Pattern]:
    """Nothing here needs their width."""
    values = [Value(builder, operand) for operand in operands]
    return [Pattern(values[k], values[k + 1], values[k].shape[0] - 1, 0) for k in (0, 2)]


def _found(op: Search, searched: Pattern, wanted: Pattern) -> Value:
    return cast(searched.offsets.then(op, searched.columns, wanted.rows, wanted.columns), INT32)


def _added_before(left: Pattern, right: Pattern) -> Value:
    """For each of the right pattern's entries, and for its end, how many before it the left lacks."""
    return reductions.scan(shapes.pad(cast(_found(Search(), left, right) < 0, INT32), [1], [0]), scalar.ADD, 0)


RULES: list[Rule] = [count_union, fill_union]
