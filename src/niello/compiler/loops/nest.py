"""Any signature as one nest of loops around its stores."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from niello.compiler.loops import strides
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, terms
from niello.ir.dims import Dim, Shape, Variable
from niello.ir.narrow import CHUNK
from niello.ir.node import Node
from niello.ir.primitives import EntryRows, RoundBlocks, RowReduce, Scan, Scatter, Search
from niello.ir.primitives.narrow import StoreRounded
from niello.ir.primitives.traversals import Segment
from niello.ir.signature import Signature
from niello.ir.terms import Apply, Fold, Literal, Load, Lookup, Row, Term, Within

_LOOPS = Fold | Row | Segment | StoreRounded


@dataclass(frozen=True)
class Nest:
    """Iterations are independent, except that those of the loops in `ordered` must run one after another."""

    loops: tuple[Variable, ...]
    body: tuple[Term, ...]
    ordered: frozenset[Variable] = frozenset()

    @property
    def is_plain(self) -> bool:
        """Whether its loops may run in any order, and its body has none of its own."""
        return not self.ordered and not any(isinstance(term, _LOOPS) for term in terms.walk(*self.body))

    @property
    def work(self) -> Dim:
        """About how many scalar operations it takes, with each term lifted out of the loops that it ignores."""
        everything = terms.walk(*self.body)
        inner = [variable for term in everything if isinstance(term, _LOOPS) for variable in term.binds]
        extents = {variable.name: variable.extent for variable in (*self.loops, *inner)}
        costs: Counter[frozenset[str]] = Counter()
        for term in everything:
            # An entry's extent covers all the rows.
            rows = [x.begin.free for x in everything if isinstance(x, Segment) and x.variable.name in term.free]
            costs[frozenset(term.free & extents.keys()).difference(*rows)] += cost(term)
        return sum(dims.product(extents[name] for name in names) * total for names, total in costs.items())


def split_at_seams(nest: Nest, lanes: int) -> Nest:
    """Cut the last loop into runs of whole vectors that each lie in one part of a concatenation, and need no masks."""
    if not nest.loops or not nest.is_plain:
        return nest
    *others, last = nest.loops
    margins = (margin for term in terms.walk(*nest.body) if isinstance(term, Within) for margin in term.margins)
    ends = [last.extent, *(last - margin for margin in margins if last.name in dims.free(margin))]
    if not dims.is_static(ends) or (run := math.gcd(*dims.concrete(ends))) % lanes or run == last.extent:
        return nest
    outer, inner = Variable(f"runs of {last.name}", last.extent // run), Variable(f"run of {last.name}", run)
    body = terms.substitute(nest.body, {last: outer * run + inner})
    body = terms.map_margins(body, lambda margin: margin // run if inner.name in dims.free(margin) else margin)
    return Nest((*others, outer, inner), tuple(body))


def cost(term: Term) -> int:
    return term.op.cost if isinstance(term, Apply) else 0 if isinstance(term, Literal) else 1


def is_nest(signature: Signature) -> bool:
    """Whether every output is an expression in one index, so that `lower` applies."""
    is_row_list = isinstance(signature.outputs[0].op, EntryRows)
    has_own_loops = is_row_list or any(node.op.has_own_loops for node in signature.nodes)
    return not has_own_loops and len({output.shape for output in signature.outputs}) == 1


def is_dense_nest(signature: Signature) -> bool:
    return is_nest(signature) and not any(isinstance(node.op, RowReduce | Search) for node in signature.nodes)


def lower(signature: Signature, keeps_rows: bool = True) -> Nest:
    lowering = Lowering(signature)
    nest = of_outputs(lowering, range(len(signature.outputs)))
    kept = lowering.rows_worth_keeping() if keeps_rows and not signature.outputs[0].op.is_sequential else []
    return of_elements(Lowering(signature, kept)) if kept else nest


def of_outputs(lowering: Lowering, numbers: Sequence[int]) -> Nest:
    """They have one shape. One that starts a kernel is alone."""
    root = lowering.signature.outputs[numbers[0]]
    match root.op:
        case Scan():
            return _scan(lowering, root, root.op)
        case Scatter():
            return _scatter(lowering, numbers[0], root.op)
        case RoundBlocks():
            return _rounding(lowering, numbers[0])
    return of_elements(lowering, numbers)


def _variables(index: Shape) -> tuple[Variable, ...]:
    return tuple(position for position in index if isinstance(position, Variable))


def _tidied(lowering: Lowering, index: Shape, statements: Sequence[Term]) -> Nest:
    variables, body = strides.tidy(_variables(index), statements, lowering.fresh.one)
    return Nest(variables, tuple(body))


def of_elements(lowering: Lowering, numbers: Sequence[int] = ()) -> Nest:
    outputs = lowering.signature.outputs
    numbers = numbers or range(len(outputs))
    index = lowering.variables(outputs[numbers[0]].shape)
    return _tidied(lowering, index, [lowering.store(number, index) for number in numbers])


def _rounding(lowering: Lowering, number: int) -> Nest:
    root = lowering.signature.outputs[number]
    (row, block), lane = lowering.variables(root.shape[:2]), lowering.fresh.one(CHUNK)
    value = lowering(root.inputs[0], (row, block * CHUNK + lane))
    store = StoreRounded(root.dtype, f"out{number}", dims.flatten((row, block, 0), root.shape), lane, value)
    return _tidied(lowering, (row, block), [store])


def _scan(lowering: Lowering, root: Node, op: Scan) -> Nest:
    index = lowering.variables(root.shape)
    step = index[op.axis]
    earlier = dims.flatten((*index[: op.axis], step - 1, *index[op.axis + 1 :]), root.shape)
    element = lowering(root.inputs[0], index)
    total = terms.within([step - 1], terms.apply(op.function, Load(root.dtype, "out0", earlier), element), element)
    return Nest(_variables(index), (lowering.store(0, index, total),), frozenset(_variables((step,))))


def _scatter(lowering: Lowering, number: int, op: Scatter) -> Nest:
    root = lowering.signature.outputs[number]
    _, updates, *indices = root.inputs
    index = lowering.variables(updates.shape)
    update = lowering(updates, index)

    def write(at: Shape) -> Term:
        old = Load(root.dtype, f"out{number}", dims.flatten(at, root.shape))
        return lowering.store(number, at, terms.apply(op.combine, old, update) if op.combine else update)

    positions = [lowering(along, index) for along in indices]
    statement = lowering.lookup(root, positions, root.shape, write)
    if op.is_unordered:
        return _tidied(lowering, index, [statement])
    # Updates can collide unless a loop's variable is itself one of the indices, and no other index depends on it.
    looked_up = frozenset[str]().union(*(t.position.free for t in terms.walk(statement) if isinstance(t, Lookup)))
    direct = {position.index for position in positions if isinstance(position, terms.Position)}
    ordered = [loop for loop in _variables(index) if loop not in direct or loop.name in looked_up]
    return Nest(_variables(index), (statement,), frozenset(ordered))
