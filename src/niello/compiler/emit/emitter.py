"""The one emitter: turns terms into scalar or vector instructions, under whatever loops surround them."""

from __future__ import annotations

import copy
import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

from niello.compiler.emit import machine, registers
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.pointers import Memory, Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant, lane_numbers, word
from niello.compiler.emit.sums import LONGEST_RUN
from niello.compiler.loops import strides
from niello.ir import dims, dtypes, scalar
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import INT64
from niello.ir.terms import (
    Apply,
    At,
    Convert,
    Fold,
    Literal,
    Load,
    Lookup,
    Position,
    Reinterpret,
    Row,
    Store,
    Term,
    Within,
)

Span = tuple[Reg | int, Reg | int]
Report = Callable[[int, Reg, Reg], None]  # Takes the number of a check that failed, the index and the extent.


@dataclass(frozen=True)
class Lanes:
    """The loop whose iterations run side by side."""

    variable: Variable
    width: int
    mask: Reg | None
    varying: frozenset[str]  # The variables that differ between lanes.


class Scope:
    """A point in the generated code, with the variables and values that are available there.

    A term is a vector if it depends on the lanes' variable, and a scalar otherwise.
    """

    def __init__(self, sizes: Mapping[str, Reg], buffers: Mapping[str, Memory], report: Report, width: int) -> None:
        """`width` is for the loops that terms bring themselves; SCALAR leaves them unvectorised."""
        self._variables = dict(sizes)
        self._buffers = dict(buffers)
        self._report = report
        self._width = width
        self._known: ChainMap[Any, Any] = ChainMap()
        self._lanes: Lanes | None = None

    @property
    def mask(self) -> Reg | None:
        """The lanes that are in use, if not all are."""
        return self._lanes.mask if self._lanes else None

    def bind(self, variables: Mapping[Variable, Reg] | None = None, **buffers: Memory) -> Self:
        """A scope inside this one."""
        inner = copy.copy(self)
        inner._variables = self._variables | {variable.name: value for variable, value in (variables or {}).items()}
        inner._buffers = self._buffers | buffers
        inner._known = self._known.new_child()
        return inner

    def moved(self, variable: Variable, value: Reg) -> Scope:
        """A scope inside this one, in which a bound variable has another value. Nothing is known there yet."""
        inner = self.bind({variable: value})
        inner._known = ChainMap()
        return inner

    def given(self, term: Term, value: Reg) -> Self:
        """A scope inside this one, in which `term` is not computed, but is `value`."""
        inner = self.bind()
        inner.assume(term, value)
        return inner

    def steps(self, variable: Variable, width: int, span: Span | None = None, masked: bool = False) -> Iterator[Scope]:
        """Loop over `variable`, `width` values at a time. The body may be emitted again for a ragged end.

        A static ragged end is a narrower vector, unless `masked` asks for the full width.
        """
        extent = variable.extent
        if span is None and isinstance(extent, int) and width:
            whole, rest = extent - extent % width, extent % width
            if whole:
                yield from self._whole_steps(variable, width, 0, whole)
            # For Intel's AVX-512, LLVM never finishes selecting a comparison of, say, 3 or 7 times 32 bytes.
            while not masked and rest % 4 == 0 and rest.bit_count() > 1:
                part = 1 << (rest.bit_length() - 1)
                yield self._side_by_side(variable, constant(whole), part, None)
                whole, rest = whole + part, rest - part
            if rest:
                mask = lane_numbers(width) < rest if masked else None
                yield self._side_by_side(variable, constant(whole), width if masked else rest, mask)
            return
        begin, end = span or (0, self.index(extent))
        if not width or (extent % width == 0 and not masked):
            yield from self._whole_steps(variable, width, begin, end)
            return
        left_over = (word(end) - begin) % width
        yield from self._whole_steps(variable, width, begin, end - left_over)
        with when(left_over > 0):
            mask = lane_numbers(width).to(dtypes.INT32) < left_over.to(dtypes.INT32)
            yield self._side_by_side(variable, end - left_over, width, mask)

    def vector(self, variable: Variable, start: Reg, width: int, is_whole: bool = False) -> Scope:
        """One step of a loop over `variable`. Lanes beyond its extent are masked off, unless `is_whole` denies any."""
        if is_whole:
            return self._side_by_side(variable, start, width, None)
        count = (self.bind().index(variable.extent) - start).min(width).to(dtypes.INT32)
        return self._side_by_side(variable, start, width, lane_numbers(width).to(dtypes.INT32) < count)

    def where_active(self, value: Reg, otherwise: dtypes.Number) -> Reg:
        """`value` in the lanes that are not masked off."""
        return value if self.mask is None else self.mask.select(value, otherwise)

    def nest(self, variables: Sequence[Variable], body: Sequence[Term], width: int) -> None:
        """Run the statements of `body` under loops, the last of them vectorised."""
        if not variables:
            self.run(body)
            return
        self.lift(body)
        for inner in self.steps(variables[0], SCALAR if variables[1:] else width):
            inner.nest(variables[1:], body, width)

    def run(self, body: Iterable[Term]) -> None:
        for statement in body:
            self._emit(statement)

    def lift(self, body: Iterable[Term]) -> None:
        """Compute here all that `body` needs and that the loops to come cannot change."""
        pending = [part for statement in body for part in _unconditional_parts(statement)]
        seen = set()
        while pending:
            term = pending.pop()
            if term.free <= self._variables.keys() and not (isinstance(term, Row) and self.width_of(term)):
                self.value(term)
            elif term not in seen:
                seen.add(term)
                pending += _unconditional_parts(term)

    def value(self, term: Term) -> Any:
        if term not in self._known:
            self._known[term] = self._emit(term)
        return self._known[term]

    def assume(self, term: Term, value: Reg) -> None:
        """From here on, `value` stands for the term."""
        self._known[term] = value

    def index(self, dim: Dim, first_lane: bool = False) -> Reg:
        if isinstance(dim, int):
            return constant(dim)
        key = dim, first_lane and self._varies(dim.free)
        if key not in self._known:
            total = None
            for monomial, coefficient in dim.terms.items():
                factors = [self._atom(atom, first_lane) for atom in monomial]
                part = factors.pop() if coefficient == 1 and factors else constant(coefficient)
                for factor in factors:
                    part = part * factor
                total = part if total is None else total + part
            self._known[key] = total
        result: Reg = self._known[key]
        return result

    def are_met(self, margins: Sequence[Dim]) -> Reg:
        return functools.reduce(Reg.__and__, (self.index(margin) >= 0 for margin in margins))

    def pointer(self, load: Load) -> Pointer:
        return _for_vectors(self._buffers[load.buffer]) + self.index(load.offset, first_lane=True)

    def _atom(self, atom: dims.Atom, first_lane: bool) -> Reg:
        if isinstance(atom, dims.Symbol):
            start, lanes = self._variables[atom.name], self._lanes
            is_spread = lanes and lanes.variable.name == atom.name and not first_lane
            return start + lane_numbers(lanes.width) if lanes and is_spread else start
        assert isinstance(atom, dims.Compound)
        if atom.function in ("min", "max"):
            a, b = (self.index(_within_a_word(side), first_lane) for side in (atom.a, atom.b))
            return a.min(b) if atom.function == "min" else a.max(b)
        a, b = self.index(atom.a, first_lane), self.index(atom.b, first_lane)
        divisor = b if isinstance(atom.b, int) else b.max(1)
        quotient = a // divisor if dims.at_most(0, atom.a) else (a < 0).select(~(~a // divisor), a // divisor)
        quotient = quotient if isinstance(atom.b, int) or atom.has_variable else b.equals(0).select(0, quotient)
        return quotient if atom.function == "div" else (a - quotient * divisor).min(divisor - 1)

    def _varies(self, names: frozenset[str]) -> bool:
        return self._lanes is not None and not names.isdisjoint(self._lanes.varying)

    def width_of(self, term: Term) -> int:
        return self._lanes.width if self._lanes and self._varies(term.free) else SCALAR

    def _whole_steps(self, variable: Variable, width: int, begin: Reg | int, end: Reg | int) -> Iterator[Scope]:
        for start in each(begin, end, width or 1):
            yield self._side_by_side(variable, start, width, None) if width else self.bind({variable: start})

    def _side_by_side(self, variable: Variable, start: Reg, width: int, mask: Reg | None) -> Scope:
        inner = self.bind({variable: start})
        inner._lanes = Lanes(variable, width, mask, frozenset([variable.name]))
        return inner

    def _emit(self, term: Term) -> Any:
        match term:
            case Literal(dtype, value):
                return constant(value, dtype)
            case Position(dtype, index):
                return constant(index, dtype) if isinstance(index, int) else self.index(index).to(dtype)
            case Apply(_, op, operands):
                return registers.apply(op, *map(self.value, operands))
            case Convert(dtype, Position(_, index)) if dtype == machine.current().word:
                return self.index(index)
            case Convert(_, operand, is_native=True):
                return registers.native_bfloat16(self.value(operand))
            case Convert(dtype, operand):
                return self.value(operand).to(dtype)
            case Reinterpret(dtype, operand):
                return self.value(operand).bits_as(dtype)
            case Load(_, buffer, offset):
                return self._load(self._buffers[buffer], offset)
            case At(_, row, offset) if self.width_of(row):
                # Each lane is in another row, and the buffer holds only one.
                return self._at(row.variable, self.index(offset), row.body)
            case At(_, row, offset):
                return self._load(self.value(row), offset)
            case Store(_, buffer, offset, stored):
                return self._store(self._buffers[buffer], offset, self.value(stored))
            case Row():
                return self._row(term)
            case Fold():
                return self._fold(term)
            case Within():
                return self._within(term)
            case Lookup():
                return self._lookup(term)
        return emit_loop(term, self)

    def _is_contiguous(self, offset: Dim) -> bool:
        assert self._lanes
        variable = self._lanes.variable
        return dims.free(offset) & self._lanes.varying == {variable.name} and dims.stride(offset, variable) == 1

    def _load(self, buffer: Memory, offset: Dim) -> Reg:
        if not self._lanes or not self._varies(dims.free(offset)):
            return buffer[self.index(offset)]
        buffer = _for_vectors(buffer)
        if self._is_contiguous(offset):
            return (buffer + self.index(offset, first_lane=True)).load(self._lanes.width, self._lanes.mask)
        return buffer.gather(self.index(offset), self._lanes.mask)

    def _store(self, buffer: Memory, offset: Dim, value: Reg) -> None:
        if not self._lanes:
            buffer[self.index(offset)] = value
            return
        buffer = _for_vectors(buffer)
        if self._is_contiguous(offset):
            (buffer + self.index(offset, first_lane=True)).store(value.spread(self._lanes.width), self._lanes.mask)
        else:
            width = self._lanes.width
            buffer.scatter(self.index(offset).spread(width), value.spread(width), self._lanes.mask)

    def _without_lanes(self) -> Scope:
        inner = self.bind()
        inner._lanes = None
        return inner

    def _row(self, row: Row) -> Memory:
        assert not self.width_of(row)
        store = Store(row.dtype, row.buffer, row.variable, row.body)
        self.lift([store])
        self._without_lanes().nest([row.variable], [store], self._width)
        return self._buffers[row.buffer]

    def _fold(self, fold: Fold) -> Reg:
        self.lift([fold])
        scope, variables, own_width = self, list(fold.variables), SCALAR
        if not (width := self.width_of(fold)):
            # All lanes would compute the same, so its own loop is free to take them.
            scope = self._without_lanes()
            best = max(reversed(variables), key=lambda variable: strides.contiguity([fold.body], variable))
            if self._width and strides.contiguity([fold.body], best) > 0 and not dims.at_most(best.extent, 3):
                variables = [variable for variable in variables if variable is not best] + [best]
                fitting = 1 << (best.extent - 1).bit_length() if isinstance(best.extent, int) else self._width
                width = own_width = min(self._width, fitting)
        total = Local(constant(fold.op.start(fold.dtype), fold.dtype, width))
        scope._accumulate(fold, variables, own_width, total)
        return total.get().reduce(fold.op) if own_width else total.get()

    def _accumulate(self, fold: Fold, variables: Sequence[Variable], width: int, total: Local) -> None:
        variable, *inner_variables = variables
        count, step = dims.product(x.extent for x in variables), 1 if inner_variables else width or 1
        may_drift = fold.op is scalar.ADD and fold.dtype.kind == "f"
        may_drift = may_drift and not dims.at_most(count, LONGEST_RUN * (width or 1))
        runs = [step * LONGEST_RUN**level for level in (2, 1) if may_drift]
        runs = [run for run in runs if not dims.at_most(variable.extent, run)]
        for span, subtotal in _in_runs((0, self.index(variable.extent)) if runs else None, runs, total):
            if not inner_variables:
                self._add_steps(fold, variable, width, span, subtotal)
                continue
            for inner in self.steps(variable, SCALAR, span):
                inner.lift([fold])
                with _added_to(subtotal) if may_drift else nullcontext(subtotal) as part:
                    inner._accumulate(fold, inner_variables, width, part)

    def _add_steps(self, fold: Fold, variable: Variable, width: int, span: Span | None, total: Local) -> None:
        for inner in self.steps(variable, width, span, masked=True):
            match fold.body:
                case Apply(dtype, scalar.MUL, [a, b]) if fold.op is scalar.ADD and dtype.kind == "f":
                    combined = registers.apply(scalar.FMA, inner.value(a), inner.value(b), total.get())
                case body:
                    combined = registers.apply(fold.op, inner.value(body), total.get())
            mask = inner.mask if width else None
            total.set(combined if mask is None else mask.select(combined, total.get()))

    @contextmanager
    def _only_where(self, condition: Reg) -> Iterator[Scope]:
        inner = self.bind()
        if condition.width:
            assert self._lanes
            condition = condition if self._lanes.mask is None else condition & self._lanes.mask
            inner._lanes = replace(self._lanes, mask=condition)
        with when(condition.any()):
            yield inner

    def _within(self, term: Within) -> Reg:
        is_inside = self.are_met(term.margins)
        outside_value = term.outside.value if isinstance(term.outside, Literal) else 0
        result = Local(constant(outside_value, term.dtype, self.width_of(term)))
        cases = [(is_inside, term.inside)] + ([] if isinstance(term.outside, Literal) else [(~is_inside, term.outside)])
        for condition, case in cases:
            with self._only_where(condition) as inner:
                value = inner.value(case)
                result.set(condition.select(value, result.get()) if condition.width else value)
        return result.get()

    def _lookup(self, term: Lookup) -> Any:
        position, extent = self.value(_before_widening(term.position)), self.index(term.variable.extent)
        position = position if position.dtype == INT64 else position.to(extent.dtype)
        if term.is_trusted:
            return self._at(term.variable, position, term.body)
        is_valid = (position >= 0) & (position < extent.to(position.dtype))
        if term.check is not None:
            with self._only_where(~is_valid) as faulty:
                culprit = position
                if position.width and faulty.mask:
                    culprit = faulty.mask.select(position, dtypes.lowest(INT64)).reduce(scalar.MAX)
                self._report(term.check, culprit, extent)
        result = Local(constant(0, term.dtype, self.width_of(term)))
        with self._only_where(is_valid) as valid:
            if (value := valid._at(term.variable, position, term.body)) is not None:
                result.set(is_valid.select(value, result.get()) if position.width else value)
        return result.get()

    def _at(self, variable: Variable, position: Reg, body: Term) -> Any:
        """`body` with `variable` set to a position, which may differ between lanes."""
        inner = self.bind({variable: position.to(machine.current().word)})
        if position.width and inner._lanes:
            inner._lanes = replace(inner._lanes, varying=inner._lanes.varying | {variable.name})
        return inner._emit(body)


