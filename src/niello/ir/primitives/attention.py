"""Attention as one primitive. No front end makes it: the compiler recognises it, so that no score reaches memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from niello.ir import scalar, terms
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import Array, DType
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.primitives.elementwise import Cast, Map
from niello.ir.scalar import ScalarOp
from niello.ir.terms import Term

# Each step is a scalar operation, or a type to cast to, and the numbers of its operands. 0 is the formula's argument,
# k > 0 the result of step k, and ~k the attention's k-th extra operand. The last step gives the formula's value.
Formula = tuple[tuple[ScalarOp | DType, tuple[int, ...]], ...]
T = TypeVar("T")


@dataclass(frozen=True)
class Attention(Primitive):
    """`after(softmax(before(scale * queries @ keys))) @ values`, with the softmax along each row.

    Queries are [*batch, rows, depth], keys [*batch, depth, length] and values [*batch, length, columns]. Any further
    operands, such as masks, are [*batch, rows, length], and are for the two formulas to read.
    """

    scale: float
    before: Formula
    after: Formula
    repeats = is_product = True
    first_extra: ClassVar[int] = 3

    def infer(self, *operands: Node) -> Type:
        queries, _, values, *_ = operands
        return queries.dtype, (*queries.shape[:-1], values.shape[-1])

    def reference(self, queries: Array, keys: Array, *others: Array) -> Array:
        return np.asarray(self._weights(queries, keys, others[1:]) @ others[0])

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        *batch, _, column = index
        weight_of, (key,) = self._weigher(node, index[:-1], read), read.variables(node.inputs[1].shape[-1:])
        return terms.fold(scalar.ADD, (key,), weight_of(key) * read(node.inputs[2], (*batch, key, column)))

    def _weights(self, queries: Array, keys: Array, extras: Sequence[Array]) -> Array:
        scores = _evaluate(self.before, (queries * self.scale) @ keys, extras, _on_arrays)
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        weights *= 1 / weights.sum(-1, keepdims=True)
        return _evaluate(self.after, weights, extras, _on_arrays)

    def _weigher(self, node: Node, row: Shape, read: Reader) -> Callable[[Dim], Term]:
        """A function from a key to its weight in one row, which is an index of the batch and the queries."""
        queries, keys, *_ = node.inputs

        def score(key: Dim) -> Term:
            (step,) = read.variables(queries.shape[-1:])
            part = read(queries, (*row, step)) * self.scale * read(keys, (*row[:-1], step, key))
            return formula_term(self.before, terms.fold(scalar.ADD, (step,), part), node, (*row, key), read)

        def weight_of(key: Dim) -> Term:
            weight = terms.apply(scalar.EXP, score(key) - largest) * (1 / total)
            return formula_term(self.after, weight, node, (*row, key), read)

        first, second = read.variables(keys.shape[-1:] * 2)
        largest = terms.fold(scalar.MAX, (first,), score(first))
        total = terms.fold(scalar.ADD, (second,), terms.apply(scalar.EXP, score(second) - largest))
        return weight_of


@dataclass(frozen=True)
class AttentionWeights(Attention):
    """An attention without its values, for a model that returns the weights. They are [*batch, rows, length]."""

    first_extra = 2

    def infer(self, *operands: Node) -> Type:
        queries, keys, *_ = operands
        return queries.dtype, (*queries.shape[:-1], keys.shape[-1])

    def reference(self, queries: Array, keys: Array, *others: Array) -> Array:
        return self._weights(queries, keys, others)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return self._weigher(node, index[:-1], read)(index[-1])


def formula_term(formula: Formula, argument: Term, attention: Node, index: Shape, read: Reader) -> Term:
    """One of the attention's formulas at one `index` of the scores."""
    assert isinstance(attention.op, Attention)
    extras = attention.inputs[attention.op.first_extra :]
    return _evaluate(formula, argument, [read(extra, index) for extra in extras], _on_terms)


def _evaluate(
    formula: Formula, argument: T, extras: Sequence[T], apply: Callable[[ScalarOp | DType, Sequence[T]], T]
) -> T:
    results = [argument]
    for op, numbers in formula:
        results.append(apply(op, [results[k] if k >= 0 else extras[~k] for k in numbers]))
    return results[-1]


def _on_arrays(op: ScalarOp | DType, operands: Sequence[Array]) -> Array:
    return (Map(op) if isinstance(op, ScalarOp) else Cast(op)).reference(*operands)


def _on_terms(op: ScalarOp | DType, operands: Sequence[Term]) -> Term:
    return terms.apply(op, *operands) if isinstance(op, ScalarOp) else terms.convert(operands[0], op)
