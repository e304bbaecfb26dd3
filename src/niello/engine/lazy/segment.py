"""Builds the graph of a segment: its operands become inputs, and each result that is still held gets a layout."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from niello.engine.lazy.storage import PatternStore
from niello.engine.lazy.values import Lazy, Operation
from niello.ir import dims, sparse
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT32, DType
from niello.ir.graph import Graph, in_order
from niello.ir.primitives import Gather, Overwrite, Relist, Scatter, Total
from niello.ir.sparse import Listing, Matrix, Pattern, Slab, SparseBuilder, Vector, restructuring
from niello.ir.sparse.functions import is_uniform, spread, sum_of

Statement = tuple[Lazy, tuple[Lazy, ...]]  # A result, and its operands in the forms chosen for them.

# The two changes of form. What they do is all in how their results are stored.
BY_COLUMNS = Operation("transpose", restructuring.reorient)
RELIST = Operation("list entries", lambda vector: vector)


def _edges_from(vector: Vector, matrix: Matrix) -> Vector:
    offsets, height = matrix.pattern.offsets, matrix.pattern.height
    degrees = Vector.full(shapes.narrow(offsets, 0, 1, height) - shapes.narrow(offsets, 0, 0, height), height)
    edges = sparse.reduce(sparse.intersect(vector, degrees, lambda _, degree: degree.values), sum_of(INT32))
    return Vector.full(edges.values, 1)


# How many entries the matrix has in those of its stored rows that the vector names.
EDGES_FROM = Operation("count edges", _edges_from)


@dataclass(frozen=True)
class Outcome:
    """Where a result is left. Its tensors are the outputs named "result{statement}.{field}"."""

    statement: int
    kind: Literal["empty", "scalar", "spare", "in place", "matrix"]
    source: int = -1  # The spare that it fills, the input that it overwrites, or one whose pattern it has.
    is_uniform: bool = False


@dataclass(frozen=True)
class Spare:
    """A store that the plan fills. Its tensors are named "slab{number}.{field}" if it is listed."""

    dtype: DType
    size: Dim
    slab: int | None


@dataclass
class Segment:
    """Inputs are named "in{number}.{field}", and sizes "in{number}.{axis}" or "in{number}.entries".

    A push, a relisting and an update in place write only some elements, and count on what their buffer held before.
    So each must write to the output that is bound to the very store that it overwrites: that of a slab or of a result
    "in place". Any other result with the same values needs a copy, since a spare holds whatever it was last used for.
    """

    graph: Graph
    outcomes: list[Outcome] = field(default_factory=list)
    spares: list[Spare] = field(default_factory=list)


def build(statements: Sequence[Statement], inputs: Sequence[Lazy], held: Container[Lazy]) -> Segment:
    """`held` has those operands and results that are still needed afterwards."""
    segment = _Builder(inputs, held, updates_in_place=True).build(statements)
    nodes = segment.graph.nodes
    can_fail = segment.graph.measures or any(isinstance(x.op, Scatter) or x.op == Gather() for x in nodes)
    if can_fail and any(outcome.kind == "in place" for outcome in segment.outcomes):
        return _Builder(inputs, held, updates_in_place=False).build(statements)
    return segment


def frontiers(statements: Sequence[Statement]) -> dict[str, int]:
    """The entries of each product's vector, by the product's label. A pending vector is dense, and counts as full."""
    found = {}
    for (result, operands), label in zip(statements, _labels(statements)):
        if result.operation and result.operation.product:
            vector = operands[result.operation.product.vector]
            found[label] = vector.shape[0] if vector.operation else vector.count
    return found


def _labels(statements: Sequence[Statement]) -> Iterator[str]:
    """The operations' names. Products after the first are numbered, so that a trace can tell them apart."""
    products = 0
    for result, _ in statements:
        assert result.operation is not None
        name, is_product = result.operation.name, result.operation.product is not None
        products += is_product
        yield f"{name} {products}" if is_product and products > 1 else name


