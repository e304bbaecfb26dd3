"""Turns the nodes of a signature into terms."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from niello.compiler.loops import strides
from niello.ir import dims, terms
from niello.ir.dims import Dim, Shape, Variable
from niello.ir.dtypes import INT64
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Gather, Input, Map, View
from niello.ir.signature import Signature
from niello.ir.terms import At, Fold, Load, Lookup, Position, Row, Store, Term

# Keeping a row costs a store and a load for each element, and a pass of its own.
_CHEAPEST_KEPT = 4


class Variables:
    """Makes loop variables with distinct names."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def one(self, extent: Dim) -> Variable:
        # No size's text can look like this, whatever the user calls it.
        return Variable(f"i{next(self._numbers)}\N{MODIFIER LETTER PRIME}", extent)

    def new(self, extents: Sequence[Dim]) -> Shape:
        return tuple(0 if extent == 1 else self.one(extent) for extent in extents)


class Lowering:
    """A Reader. Nodes in `given` are replaced by those terms, and those in `buffers` are loaded from there.

    Each row of a node in `kept` is computed once.
    """

    def __init__(self, signature: Signature, kept: Collection[Node] = ()) -> None:
        self.signature, self.fresh = signature, Variables()
        self.given: dict[Node, Term] = {}
        self.buffers = {node: node.op.name for node in signature.inputs if isinstance(node.op, Input)}
        self._kept = kept
        self._terms: dict[tuple[Node, Shape], Term] = {}
        self._entry_rows: dict[Dim, Dim] = {}
        self._rows: dict[tuple[Node, Shape], Row] = {}

    def __call__(self, operand: Node, index: Sequence[Dim]) -> Term:
        key = operand, tuple(index)
        if key not in self._terms:
            is_kept = operand in self._kept
            self._terms[key] = At(operand.dtype, self._row(*key), index[-1]) if is_kept else self._element(*key)
        return self._terms[key]

    def replace(self, node: Node, term: Term) -> None:
        """From now on, `term` stands for the node."""
        self.given[node] = term
        self._terms = {key: known for key, known in self._terms.items() if key[0] is not node}

    def variables(self, extents: Sequence[Dim]) -> Shape:
        return self.fresh.new(extents)

    def entries(self, offsets: Node, row: Dim, count: Dim) -> Variable:
        entry = self.fresh.one(count)
        self._entry_rows[entry] = row
        return entry

    def row_of(self, offsets: Node, entry: Dim) -> Dim:
        return self._entry_rows[entry]

    def lookup(self, node: Node, positions: Sequence[Term], shape: Shape, body: Callable[[Shape], Term]) -> Term:
        index: list[Dim] = []
        checked = []
        for position, extent in zip(positions, shape):
            known = _known_index(position)
            if known is not None and dims.at_most(0, known) and dims.at_most(known + 1, extent):
                index.append(known)
            else:
                index.append(variable := self.fresh.one(extent))
                checked.append((variable, position))
        result = body(tuple(index))
        outside = node.op.outside if isinstance(node.op, Gather) else "error" if node.op.overwrites else "impossible"
        check = self.signature.checks.index(node) if outside == "error" else None
        for variable, position in reversed(checked):
            wide = terms.convert(position, INT64)
            result = Lookup(result.dtype, variable, wide, result, check, is_trusted=outside == "impossible")
        return result

    def store(self, number: int, index: Sequence[Dim], value: Term | None = None) -> Store:
        """Write one element of an output."""
        output = self.signature.outputs[number]
        offset = dims.flatten(index, output.shape)
        return Store(output.dtype, f"out{number}", offset, self(output, index) if value is None else value)

    def rows_worth_keeping(self) -> list[Node]:
        """The costly nodes that the terms made so far compute again in several passes along one row."""
        reads: dict[Node, list[Shape]] = defaultdict(list)
        for node, index in self._terms:
            reads[node].append(index)
        users = _user_counts(self.signature)
        costs: dict[Node, int] = {}
        kept = []
        for node in self.signature.nodes:
            own = node.op.function.cost if isinstance(node.op, Map) else 0 if isinstance(node.op, View) else 1
            costs[node] = 0 if isinstance(node.op, Broadcast) else own + sum(map(costs.__getitem__, set(node.inputs)))
            if costs[node] >= _CHEAPEST_KEPT and users[node] > 1 and _are_passes_over_one_row(node, reads[node]):
                kept.append(node)
                costs[node] = 1
        return kept

    def _element(self, node: Node, index: Shape) -> Term:
        if node in self.given:
            return self.given[node]
        if node in self.buffers:
            return Load(node.dtype, self.buffers[node], dims.flatten(index, node.shape))
        term = node.op.element(node, index, self)
        if isinstance(term, Fold) and not isinstance(node.op, View):
            variables, (body,) = strides.tidy(term.variables, [term.body], self.fresh.one)
            return Fold(term.dtype, term.op, variables, body)
        return term

    def _row(self, node: Node, index: Shape) -> Row:
        key = node, index[:-1]
        if key not in self._rows:
            column = self.fresh.one(node.shape[-1])
            body = self._element(node, (*index[:-1], column))
            self._rows[key] = Row(node.dtype, f"row{len(self._rows)}", column, body)
        return self._rows[key]


def _known_index(position: Term) -> Dim | None:
    if isinstance(position, terms.Literal):
        return int(position.value)
    return position.index if isinstance(position, Position) else None


def _user_counts(signature: Signature) -> Mapping[Node, int]:
    counts: dict[Node, int] = defaultdict(int)
    for node in signature.nodes:
        for operand in set(node.inputs):
            counts[operand] += 1
    return counts


def _are_passes_over_one_row(node: Node, indices: Sequence[Shape]) -> bool:
    if len(indices) < 2 or len({index[:-1] for index in indices}) > 1:
        return False
    return all(isinstance(index[-1], Variable) and index[-1].extent == node.shape[-1] for index in indices)
