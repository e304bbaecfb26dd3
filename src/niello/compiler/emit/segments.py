"""Scalar functions, and the loops whose bounds arrive as data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from niello.compiler.emit import machine, registers, sums
from niello.compiler.emit.control import Local, each, repeat, when
from niello.compiler.emit.emitter import Scope, emit_loop
from niello.compiler.emit.registers import SCALAR, Reg, constant, word
from niello.ir import terms
from niello.ir.dtypes import FLOAT32
from niello.ir.primitives import Bitcast, Cast, Constant, Map, Monoid
from niello.ir.primitives.traversals import Segment
from niello.ir.signature import Signature
from niello.ir.terms import Apply, Bisect, Convert, Load, Lookup, Term
from niello.runtime.plan import ALIGNMENT

_LANES = 4
_COSTLY_LANES = 8
_WORTH_LANES = range(16, 100)  # Costs: `exp` and its kin, but not what calls libm for each lane.
_ENTRIES_AHEAD = 10
_STREAM_AHEAD = 256


def call(function: Signature, *arguments: Reg) -> Reg:
    """Inline a function of scalars. It works on vectors too."""
    values = dict(zip(function.inputs, arguments))
    for node in function.nodes[len(arguments) :]:
        operands = [values[operand] for operand in node.inputs]
        match node.op:
            case Map(op):
                values[node] = registers.apply(op, *operands)
            case Cast(dtype):
                values[node] = operands[0].to(dtype)
            case Bitcast(dtype):
                values[node] = operands[0].bits_as(dtype)
            case Constant(array):
                values[node] = constant(array.item(), array.dtype)
            case _:  # A view of one element.
                (values[node],) = operands
    return values[function.outputs[0]]


def identity(monoid: Monoid, width: int = SCALAR) -> Reg:
    return constant(monoid.identity, monoid.dtype, width)


def accumulate(total: Local, monoid: Monoid, value: Reg, condition: Reg | None = None) -> None:
    """Without a branch, which would be mispredicted half the time."""
    value = value.to(monoid.dtype)
    operand = value if condition is None else condition.select(value, identity(monoid))
    total.set(call(monoid.combine, total.get(), operand))


@emit_loop.register
def _reduce_segment(segment: Segment, scope: Scope) -> Reg:
    scope.lift([segment])
    monoid, total = segment.monoid, Local(identity(segment.monoid, scope.width_of(segment)))
    begin, end = (_bound(scope, bound) for bound in (segment.begin, segment.end))
    if scope.width_of(segment) or (monoid.terminal is None and not monoid.takes_any):
        has_vectors = machine.current().has_vectors
        costly = [part for part in scalar_parts(scope, segment, segment.body) if has_vectors and _is_costly(part)]
        spans: Iterable[tuple[Reg, Reg]] = sums.in_runs(monoid, begin, end, [total])
        if has_vectors and not scope.width_of(segment) and not costly:
            spans = [(_reduce_in_lanes(scope, segment, begin, end, total), end)]
        for span in spans:
            for entry, inner in _entries(scope, segment, *span, costly):
                prefetch_features(scope, segment, entry, segment.body)
                accumulate(total, monoid, inner.value(segment.body), inner.value(segment.keep))
        return total.get()
    position = Local(begin)
    with repeat() as again, when(position.get() < end):
        inner = scope.bind({segment.variable: position.get()})
        position.set(position.get() + 1)
        keep = inner.value(segment.keep)
        if monoid.terminal is None:
            again.set(~keep)
            with when(keep):
                total.set(inner.bind().value(segment.body))
        else:
            accumulate(total, monoid, inner.value(segment.body), keep)
            again.set(total.get().differs(monoid.terminal))
    return total.get()


def _entries(scope: Scope, segment: Segment, begin: Reg, end: Reg, costly: list[Term]) -> Iterator[tuple[Reg, Scope]]:
    """Each entry with its scope. The `costly` scalars, such as attention weights, are computed for several at once."""
    if not costly:
        yield from ((entry, scope.bind({segment.variable: entry})) for entry in each(begin, end))
        return
    for first in each(begin, end, _COSTLY_LANES):
        scopes = [scope.bind({segment.variable: (first + lane).min(end - 1)}) for lane in range(_COSTLY_LANES)]
        side_by_side = scope.bind()
        for leaf in {leaf: None for term in costly for leaf in _leaves(term)}:
            if segment.variable.name in leaf.free:
                side_by_side.assume(leaf, registers.pack([each_scope.value(leaf) for each_scope in scopes]))
        vectors = {term: side_by_side.value(term) for term in costly}
        for entry in each(first, (first + _COSTLY_LANES).min(end)):
            inner = scope.bind({segment.variable: entry})
            for term, lanes in vectors.items():
                inner.assume(term, lanes.lane(entry - first))
            yield entry, inner


def scalar_parts(scope: Scope, segment: Segment, term: Term) -> list[Term]:
    """The largest pieces of arithmetic in `term` that differ between entries, but not between lanes."""
    if not isinstance(term, Apply | Convert) or segment.variable.name not in term.free:
        return []
    if not scope.width_of(term):
        return [term]
    return list({part: None for child in term.children for part in scalar_parts(scope, segment, child)})


def _is_costly(term: Term) -> bool:
    return any(isinstance(x, Apply) and x.op.cost in _WORTH_LANES and x.dtype == FLOAT32 for x in terms.walk(term))


def _leaves(term: Term) -> list[Term]:
    """What the arithmetic at the top of `term` starts from."""
    pending, seen = [term], {term: None}
    while pending:
        if isinstance(current := pending.pop(), Apply | Convert):
            pending += (new := [child for child in current.children if child not in seen])
            seen |= dict.fromkeys(new)
    return [x for x in seen if not isinstance(x, Apply | Convert)]


def prefetch_entries(scope: Scope, segment: Segment, entry: Reg) -> None:
    """Ask for what is stored at an entry, which need not exist."""
    at_entry = scope.bind({segment.variable: entry})
    loads = (term for term in terms.walk(segment.keep, segment.body) if isinstance(term, Load))
    for load in {x.buffer: x for x in loads if x.offset == segment.variable}.values():
        at_entry.pointer(load).prefetch()


def _bound(scope: Scope, term: Term) -> Reg:
    value: Reg = scope.value(term)
    return value.to(machine.current().word)


def prefetch_features(scope: Scope, segment: Segment, entry: Reg, *readers: Term) -> None:
    """Each entry names a row of features somewhere in memory, so those of a later entry are asked for now."""
    for term in terms.walk(*readers):
        match term:
            case Lookup(dtype, variable, position, Load() as load) if segment.variable.name in position.free:
                if scope.width_of(load) and not scope.width_of(position) and not _looks_up(position):
                    later = (entry + _ENTRIES_AHEAD).min(scope.bind().index(segment.variable.extent - 1))
                    ahead = scope.bind({segment.variable: later})
                    row = ahead.bind({variable: ahead.value(position)}).pointer(load)
                    for offset in range(0, scope.width_of(load), ALIGNMENT // dtype.itemsize):
                        (row + offset).prefetch()


def _looks_up(term: Term) -> bool:
    return any(isinstance(part, Lookup) for part in terms.walk(term))


def _reduce_in_lanes(scope: Scope, segment: Segment, begin: Reg, end: Reg, total: Local) -> Reg:
    """The bulk of a long row, several entries at a time. Returns where the rest begins.

    Entries are loaded one by one, as hardware gathers are slower. The lanes then break the chain of dependent
    additions, and select without a branch.
    """
    monoid, length = sums.widened(segment.monoid), end - begin
    rest = (length < 2 * _LANES).select(begin, end - length % _LANES)
    with when(begin < rest):
        totals = Local(identity(monoid, _LANES))
        for first in each(begin, rest, _LANES):
            prefetch_entries(scope, segment, first + _STREAM_AHEAD)
            scopes = [scope.bind({segment.variable: first + lane}) for lane in range(_LANES)]
            values, keep = (registers.pack([x.value(term) for x in scopes]) for term in (segment.body, segment.keep))
            accumulate(totals, monoid, values, keep)
        total.set(across_lanes(totals.get(), monoid).to(segment.dtype))
    return rest


def across_lanes(total: Reg, monoid: Monoid) -> Reg:
    while total.width > 1:
        half = total.width // 2
        low, high = total.shuffle(total, range(half)), total.shuffle(total, range(half, 2 * half))
        total = call(monoid.combine, low, high).spread(half)
    return total.first_lane()


@emit_loop.register
def _search(term: Bisect, scope: Scope) -> Reg:
    def element(position: Reg) -> Reg:
        found: Reg = scope.bind({term.variable: position}).value(term.body)
        return found

    key, end = scope.value(term.key), _bound(scope, term.end)
    position = first_not(_bound(scope, term.begin), end, lambda middle: element(middle) < key)
    if not term.is_exact:
        return position.to(term.dtype)
    result = Local(-1)
    with when(position < end):
        result.set(element(position).equals(key).select(position, -1))
    return result.get().to(term.dtype)


def first_not(begin: Reg | int, end: Reg, is_early: Callable[[Reg], Reg]) -> Reg:
    """The first position at which `is_early` fails, or `end`, by bisection."""
    low, high = Local(word(begin)), Local(end)
    with repeat() as again, when(low.get() < high.get()):
        again.set(True)
        middle = (low.get() + high.get()) >> 1
        goes_right = is_early(middle)
        low.set(goes_right.select(middle + 1, low.get()))
        high.set(goes_right.select(high.get(), middle))
    return low.get()
