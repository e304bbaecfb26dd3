"""Builds the graph of a segment: its operands become inputs, and each result that is still held gets a layout."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from niello.engine.lazy.storage import PatternStore
from niello.engine.lazy.values import Lazy, Operation
from niello.ir import dims, sparse
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT32, INT64, DType
from niello.ir.graph import Graph, in_order
from niello.ir.primitives import Gather, Link, LocalMoves, Overwrite, Relist, Scatter, Total
from niello.ir.sparse import Listing, Matrix, Pattern, Slab, SparseBuilder, Vector, restructuring
from niello.ir.sparse.collections import parts, where_listed
from niello.ir.sparse.functions import is_uniform, spread, sum_of

Statement = tuple[Lazy, tuple[Lazy, ...]]  # A result, and its operands in the forms chosen for them.

# The two changes of form. What they do is all in how their results are stored.
BY_COLUMNS = Operation("transpose", restructuring.reorient)
RELIST = Operation("list entries", lambda vector: vector)


def _edges_from(vector: Vector, matrix: Matrix) -> Vector:
    offsets, height = matrix.pattern.offsets, matrix.pattern.height
    degrees = Vector.full(shapes.narrow(offsets, 0, 1, height) - shapes.narrow(offsets, 0, 0, height), height)
    edges = sparse.reduce(sparse.intersect(vector, degrees, lambda _, degree: degree.values), sum_of(offsets.dtype))
    return Vector.full(edges.values, 1)


# How many entries the matrix has in those of its stored rows that the vector names.
EDGES_FROM = Operation("count edges", _edges_from)


@dataclass(frozen=True)
class Computed:
    """An input of the segment. A result whose home this is overwrites it."""

    number: int


@dataclass(frozen=True)
class Spare:
    """A vector store from a pool, which the plan fills."""

    number: int
    dtype: DType
    size: Dim
    is_listed: bool


@dataclass(frozen=True)
class NewScalar:
    statement: int


@dataclass(frozen=True)
class NewMatrix:
    statement: int
    pattern_of: Computed | None  # If it needs no pattern of its own.
    is_uniform: bool
    is_long: bool


Home = Computed | Spare | NewScalar | NewMatrix
Field = StrEnum("Field", "VALUES PRESENT INDICES OFFSETS COLUMNS SCALAR COUNT USED")  # The last three are numbers.


class Role(NamedTuple):
    home: Home
    field: Field


class Segment(NamedTuple):
    """A push, a relisting and an update in place write only some elements, and count on what their buffer held before.

    So each must write to the output that is bound to the very store that it overwrites: a listed Spare or a Computed.
    Any other result with the same values needs a copy, since a spare holds whatever it was last used for.
    """

    graph: Graph
    roles: dict[str, Role]  # What each input and output of the graph is, but for slabs that nothing fills.
    homes: dict[int, Home | None]  # For each statement whose result is held. One that is sure to be empty has none.
    spares: list[Spare]

    @property
    def extended(self) -> list[Computed]:
        """Those of the overwritten inputs that keep their listings."""
        return [home for home in self.overwritten if Role(home, Field.USED) in self.roles.values()]

    @property
    def overwritten(self) -> list[Computed]:
        return [home for home in self.homes.values() if isinstance(home, Computed)]


def is_written_in_part(home: Home) -> bool:
    return isinstance(home, Computed) or (isinstance(home, Spare) and home.is_listed)


def sizes_of(number: int, value: Lazy) -> dict[str, int]:
    """The sizes that an input gives the graph, by name: its axes, and then a matrix's entries."""
    sizes = {f"in{number}.{axis}": size for axis, size in enumerate(value.shape)}
    return sizes | {f"in{number}.entries": value.count} if len(sizes) == 2 else sizes


def build(
    statements: Sequence[Statement], inputs: Sequence[Lazy], held: Container[Lazy], most_entries: int | None
) -> Segment:
    """`held` has those operands and results that are still needed afterwards."""
    segment = _Builder(SparseBuilder(most_entries), statements, inputs, held, updates_in_place=True).build()
    nodes = segment.graph.nodes
    can_fail = segment.graph.measures or any(
        isinstance(x.op, Scatter | Link | LocalMoves) or x.op == Gather() for x in nodes
    )
    if can_fail and segment.overwritten:
        return _Builder(SparseBuilder(most_entries), statements, inputs, held, updates_in_place=False).build()
    return segment


def frontiers(statements: Sequence[Statement]) -> dict[tuple[str, str], Lazy]:
    """Each product's vector, by the way that it takes and its name."""
    found = {}
    for (result, operands), label in zip(statements, _labels(statements)):
        if product := result.operation and result.operation.product:
            vector, form = operands[product.vector], operands[product.matrix].form
            is_by_columns = (form is not None and form.layout == "columns") != product.is_transposed
            pushes = is_by_columns and vector.form is not None and vector.form.layout == "list"
            found["push" if pushes else "pull", label] = vector
    return found