@functools.singledispatch
def emit_loop(term: Term, scope: Scope) -> Reg | None:
    """A term with a loop of its own kind. `segments` and `rounding` register them."""
    raise TypeError(f"cannot emit {type(term).__name__}")


def _for_vectors(buffer: Memory) -> Pointer:
    assert isinstance(buffer, Pointer)
    return buffer


def _within_a_word(dim: Dim) -> Dim:
    """A slice to the end is spelled as a minimum with the largest int64."""
    largest = int(dtypes.highest(machine.current().word))
    return min(max(dim, ~largest), largest) if isinstance(dim, int) else dim


def _before_widening(position: Term) -> Term:
    """An int32 index needs no int64 arithmetic where a word is 32 bits."""
    return position.operand if isinstance(position, Convert) and position.operand.dtype == dtypes.INT32 else position


@contextmanager
def _added_to(total: Local) -> Iterator[Local]:
    subtotal = Local(total.get().like(0))
    yield subtotal
    total.set(total.get() + subtotal.get())


def _in_runs(span: Span | None, lengths: Sequence[int], total: Local) -> Iterator[tuple[Span | None, Local]]:
    """Cut `span` into runs within runs, each with a subtotal of its own."""
    if span is None or not lengths:
        yield span, total
        return
    for begin in each(*span, lengths[0]):
        with _added_to(total) as subtotal:
            yield from _in_runs((begin, (begin + lengths[0]).min(span[1])), lengths[1:], subtotal)


def _unconditional_parts(term: Term) -> tuple[Term, ...]:
    if isinstance(term, Within):
        return ()
    if not isinstance(term, Lookup):
        return term.children
    # Only where a value goes is in doubt, unless the value itself depends on that.
    stored = term.body.value if isinstance(term.body, Store) else None
    return (term.position,) if stored is None or term.variable.name in stored.free else (term.position, stored)
