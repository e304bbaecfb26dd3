"""What the sparse primitives have in common.

A pattern is row `offsets` and int32 `columns`, ascending within each row. The offsets are int32 or int64, and
positions among its entries have their type. A listing is an int32 tensor of distinct indices in any order,
with a count of how many of them are in use. Kernels trust both.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from niello.ir.dims import Shape, Variable
from niello.ir.dtypes import BOOL, INT64, Array, DType, Number
from niello.ir.node import Node, Primitive, Type
from niello.ir.signature import Signature
from niello.ir.terms import Term


@dataclass(frozen=True)
class Monoid:
    """An associative function of two scalars. Nothing changes a `terminal` value, so a reduction may stop at it."""

    combine: Signature
    identity: Number
    terminal: Number | None = None
    takes_any: bool = False  # Whether any one operand is a right answer.

    @property
    def dtype(self) -> DType:
        return self.combine.outputs[0].dtype

    def reduce_groups(self, values: Array, groups: Array, count: int) -> Array:
        """The NumPy reference: combine the `values` of each of `count` groups, whose numbers ascend."""
        while (has_next := groups[:-1] == groups[1:]).any():
            ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
            (left,) = np.nonzero(has_next & (ranks[:-1] % 2 == 0))
            values = values.copy()
            values[left] = self.combine.evaluate((), [values[left], values[left + 1]])[0]
            values, groups = values[ranks % 2 == 0], groups[ranks % 2 == 0]
        result = np.full((count, *values.shape[1:]), self.identity, self.dtype)
        result[groups] = values
        return result


@dataclass(frozen=True, eq=False, repr=False)
class Segment(Term):
    """`body` combined by `monoid` over those values of `variable` from `begin` up to `end` for which `keep` holds."""

    monoid: Monoid
    variable: Variable
    begin: Term
    end: Term
    keep: Term
    body: Term

    @property
    def binds(self) -> tuple[Variable, ...]:
        return (self.variable,)


@dataclass(frozen=True)
class Traversal(Primitive):
    """A primitive with loops of its own, which is always the root of a kernel.

    It visits only some elements of its `on_demand` operands, so the maps that make those are always fused into it.
    Its other operands are in memory. If it has several results, each is a `Part` of it.
    """

    has_own_loops: ClassVar[bool] = True
    on_demand: ClassVar[tuple[int, ...]] = ()
    walks: ClassVar[int | None] = None  # The offsets by whose rows it goes through those operands.

    def parts(self, *operands: Node) -> list[Type]:
        return []

    def infer(self, *operands: Node) -> Type:
        return BOOL, ()


@dataclass(frozen=True)
class Part(Primitive):
    number: int
    dtype: DType
    shape: Shape
    has_own_loops = True

    def infer(self, *operands: Node) -> Type:
        return self.dtype, self.shape

    def reference(self, results: Array) -> Array:
        return np.asarray(results[self.number])


def whole(node: Node) -> Node:
    """The traversal that a part belongs to. Any other node is its own whole."""
    return node.inputs[0] if isinstance(node.op, Part) else node


def bundle(*results: Array) -> Array:
    """The value of a traversal with several results."""
    return np.fromiter(results, object, len(results))


def rows_of_entries(offsets: Array) -> Array:
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def entries_of_rows(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """The entries of `rows`, one row after another, and for each the position in `rows` that it came from."""
    lengths = (offsets[rows + 1] - offsets[rows]).astype(np.int64)
    origins = np.repeat(np.arange(len(rows)), lengths)
    return offsets[rows][origins] + np.arange(len(origins)) - (np.cumsum(lengths) - lengths)[origins], origins


def coordinates(rows: Array, columns: Array) -> Array:
    """One number for each (row, column), which sorts as the entries of a pattern do."""
    return rows.astype(np.int64) << 32 | columns


def find(haystack: Array, needles: Array, dtype: DType = INT64) -> Array:
    """Where each needle is in the sorted haystack, or -1."""
    positions = np.searchsorted(haystack, needles)
    return np.where(np.append(haystack, -1)[positions] == needles, positions, -1).astype(dtype)