def _labels(statements: Sequence[Statement]) -> Iterator[str]:
    """The operations' names. Products after the first are numbered, so that a trace can tell them apart."""
    products = 0
    for result, _ in statements:
        assert result.operation is not None
        name, is_product = result.operation.name, result.operation.product is not None
        products += is_product
        yield f"{name} {products}" if is_product and products > 1 else name


def _entries_at(symbol: Vector, listing: Sequence[Value]) -> list[Value]:
    return [spread(where_listed(x, listing), symbol.size) for x in (symbol.present, symbol.values)]


class _Builder:
    def __init__(
        self,
        builder: SparseBuilder,
        statements: Sequence[Statement],
        inputs: Sequence[Lazy],
        held: Container[Lazy],
        updates_in_place: bool,
    ) -> None:
        self._builder, self._statements, self._held = builder, statements, held
        # A transpose may have its matrix's pattern. With that it would take the same axes, and so the wrong keys.
        self._shares_patterns = not any(result.operation and result.operation.reads_keys for result, _ in statements)
        self._outputs: dict[str, Value] = {}
        self._roles: dict[str, Role] = {}
        self._spares: list[Spare] = []
        self._adopted: dict[Slab, Spare] = {}
        self._patterns: dict[PatternStore | int, tuple[Pattern, Computed]] = {}
        self._counts: dict[Vector, Value] = {}
        self._symbols: dict[Lazy, Any] = {x: self._declare(number, x) for number, x in enumerate(inputs)}
        self._overwritable = {
            self._symbols[x].base: Computed(number)
            for number, x in enumerate(inputs)
            if updates_in_place and x not in held and len(x.shape) == 1 and x.count
        }

    def build(self) -> Segment:
        homes = {}
        for number, ((result, operands), label) in enumerate(zip(self._statements, _labels(self._statements))):
            operation = result.operation
            assert operation is not None
            with self._builder.labelled(label):
                symbol = operation.build(*map(self._symbols.__getitem__, operands))
                assert symbol.dtype == result.dtype, f"{operation.name} gives {symbol.dtype}, not {result.dtype}"
                if result in self._held:
                    homes[number], symbol = self._store(number, symbol, result)
            self._symbols[result] = symbol
        # A slab that only passes a value on must still come back with its count, to be cleared later.
        needed = set(in_order([*self._builder.measured, *(value.node for value in self._outputs.values())]))
        for _, filled in self._builder.slabs:
            if filled not in self._adopted and filled.values.node.inputs[0] in needed:
                self._adopt(filled)
        # Of several outputs with the same values, the first is computed and the others are copied from it.
        first = {name: value for name, value in self._outputs.items() if is_written_in_part(self._roles[name].home)}
        return Segment(self._builder.finish(first | self._outputs), self._roles, homes, self._spares)

    def _declare(self, number: int, value: Lazy) -> Vector | Matrix:
        builder, form = self._builder, value.form
        assert form is not None
        sizes: list[Dim] = [*map(dims.size, sizes_of(number, value))]
        shape = sizes[: len(form.shape)]

        def tensor(field: Field, dtype: DType, length: Dim) -> Value:
            self._roles[name := f"in{number}.{field}"] = Role(Computed(number), field)
            return builder.input(name, dtype, [length])

        if form.layout == "empty":
            if len(shape) == 2:
                return Matrix.empty(builder, form.dtype, *shape)
            return Vector.empty(builder, form.dtype, dims.product(shape))
        if not shape:
            return Vector.full(tensor(Field.SCALAR, form.dtype, 1), 1)
        if len(shape) == 2:
            if (key := value.store.pattern if self._shares_patterns else number) not in self._patterns:
                height, width = shape[:: -1 if form.layout == "columns" else 1]
                length = height * width if form.fullness == "all" else sizes[-1]
                columns = tensor(Field.COLUMNS, INT32, length)
                offsets = tensor(Field.OFFSETS, INT64 if value.store.pattern.is_long else INT32, height + 1)
                made = Pattern(offsets, columns, height, width, form.fullness)
                self._patterns[key] = made, Computed(number)
            pattern = self._patterns[key][0]
            values = tensor(Field.VALUES, form.dtype, 1 if form.is_uniform else pattern.length)
            return Matrix(values, builder.constant([True]), pattern, form.layout == "columns")
        (size,), count = shape, tensor(Field.COUNT, INT32, 1)
        base = Vector.full(tensor(Field.VALUES, form.dtype, size), size)
        if form.layout != "full":
            listing = Listing(tensor(Field.INDICES, INT32, size), count) if form.layout == "list" else None
            base = Vector(base.values, tensor(Field.PRESENT, BOOL, size), size, listing)
            builder.bitmaps |= {listing.indices.node: base.present.node} if listing else {}
        self._counts[base] = count
        return replace(base, base=base)

    def _store(self, number: int, symbol: Any, result: Lazy) -> tuple[Home | None, Any]:
        """Also returns the symbol that later statements should use."""
        if symbol.is_empty:
            return None, symbol
        if not result.shape:
            self._emit(NewScalar(number), 1, scalar=symbol.values, count=cast(symbol.present, INT32))
            return NewScalar(number), symbol
        if isinstance(symbol, Matrix):
            return self._store_matrix(number, symbol if result.operation is BY_COLUMNS else sparse.by_rows(symbol))
        # A full vector has no bitmap to take entries out of.
        can_update = symbol.base in self._overwritable and (symbol.has_no_gaps or not symbol.base.has_no_gaps)
        if can_update and symbol.changes and not symbol.support:
            return self._update_in_place(symbol)
        if symbol.support or result.operation is RELIST:
            stored = symbol
            if symbol.slab is None or symbol.slab in self._adopted:
                operands = _entries_at(symbol, symbol.support or ())
                stored = self._builder.fill_slab(Relist(), symbol.dtype, symbol.size, *operands, *symbol.support or ())
            return self._adopt(stored.slab), replace(symbol, stored=stored)
        self._spares.append(spare := Spare(len(self._spares), symbol.dtype, symbol.size, is_listed=False))
        self._emit(spare, symbol.size, values=symbol.values)
        if not symbol.has_no_gaps:
            self._emit(spare, symbol.size, present=symbol.present)
            self._emit(spare, 1, count=self._count(cast(symbol.present, INT32), symbol.size))
        return spare, symbol

    def _update_in_place(self, symbol: Vector) -> tuple[Computed, Vector]:
        base, changes, size = symbol.base, symbol.changes, symbol.size
        assert base is not None and changes is not None
        if base.support and symbol.only_adds and changes is not base.support:
            operands = base.values, base.present, *base.support, *_entries_at(symbol, changes), *changes
            slab = Slab(*parts(self._builder.apply(Relist(extends=True), *operands)))
            self._emit(home := self._overwritable.pop(base), None, **slab._asdict())
            return home, replace(
                symbol, stored=Vector(slab.values, slab.present, size, Listing(slab.indices, slab.used))
            )

        def overwrite(old: Value, new: Value) -> Value:
            return old.then(Overwrite(), self._builder.broadcast(where_listed(new, changes), old.shape), *changes)

        home, stored = self._overwritable.pop(base), Vector.full(overwrite(base.values, symbol.values), size)
        self._emit(home, None, values=stored.values)
        if not base.has_no_gaps:
            stored = Vector(stored.values, overwrite(base.present, symbol.present), size)
            growth = self._count(cast(symbol.present, INT32) - cast(base.present, INT32), size, *changes)
            self._emit(home, None, present=stored.present, count=self._counts[base] + growth)
        return home, replace(symbol, stored=stored)

    def _store_matrix(self, number: int, symbol: Matrix) -> tuple[NewMatrix, Matrix]:
        stored = sparse.compact(symbol)
        pattern, values = stored.pattern, stored.values
        owner = next((owner for known, owner in self._patterns.values() if known is pattern), None)
        home = NewMatrix(number, owner, is_uniform(values), pattern.offsets.dtype == INT64)
        self._emit(home, 1 if home.is_uniform else pattern.length, values=values)
        if owner is None:
            self._emit(home, None, offsets=pattern.offsets, columns=pattern.columns)
        return home, replace(symbol, stored=stored)

    def _adopt(self, filled: Slab) -> Spare:
        spare = self._adopted[filled] = Spare(len(self._spares), filled.values.dtype, filled.values.shape[0], True)
        self._spares.append(spare)
        given = next(before for before, after in self._builder.slabs if after == filled)
        self._roles |= {value.node.op.name: Role(spare, Field(field)) for field, value in given._asdict().items()}
        self._emit(spare, None, **filled._asdict())
        return spare

    def _count(self, ones: Value, size: Dim, *listing: Value) -> Value:
        return spread(where_listed(ones, listing), size).then(Total(sum_of(INT32)), *listing)

    def _emit(self, home: Home, length: Dim | None, **tensors: Value) -> None:
        for field, value in tensors.items():
            self._roles[name := f"out{len(self._outputs)}.{field}"] = Role(home, Field(field))
            self._outputs[name] = value if length is None else spread(value, length)
