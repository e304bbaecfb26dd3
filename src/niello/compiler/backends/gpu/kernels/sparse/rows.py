"""Reduces the rows of a pattern on the GPU, so that no thread has much more to do than another, whatever the degrees.

The entries are cut into tiles with no regard for rows, and the tiles into blocks. First a thread reduces each tile that
lies within one row, and then each block. A row's own thread is left with the ragged ends at either level and the
blocks between them. It needs no atomics, so it suits every monoid and gives the same bits on every run.

With subgroups, a team of four takes the place of each such thread, and reads neighbouring entries.
Where the rows are short, each keeps a thread of its own.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from niello.compiler.backends.gpu import fission
from niello.compiler.backends.gpu.kernels import collectives, general
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader, Shaders
from niello.compiler.backends.gpu.kernels.scopes import GpuScope, Membership
from niello.compiler.backends.gpu.solvers.sparse import RowsConfig
from niello.compiler.emit import segments
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.elements import Elements
from niello.compiler.emit.emitter import Scope, emit_loop
from niello.compiler.emit.registers import Reg
from niello.compiler.loops import nest
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims, scalar, terms
from niello.ir.dims import Dim, Shape, Variable
from niello.ir.dtypes import BOOL, INT32
from niello.ir.graph import in_order
from niello.ir.node import Node
from niello.ir.primitives import Monoid, RowReduce
from niello.ir.primitives.traversals import Segment
from niello.ir.signature import Signature
from niello.ir.terms import Load, Term
from niello.runtime.devices.gpu.target import GpuTarget

_TILES_IN_A_BLOCK = 128
_TEAM = collectives.SMALLEST_SUBGROUP
_SHORTEST_FOR_A_TEAM = 8  # An estimate.


@dataclass(frozen=True, eq=False, repr=False)
class Pieces(Term):
    """The combination of some segments, which the members of a team may share."""

    monoid: Monoid
    pieces: tuple[Segment, ...]


@emit_loop.register
def _reduce_pieces(term: Pieces, scope: Scope) -> Reg:
    assert isinstance(scope, GpuScope)
    monoid, combine = term.monoid, functools.partial(segments.call, term.monoid.combine)
    if (team := scope.team) is None or _may_stop_early(monoid):
        result: Reg = functools.reduce(combine, map(scope.value, term.pieces))
        return result
    scope.lift(term.pieces)
    total = Local(segments.identity(monoid))
    for piece in term.pieces:
        begin, end = (scope.value(bound).to(INT32) for bound in (piece.begin, piece.end))
        for entry in each(begin + team.member, end, team.size):
            inner = scope.bind({piece.variable: entry})
            inner.team = None  # Each has another entry.
            segments.accumulate(total, monoid, inner.value(piece.body), inner.value(piece.keep))
    with when(team.size > 1):
        for distance in (1, 2):
            total.set(combine(total.get(), collectives.shuffled(total.get(), distance)))
    return total.get()


def shared_by(team: Dim, shader: Shader) -> GpuScope:
    """The scope of a shader in which so many neighbours are at the same row."""
    scope, size = shader.scope.bind(), shader.size(team)
    scope.team = None if team == 1 else Membership(shader.thread % size, size)
    return scope


def generate_nest(signature: Signature, target: GpuTarget, perf_config: RowsConfig | None = None) -> Shaders:
    kernel = Kernel(signature, target)
    lowering = Balanced(kernel, perf_config)
    general.run_nests(kernel, fission.split(nest.of_elements(lowering), signature.sizes))
    return kernel.finish(lowering.config)


def generate_entry_rows(signature: Signature, target: GpuTarget) -> Shaders:
    kernel, lowering, root = Kernel(signature, target), Lowering(signature), signature.outputs[0]
    with kernel.over([lowering.fresh.one(root.size)]) as shader:
        shader.buffer("out0")[shader.position] = row_of(
            Elements(shader.scope, lowering), root.inputs[0], shader.position
        )
    return kernel.finish()


def row_of(elements: Elements, offsets: Node, entry: Reg) -> Reg:
    last = elements.scope.bind().index(offsets.shape[0] - 2)
    return segments.first_not(0, last, lambda row: elements.index(offsets, row + 1) <= entry)


class Balanced(Lowering):
    """Making one adds the dispatches for tiles and blocks to the kernel. Its terms then read what those left."""

    def __init__(self, kernel: Kernel, config: RowsConfig | None) -> None:
        super().__init__(kernel.signature)
        reductions = [node for node in kernel.signature.nodes if isinstance(node.op, RowReduce)]
        # Threads that share a row's features do not diverge, and smaller tiles would take much memory.
        self._tile = config.tile if config else 128 if any(node.rank > 1 for node in reductions) else 32
        self.config = RowsConfig(self._tile) if reductions else ""
        sums = [x for x in reductions if isinstance(x.op, RowReduce) and not _may_stop_early(x.op.monoid)]
        has_teams = sums and kernel.target.has("subgroups") and all(node.rank == 1 for node in reductions)
        # How many threads share a tile, and how many a row, which depends on the mean length.
        self._team = _TEAM if has_teams else 1
        self.row_team: Dim = 1
        if has_teams:
            are_long = _entries(sums[0]) // dims.maximum(sums[0].size * _SHORTEST_FOR_A_TEAM, 1)
            self.row_team += (_TEAM - 1) * dims.minimum(are_long, 1)
        self._levels: dict[Node, list[tuple[str, Dim]]] = defaultdict(list)  # Each one's temporary and its length.
        batches = defaultdict(list)
        for node in reductions:
            batches[len(_reductions_under(*node.inputs[2:])), node.inputs[0], node.shape, _entries(node)].append(node)
        for key in sorted(batches, key=lambda key: key[0]):
            self._reduce_tiles(kernel, batches[key])
            self._reduce_blocks(kernel, batches[key])

    def _element(self, node: Node, index: Shape) -> Term:
        whole = super()._element(node, index)
        if node not in self._levels or type(whole) is not Segment:
            return whole
        return Pieces(whole.dtype, whole.monoid, self._in_pieces(node, index[1:], whole, 0))

    def _in_pieces(self, node: Node, features: Shape, whole: Segment, level: int) -> tuple[Segment, ...]:
        """`whole`, with each aligned run of its elements taken from the next level."""
        if level == len(self._levels[node]):
            return (whole,)
        shift = (_TILES_IN_A_BLOCK if level else self._tile).bit_length() - 1
        first = terms.apply(scalar.SHR, whole.begin - 1, shift) + 1
        last = terms.apply(scalar.MAX, terms.apply(scalar.SHR, whole.end, shift), first)
        head_end, tail_begin = (
            terms.select(first < last, terms.apply(scalar.SHL, run, shift), whole.end) for run in (first, last)
        )
        middle = self._in_pieces(node, features, self._stored(node, features, level, first, last), level + 1)
        return replace(whole, end=head_end), *middle, replace(whole, begin=tail_begin)

    def _stored(self, node: Node, features: Shape, level: int, begin: Term, end: Term) -> Segment:
        assert isinstance(node.op, RowReduce)
        name, length = self._levels[node][level]
        run = self.fresh.one(length)
        partial = Load(node.dtype, name, dims.flatten((run, *features), (length, *node.shape[1:])))
        # The first will not do, for it may stand for no entry.
        monoid = replace(node.op.monoid, takes_any=False)
        return Segment(node.dtype, monoid, run, begin, end, terms.literal(True, BOOL), partial)

    def _reduce_tiles(self, kernel: Kernel, batch: Sequence[Node]) -> None:
        offsets, row = batch[0].inputs[0], self.fresh.one(batch[0].shape[0])

        def tile_of(node: Node, features: Shape, begin: Term, end: Term) -> Segment:
            whole = Lowering._element(self, node, (row, *features))
            assert isinstance(whole, Segment)
            if wanted := _cheap_cover(node.inputs[1]):
                end = terms.select(self(wanted, [row]), end, begin)
            return replace(whole, begin=begin, end=end)

        self._add_level(kernel, batch, _entries(batch[0]), self._tile, tile_of, (offsets, row))

    def _reduce_blocks(self, kernel: Kernel, batch: Sequence[Node]) -> None:
        """A block that spans several rows gives nonsense, which nobody reads."""

        def block_of(node: Node, features: Shape, begin: Term, end: Term) -> Segment:
            return self._stored(node, features, 0, begin, end)

        self._add_level(kernel, batch, _entries(batch[0]) // self._tile, _TILES_IN_A_BLOCK, block_of)

    def _add_level(
        self,
        kernel: Kernel,
        batch: Sequence[Node],
        count: Dim,
        run_length: int,
        reduction: Callable[[Node, Shape, Term, Term], Segment],
        rows: tuple[Node, Variable] | None = None,
    ) -> None:
        """Reduce each whole run of `count` elements; given the offsets and a variable for `rows`, only those in one."""
        if dims.at_most(count, run_length - 1):
            return
        run, features = self.fresh.one(count // run_length), self.variables(batch[0].shape[1:])
        begin, end = (terms.convert(terms.position((run + k) * run_length), INT32) for k in (0, 1))
        partials = {f"partial {self.fresh.one(1).name}": reduction(node, features, begin, end) for node in batch}
        for node, name in zip(batch, partials):
            kernel.temporary(name, node.dtype, run.extent * dims.product(node.shape[1:]))
            self._levels[node].append((name, run.extent))
        with kernel.over([run, *(x for x in features if isinstance(x, Variable))], team=self._team) as shader:
            scope, is_needed = shared_by(self._team, shader), shader.scope.value(terms.literal(True, BOOL))
            if rows:
                elements, (offsets, row) = Elements(scope, self), rows
                found = row_of(elements, offsets, scope.value(begin))
                scope, is_needed = scope.bind({row: found}), scope.value(end) <= elements.index(offsets, found + 1)
            with when(is_needed):
                for name, partial in partials.items():
                    shader.buffer(name)[shader.position] = scope.value(
                        Pieces(partial.dtype, partial.monoid, (partial,))
                    )


def _entries(reduction: Node) -> Dim:
    return reduction.inputs[3].shape[0]


def _reductions_under(*nodes: Node) -> list[Node]:
    return [node for node in in_order(nodes) if isinstance(node.op, RowReduce)]


def _cheap_cover(wanted: Node) -> Node | None:
    """A condition that holds for every wanted row and takes no reduction of its own, if there is one."""
    while isinstance(wanted.op, RowReduce) and not wanted.op.monoid.identity:
        wanted = wanted.inputs[1]
    return None if _reductions_under(wanted) else wanted


def _may_stop_early(monoid: Monoid) -> bool:
    return monoid.terminal is not None or monoid.takes_any