class _Builder:
    def __init__(self, inputs: Sequence[Lazy], held: Container[Lazy], updates_in_place: bool) -> None:
        self._builder, self._held = SparseBuilder(), held
        self._outputs: dict[str, Value] = {}
        self._spares: list[Spare] = []
        self._adopted: dict[Slab, int] = {}
        self._patterns: dict[PatternStore, tuple[Pattern, int]] = {}
        self._counts: dict[Vector, Value] = {}
        self._symbols: dict[Lazy, Any] = {x: self._declare(number, x) for number, x in enumerate(inputs)}
        self._overwritable = {
            self._symbols[x].base: number
            for number, x in enumerate(inputs)
            if updates_in_place and x not in held and len(x.shape) == 1 and x.count
        }

    def build(self, statements: Sequence[Statement]) -> Segment:
        outcomes = []
        for number, ((result, operands), label) in enumerate(zip(statements, _labels(statements))):
            operation = result.operation
            assert operation is not None
            with self._builder.labelled(label):
                symbol = operation.build(*map(self._symbols.__getitem__, operands))
                assert symbol.dtype == result.dtype, f"{operation.name} gives {symbol.dtype}, not {result.dtype}"
                if result in self._held:
                    outcome, symbol = self._store(number, symbol, result)
                    outcomes.append(outcome)
            self._symbols[result] = symbol
        # A slab that only passes a value on must still come back with its count, to be cleared later.
        needed = set(in_order([*self._builder.measured, *(value.node for value in self._outputs.values())]))
        for _, filled in self._builder.slabs:
            if filled not in self._adopted and filled.values.node.inputs[0] in needed:
                self._adopt(filled)
        # Of several outputs with the same values, the first is computed and the others are copied from it.
        own = tuple(f"result{outcome.statement}." for outcome in outcomes if outcome.kind == "in place")
        first = {name: value for name, value in self._outputs.items() if name.startswith(("slab", *own))}
        return Segment(self._builder.finish(first | self._outputs), outcomes, self._spares)

    def _declare(self, number: int, value: Lazy) -> Vector | Matrix:
        builder, form = self._builder, value.form
        assert form is not None
        shape: list[Dim] = [dims.size(f"in{number}.{axis}") for axis in range(len(form.shape))]

        def tensor(name: str, dtype: DType, length: Dim) -> Value:
            return builder.input(f"in{number}.{name}", dtype, [length])

        if form.layout == "empty":
            if len(shape) == 2:
                return Matrix.empty(builder, form.dtype, *shape)
            return Vector.empty(builder, form.dtype, dims.product(shape))
        if not shape:
            return Vector.full(tensor("scalar", form.dtype, 1), 1)
        if len(shape) == 2:
            if value.store.pattern not in self._patterns:
                height, width = shape[:: -1 if form.layout == "columns" else 1]
                length = height * width if form.fullness == "all" else dims.size(f"in{number}.entries")
                columns = tensor("columns", INT32, length)
                made = Pattern(tensor("offsets", INT32, height + 1), columns, height, width, form.fullness)
                self._patterns[value.store.pattern] = made, number
            pattern = self._patterns[value.store.pattern][0]
            values = tensor("values", form.dtype, 1 if form.is_uniform else pattern.length)
            return Matrix(values, builder.constant([True]), pattern, form.layout == "columns")
        (size,), count = shape, tensor("count", INT32, 1)
        base = Vector.full(tensor("values", form.dtype, size), size)
        if form.layout != "full":
            listing = Listing(tensor("indices", INT32, size), count) if form.layout == "list" else None
            base = Vector(base.values, tensor("present", BOOL, size), size, listing)
        self._counts[base] = count
        return replace(base, base=base)

    def _store(self, number: int, symbol: Any, result: Lazy) -> tuple[Outcome, Any]:
        """Also returns the symbol that later statements should use."""
        prefix = f"result{number}"
        if symbol.is_empty:
            return Outcome(number, "empty"), symbol
        if not result.shape:
            self._emit(prefix, 1, scalar=symbol.values, count=cast(symbol.present, INT32))
            return Outcome(number, "scalar"), symbol
        if isinstance(symbol, Matrix):
            return self._store_matrix(number, symbol if result.operation is BY_COLUMNS else sparse.by_rows(symbol))
        # A full vector has no bitmap to take entries out of.
        can_update = symbol.base in self._overwritable and (symbol.has_no_gaps or not symbol.base.has_no_gaps)
        if can_update and symbol.changes and not symbol.support:
            return self._update_in_place(number, symbol)
        if symbol.support or result.operation is RELIST:
            stored = symbol
            if symbol.slab is None or symbol.slab in self._adopted:
                operands = spread(symbol.present, symbol.size), spread(symbol.values, symbol.size)
                stored = self._builder.fill_slab(Relist(), symbol.dtype, symbol.size, *operands, *symbol.support or ())
            return Outcome(number, "spare", self._adopt(stored.slab)), replace(symbol, stored=stored)
        self._emit(prefix, symbol.size, values=symbol.values)
        if not symbol.has_no_gaps:
            self._emit(prefix, symbol.size, present=symbol.present)
            self._emit(prefix, 1, count=self._count(cast(symbol.present, INT32), symbol.size))
        self._spares.append(Spare(symbol.dtype, symbol.size, None))
        return Outcome(number, "spare", len(self._spares) - 1), symbol

    def _update_in_place(self, number: int, symbol: Vector) -> tuple[Outcome, Vector]:
        base, changes, size, prefix = symbol.base, symbol.changes, symbol.size, f"result{number}"
        assert base is not None and changes is not None

        def overwrite(old: Value, new: Value) -> Value:
            return old.then(Overwrite(), self._builder.broadcast(new, old.shape), *changes)

        stored = Vector.full(overwrite(base.values, symbol.values), size)
        self._emit(prefix, None, values=stored.values)
        if not base.has_no_gaps:
            stored = Vector(stored.values, overwrite(base.present, symbol.present), size)
            growth = self._count(cast(symbol.present, INT32) - cast(base.present, INT32), size, *changes)
            self._emit(prefix, None, present=stored.present, count=self._counts[base] + growth)
        outcome = Outcome(number, "in place", self._overwritable.pop(base))
        return outcome, replace(symbol, stored=stored)

    def _store_matrix(self, number: int, symbol: Matrix) -> tuple[Outcome, Matrix]:
        stored, prefix = sparse.compact(symbol), f"result{number}"
        pattern, values = stored.pattern, stored.values
        owner = next((owner for known, owner in self._patterns.values() if known is pattern), -1)
        self._emit(prefix, 1 if is_uniform(values) else pattern.length, values=values)
        if owner < 0:
            self._emit(prefix, None, offsets=pattern.offsets, columns=pattern.columns)
        return Outcome(number, "matrix", owner, is_uniform=is_uniform(values)), replace(symbol, stored=stored)

    def _adopt(self, filled: Slab) -> int:
        slab = [after for _, after in self._builder.slabs].index(filled)
        self._emit(f"slab{slab}", None, **filled._asdict())
        self._adopted[filled] = len(self._spares)
        self._spares.append(Spare(filled.values.dtype, filled.values.shape[0], slab))
        return self._adopted[filled]

    def _count(self, ones: Value, size: Dim, *listing: Value) -> Value:
        return spread(ones, size).then(Total(sum_of(INT32)), *listing)

    def _emit(self, prefix: str, length: Dim | None, **tensors: Value) -> None:
        for name, value in tensors.items():
            self._outputs[f"{prefix}.{name}"] = value if length is None else spread(value, length)
