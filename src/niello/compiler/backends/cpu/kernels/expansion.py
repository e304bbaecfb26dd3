"""Turns a list of scattered rows into flat lists with an element for each of their entries.

Loops over those have no branch on a row's length. Many rows are cut into chunks of entries, one for each work item.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from niello.compiler.backends.cpu.kernels.phases import Phases
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit.control import Local, branches, each, repeat, when
from niello.compiler.emit.registers import Reg, constant
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64, DType
from niello.ir.node import Node
from niello.ir.terms import Term

MOST_ALONE = 32768  # Entries. With fewer, moving their lines between cores costs more than a second core gains.
BATCH = 64  # Chunks that are expanded before their terms are used, which bounds the memory for those.
SLACK = 16  # Elements that a vector may write past the end of a list.
_CHUNK = 8192
_LANES = 8
_LINE = 16  # Indices.
_PREFETCHED_ROWS = 64


def scratch(entries: Dim, lists: Mapping[str, DType]) -> dict[str, tuple[DType, Dim]]:
    """Each thread's own lists, and one "batched" of each for all the chunks of a batch."""
    own = {name: (dtype, dims.minimum(entries, MOST_ALONE) + SLACK) for name, dtype in lists.items()}
    batched = {f"batched {name}": (dtype, dims.minimum(entries, _CHUNK * BATCH)) for name, dtype in lists.items()}
    return {**own, **batched, "cuts": (INT64, 3 * (BATCH + 1))}


def prefetch_next_rows(operands: Operands, offsets: Node, columns: Node, row: Reg) -> None:
    """In a mesh, a search comes to the rows that follow this one in a round soon after."""
    operands.prefetch(offsets, row + _LINE)
    operands.prefetch(columns, operands.index(offsets, row + 1) + _LINE)


class Expansion:
    """Whoever makes it fills in `lists`, with terms in `row` and `entry`. `row_at` takes a position in the list."""

    def __init__(self, operands: Operands, offsets: Node, columns: Node, row_at: Callable[[Reg], Reg]) -> None:
        self._operands, self._offsets, self._columns, self._row_at = operands, offsets, columns, row_at
        self._phases, lowering = Phases(operands.kernel), operands.lowering
        self.row = lowering.fresh.one(offsets.size - 1)
        self.entry = lowering.entries(offsets, self.row, columns.size)
        self.lists: dict[str, Term] = {"columns": lowering(columns, [self.entry])}

    def alone(self, used: Reg) -> Reg:
        """Returns how many entries the rows have. If that is more than `MOST_ALONE`, it has given up."""
        is_hopeless = used > MOST_ALONE // 4
        return is_hopeless.select(MOST_ALONE + 1, self._expand(constant(0), is_hopeless.select(0, used)))

    def batches(self, used: Reg) -> Iterator[Reg]:
        """The number of chunks in each."""
        position, skip = Local(0), Local(0)
        with repeat() as again, when(position.get() < used):
            again.set(True)
            yield self._cut_batch(used, position, skip)

    def chunk(self, number: Reg) -> Reg:
        """Returns how many entries it has."""
        cut = self._phases.shared("cuts") + 3 * number
        return self._expand(cut[0], cut[3] + (cut[4] > 0).to(INT64), cut[1], (cut[3], cut[4]))

    def start_of(self, chunk: Reg) -> Reg:
        """In the batched lists."""
        return self._phases.shared("cuts")[3 * chunk + 2]

    def _positions(self, begin: Reg | int, end: Reg) -> Iterator[Reg]:
        """A tight loop asks for a block of rows and the lines after them, which keeps far more misses in flight."""
        for first in each(begin, end, _PREFETCHED_ROWS):
            last = (first + _PREFETCHED_ROWS).min(end)
            for position in each(first, last):
                start, stop = self._operands.span(self._offsets, row := self._row_at(position))
                self._operands.prefetch(self._offsets, row + _LINE)
                for node in self._operands.lowering.signature.inputs:
                    for entry in (start, stop - 1, stop + _LINE) if node.shape == self._columns.shape else ():
                        self._operands.prefetch(node, entry)
            yield from each(first, last)

    def _expand(self, begin: Reg, end: Reg, skip: Reg | int = 0, stop: tuple[Reg, Reg] | None = None) -> Reg:
        """The rows at these positions, from `skip` entries into the first up to a `stop`: a position and a length."""
        operands, count = self._operands, Local(0)
        for position in self._positions(begin, end):
            scope = operands.scope.bind({self.row: (row := self._row_at(position))})
            scope.lift(self.lists.values())
            first, last = operands.span(self._offsets, row)
            if stop:
                last = position.equals(stop[0]).select(first + stop[1], last)
                first += position.equals(begin).select(skip, 0)
            start = count.get() - first
            count.set(start + last)
            with when(count.get() <= MOST_ALONE):
                for lanes in scope.steps(self.entry, _LANES, (first, last), masked=True):
                    place = start + lanes.index(self.entry, first_lane=True)
                    for name, term in self.lists.items():
                        (operands.kernel.scratch[name] + place).store(lanes.value(term).spread(_LANES))
        return count.get()

    def _cut_batch(self, used: Reg, position: Local, skip: Local) -> Reg:
        """A cut is a position in the list, a place in that row, and the entries before it in the batch."""
        chunks, entries = Local(0), Local(0)
        with repeat() as again:
            cut = self._operands.kernel.scratch["cuts"] + 3 * chunks.get()
            cut[0], cut[1], cut[2] = position.get(), skip.get(), entries.get()
            with when((chunks.get() < BATCH) & (position.get() < used)):
                again.set(True)
                chunks.set(chunks.get() + 1)
                limit = entries.get() + _CHUNK
                with repeat() as takes_more:
                    begin, end = self._operands.span(self._offsets, self._row_at(position.get()))
                    entries.set(entries.get() + end - begin - skip.get())
                    for fits in branches(entries.get() <= limit):
                        if fits:
                            position.set(position.get() + 1)
                            skip.set(0)
                            takes_more.set(position.get() < used)
                        else:
                            skip.set(end - begin - (entries.get() - limit))
                            entries.set(limit)
        return chunks.get()
