"""A signature with an attention in it, as terms. Heads that share their keys and values count as more rows of one."""

from __future__ import annotations

import math

from niello.compiler.loops import strides
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims, scalar, terms
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32
from niello.ir.primitives import Attention, AttentionWeights
from niello.ir.primitives.attention import formula_term
from niello.ir.signature import Signature
from niello.ir.terms import Apply, Literal, Load, Store, Term

# With more rows than this for each head of keys, packing the keys for register tiles pays.
_MOST_STREAMED_ROWS = 16
_WORK_PER_SCORE = 8  # Besides the products'.


class Problem:
    """`score` reads the buffer "raw", `normalize` "weight" and "factor", and `epilogue` "result".

    Where those buffers are bound, the key's or the column's own place is still to be added.
    """

    def __init__(self, signature: Signature) -> None:
        node = find_product(signature)
        assert node is not None and isinstance(node.op, Attention)
        queries, keys, *_ = node.inputs
        *batch, self.count, self.columns = node.shape
        self.depth, self.length = keys.shape[-2:]
        self.has_values = not isinstance(node.op, AttentionWeights)
        self.is_linear = (
            self.has_values and not node.op.after
        )  # Then the weights may be normalised after their product.

        lowering, heads = Lowering(signature), dims.product(batch)
        extents = self.count, self.depth, self.length, self.columns
        self.row, self.step, self.key, self.column = map(lowering.fresh.one, extents)
        factor = math.gcd(*dims.terms(heads).values())
        for self.group in (size for size in range(max(factor, 1), 0, -1) if factor % size == 0):
            self.head, self.member = lowering.fresh.one(heads // self.group), lowering.fresh.one(self.group)
            matrix = dims.unflatten(self.head * self.group + (self.member if self.group > 1 else 0), batch)
            self.key_term = lowering(keys, (*matrix, self.step, self.key))
            self.value_term = (
                lowering(node.inputs[2], (*matrix, self.key, self.column)) if self.has_values else self.key_term
            )
            if self.member.name not in self.key_term.free | self.value_term.free:
                break
        self.rows = self.count * self.group
        self.query_term = lowering(queries, (*matrix, self.row, self.step)) * node.op.scale
        at, self._raw = (*matrix, self.row, self.key), Load(FLOAT32, "raw", self.key)
        self.score = formula_term(node.op.before, self._raw, node, at, lowering)
        weight = Load(FLOAT32, "weight", self.key) * Load(FLOAT32, "factor", 0)
        self.normalize = Store(FLOAT32, "weight", self.key, formula_term(node.op.after, weight, node, at, lowering))
        lowering.given[node] = Load(FLOAT32, "result", self.column)
        self.epilogue = lowering.store(0, index_in_output(signature, node, (*matrix, self.row, self.column)))

    @property
    def work(self) -> Dim:
        width = self.depth + (self.columns if self.has_values else 0)
        return self.head.extent * self.length * (self.rows * (width // 4 + _WORK_PER_SCORE) + 2 * width)

    @property
    def is_streamed(self) -> Dim:
        """1 where a few queries meet a cache of other keys, and else 0."""
        if not self.has_values or self.length == self.count or not dims.is_static([self.depth, self.columns]):
            return 0
        if min(strides.contiguity([self.key_term], self.step), strides.contiguity([self.value_term], self.column)) < 1:
            return 0
        return dims.minimum(dims.maximum(self.most_streamed_rows + 1 - self.rows, 0), 1)

    @property
    def most_streamed_rows(self) -> int:
        return max(_MOST_STREAMED_ROWS, self.group)

    @property
    def visibility(self) -> Term | None:
        """Where it is false, a key's weight is 0 whatever its score."""
        match self.score:
            case Apply(_, scalar.SELECT, [condition, _, Literal(_, hidden)]) if hidden == -math.inf:
                is_shown = condition
            case Apply(_, scalar.SELECT, [condition, Literal(_, hidden), _]) if hidden == -math.inf:
                is_shown = condition ^ True
            case _:
                return None
        return is_shown if self.is_linear and self._raw not in terms.walk(is_shown) else None
