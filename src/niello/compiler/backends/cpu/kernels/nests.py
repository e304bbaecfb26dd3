"""Generates a kernel that is one nest of loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.heads import Heads
from niello.compiler.backends.cpu.kernels.lookups import RowLookup
from niello.compiler.backends.cpu.kernels.planes import Planes
from niello.compiler.backends.cpu.kernels.squares import Squares
from niello.compiler.backends.cpu.solvers.nests import NestConfig
from niello.compiler.emit.control import each
from niello.compiler.emit.emitter import Scope, Span
from niello.compiler.emit.registers import SCALAR, Reg
from niello.compiler.loops import nest, strides
from niello.compiler.loops.nest import Nest
from niello.ir import dims, terms
from niello.ir.dims import Variable
from niello.ir.primitives.narrow import StoreRounded
from niello.ir.primitives.traversals import Segment
from niello.ir.signature import Signature
from niello.ir.terms import Fold, Load, Row, Term
from niello.runtime.devices.cpu.target import CpuTarget

_SCALAR_BLOCK = 1024
_SHORT_LOOP = 16
_MOST_HEADS = 16  # The reductions of one edge are one work item, and are unrolled.


def generate_scalar(signature: Signature, target: CpuTarget) -> Generated:
    return _generate(signature, nest.lower(signature), SCALAR, _SCALAR_BLOCK, "")


def generate_vectorized(signature: Signature, target: CpuTarget, perf_config: NestConfig | None = None) -> Generated:
    lowered = nest.split_at_seams(nest.lower(signature), target.lanes(4))
    config = perf_config or heuristic(lowered, target)
    if squares := Squares.find(lowered, target.lanes(4)):
        return _generate_turned(signature, lowered, squares, str(config))
    if planes := Planes.find(lowered, target.lanes(4)):
        return _generate_turned(signature, lowered, planes, str(config))
    return _generate(signature, lowered, config.vectors * target.lanes(4), config.block, str(config))


def heuristic(lowered: Nest, target: CpuTarget) -> NestConfig:
    """Several vectors a step hide the latency of each, until they no longer fit the registers or a short row."""
    everything = terms.walk(*lowered.body)
    folds = [term for term in everything if isinstance(term, Fold)]
    inner = [*lowered.loops[-1:], *(fold.variables[-1] for fold in folds)]
    is_light = sum(map(nest.cost, everything)) < 64 and all(term.dtype.itemsize <= 4 for term in everything)
    gathers = any(
        isinstance(term, Load) and all(dims.stride(term.offset, x) not in (0, 1) for x in inner if x.name in term.free)
        for term in everything
        if any(x.name in term.free for x in inner)
    )
    if any(isinstance(term, Segment) for term in everything):
        vectors = 8  # Each further step along the features walks the row's entries again.
    elif gathers:
        vectors = 1
    elif dims.is_static(variable.extent for variable in inner):
        vectors = 4 if is_light else 2
    else:
        vectors = max(1, 16 // target.lanes(4))
    has_long_elements = any(lowered.loops and lowered.loops[-1].name in fold.free for fold in folds)
    return NestConfig(vectors, block=vectors * target.lanes(4) if has_long_elements else 4096)


def _generate(signature: Signature, lowered: Nest, width: int, block: int, config: str) -> Generated:
    everything = terms.walk(*lowered.body)
    variables = lowered.loops
    last = variables[-1] if variables and steps_along_last_loop(lowered) else None
    heads = Heads.find(lowered, width) if last else None
    first_inner = heads.head if heads else last
    shared = list(itertools.takewhile(lambda x: x not in lowered.ordered and x is not first_inner, variables))
    shared = shared if heads else shared[: _loops_to_share(lowered)]
    lookups = [] if last else RowLookup.find(lowered)
    if lookups and dims.at_most(dims.product(x.extent for x in variables[1:]), _MOST_HEADS):
        shared = shared[:1]
    inner = variables[len(shared) :]
    # A long last loop is cut into work items too, unless each piece would repeat a reduction.
    repeats_work = last and shared and any(isinstance(x, Fold | Row) and last.name not in x.free for x in everything)
    blocks = None
    if last and inner == (last,) and not repeats_work and not dims.at_most(last.extent, block):
        shared.append(blocks := Variable("block", dims.ceil_div(last.extent, block)))
    items = dims.product(x.extent for x in shared) * dims.minimum(dims.product(x.extent for x in inner), 1)

    rows = {row.buffer: (row.dtype, row.variable.extent) for row in everything if isinstance(row, Row)}
    with frame.kernel(signature, rows, width) as kernel:
        for scope in _work_items(kernel.scope, shared, kernel.begin, kernel.end, lowered):
            if heads:
                heads.emit(scope, lowered.body)
                continue
            span = None
            if blocks and last:
                start = scope.index(blocks) * block
                span = start, (start + block).min(scope.index(last.extent))
            for innermost in _inner_loops(scope, inner, width if last else SCALAR, span, lowered):
                for lookup in lookups:
                    lookup.prefetch(innermost)
                innermost.run(lowered.body)
    has_short_steps = not width or any(isinstance(term, Segment) or _is_short(term) for term in everything)
    return Generated(kernel.module, config, items, lowered.work, kernel.scratch_bytes, (), has_short_steps)


def _loops_to_share(lowered: Nest) -> int:
    """Only what the last shared loop ignores is lifted out of a work item, so no long reduction may ignore two."""
    everything, counts = terms.walk(*lowered.body), [len(lowered.loops)]
    inner = {variable.name for term in everything for variable in term.binds}
    for term in everything:
        is_lifted = isinstance(term, Fold | Row) and not term.free & inner
        if is_lifted and not dims.at_most(dims.product(x.extent for x in term.binds), _SHORT_LOOP):
            counts.append(1 + max((k for k, x in enumerate(lowered.loops, 1) if x.name in term.free), default=0))
    return min(counts)


def _generate_turned(signature: Signature, lowered: Nest, way: Squares | Planes, config: str) -> Generated:
    with frame.kernel(signature, way.scratch, SCALAR) as kernel:
        for scope in _work_items(kernel.scope, way.loops, kernel.begin, kernel.end, Nest((), way.body)):
            way.emit(scope, kernel.scratch)
    items = dims.product(loop.extent for loop in way.loops)
    return Generated(kernel.module, config, items, lowered.work, kernel.scratch_bytes, has_short_steps=False)


def steps_along_last_loop(lowered: Nest) -> bool:
    """Not if the last loop is ordered, or if its elements are reductions that are better vectorised themselves."""
    last = lowered.loops[-1]
    for fold in terms.walk(*lowered.body):
        if isinstance(fold, Fold) and last.name in fold.free:
            own = [strides.contiguity([fold.body], x) for x in fold.variables if not dims.at_most(x.extent, 7)]
            if own and max(own) > max(strides.contiguity([fold.body], last), 0):
                return False
    is_row = any(isinstance(term, Segment) and last.name in term.end.free for term in terms.walk(*lowered.body))
    has_own_lanes = any(isinstance(statement, StoreRounded) for statement in lowered.body)
    return not is_row and not has_own_lanes and last not in lowered.ordered


def _work_items(scope: Scope, variables: Sequence[Variable], begin: Reg, end: Reg, lowered: Nest) -> Iterator[Scope]:
    """Loop over a range of the flattened `variables`, dividing only once for each run of the last."""
    if not variables:
        yield scope
        return
    *outer, last = variables
    extent = scope.index(last.extent)
    for run in each(begin // extent, (end - 1) // extent + 1):
        positions, rest = {}, run
        for variable in reversed(outer):
            positions[variable], rest = rest % scope.index(variable.extent), rest // scope.index(variable.extent)
        inner = scope.bind(positions)
        if not lowered.ordered:
            inner.lift(lowered.body)
        yield from inner.steps(last, SCALAR, ((begin - run * extent).max(0), (end - run * extent).min(extent)))


def _inner_loops(
    scope: Scope, variables: Sequence[Variable], width: int, span: Span | None, lowered: Nest
) -> Iterator[Scope]:
    if not variables:
        yield scope
        return
    # An ordered nest reads what it writes, so nothing may move out of its loops.
    if not lowered.ordered:
        scope.lift(lowered.body)
    for inner in scope.steps(variables[0], SCALAR if variables[1:] else width, span):
        yield from _inner_loops(inner, variables[1:], width, None, lowered)


def _is_short(term: Term) -> bool:
    """As a loop over a window is."""
    return isinstance(term, Fold) and any(dims.at_most(variable.extent, _SHORT_LOOP) for variable in term.variables)
