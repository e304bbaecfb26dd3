"""Generates a min-plus closure by delta-stepping, after Meyer and Sanders, with one bucket that slides.

A round takes those waiting vertices that lie within a stride of the nearest, and offers their neighbours a distance.
All threads make and sift the offers of a large round. The few that are left are taken up by the lead.
"""

from __future__ import annotations

from collections.abc import Iterator

from niello.compiler.backends.cpu.kernels import expansion, frame, rows
from niello.compiler.backends.cpu.kernels.expansion import BATCH, MOST_ALONE, SLACK, Expansion
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.kernels.phases import Phases
from niello.compiler.backends.cpu.kernels.rows import Operands
from niello.compiler.emit.control import Local, branches, call, each, repeat, when
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.ir import dtypes, scalar, terms
from niello.ir.dtypes import BOOL, FLOAT64, INT32, INT64
from niello.ir.node import Node
from niello.ir.primitives import Broadcast
from niello.ir.primitives.networks import unreached
from niello.ir.primitives.traversals import whole
from niello.ir.signature import Signature
from niello.ir.terms import Load
from niello.runtime.devices.cpu.target import CpuTarget

_MOST_WAITING = 4  # For each entry of a round. With more, looking through them costs more than a wider stride would.
_LANES = 32
_EXPAND = 1


def generate(signature: Signature, target: CpuTarget) -> Generated:
    node = whole(signature.outputs[0])
    size, dtype = node.inputs[3].size, node.inputs[3].dtype
    scratch = expansion.scratch(node.inputs[1].size, {"columns": INT32, "terms": dtype})
    scratch |= {"waiting": (INT32, size + SLACK), "near": (INT32, size + SLACK), "kept": (INT64, BATCH)}
    with frame.kernel(signature, scratch, SCALAR) as kernel:
        # Only AVX-512 packs the chosen lanes in one instruction. LLVM misaligns that for a vector of two registers.
        width = target.lanes(dtype.itemsize) if target.vector_bytes == 64 else SCALAR
        _Generator(kernel, Operands(kernel, Lowering(signature)), node, width).emit()
    return Generated(kernel.module, items=1, work=node.inputs[1].size, scratch=kernel.scratch_bytes)


class _Generator:
    def __init__(self, kernel: Frame, operands: Operands, node: Node, width: int) -> None:
        self.scratch, self.operands, self.width, self.phases = kernel.scratch, operands, width, Phases(kernel)
        self.offsets, self.columns, self.weights, *self.start, self.stride = node.inputs
        dtype = self.weights.dtype
        self.distance, self.present, self.size = (
            operands.output(0),
            operands.output(1),
            kernel.scope.index(self.start[0].size),
        )
        self.farthest = constant(dtypes.highest(dtype), dtype)
        near = self.phases.shared("near")
        self.expansion = Expansion(operands, self.offsets, self.columns, lambda position: near[position].to(INT64))
        own = Load(dtype, "out0", self.expansion.row)
        offer = own + operands.lowering(self.weights, [self.expansion.entry])
        is_float = dtype.kind == "f"
        self.expansion.lists["terms"] = offer if is_float else terms.select(offer < own, dtypes.highest(dtype), offer)
        self.waiting, self.nearest = Local(0), Local(self.farthest)

    def emit(self) -> None:
        with self.phases.lead():
            self._begin()
            is_level = self.waiting.get().equals(1)
            for in_levels in branches(is_level) if isinstance(self.weights.op, Broadcast) else [False]:
                (self._search_in_levels if in_levels else self._search_in_strides)()
        for chunk in self.phases.items(_EXPAND):
            self.phases.shared("kept")[chunk] = kept = self._sift(self.expansion.chunk(chunk))
            for name, own in ((name, self.scratch[name]) for name in self.expansion.lists):
                call(
                    "memcpy",
                    self.phases.shared(f"batched {name}") + self.expansion.start_of(chunk),
                    own,
                    kept * own.dtype.itemsize,
                )

    def _starts(self) -> Iterator[tuple[Reg, Reg | None, Reg]]:
        """For each vector of vertices, the first, the lanes in use, and the distances that they start with."""
        vertex = self.operands.lowering.fresh.one(self.start[0].size)
        for lanes in self.operands.scope.bind().steps(vertex, _LANES, masked=True):
            value, present = (lanes.value(self.operands.lowering(node, [vertex])).spread(_LANES) for node in self.start)
            yield lanes.index(vertex, first_lane=True), lanes.mask, present.select(value, unreached(value.dtype))

    def _begin(self) -> None:
        for first, mask, start in self._starts():
            (self.present + first).store(is_reached := _is_reached(start), mask)
            for lane in rows.set_bits(rows.bits_of(is_reached & mask if mask else is_reached)):
                self.scratch["waiting"][self.waiting.get()] = first + lane
                self.waiting.set(self.waiting.get() + 1)
                self.nearest.set(_lesser(start.lane(lane), self.nearest.get()))

    def _search_in_levels(self) -> None:
        """From one vertex along equal weights, the first offer that a vertex gets is the best, so a queue will do."""
        operands, queue, done, level = self.operands, self.scratch["waiting"], Local(0), self.nearest
        self.distance[queue[0]], weight = level.get(), operands.read(self.weights, 0)
        with repeat() as again:
            end, offer = self.waiting.get(), level.get() + weight
            with when((done.get() < end) & (offer >= level.get()) & _is_reached(offer)):
                again.set(True)
                for position in each(done.get(), end):
                    first, last = operands.span(self.offsets, row := queue[position].to(INT64))
                    expansion.prefetch_next_rows(operands, self.offsets, self.columns, row)
                    for entry in each(first, last):
                        with when(~self.present[column := operands.read(self.columns, entry)]):
                            self.present[column], self.distance[column], queue[self.waiting.get()] = True, offer, column
                            self.waiting.set(self.waiting.get() + 1)
                done.set(end)
                level.set(offer)

    def _search_in_strides(self) -> None:
        """Until the end, the bitmap says who is waiting."""
        for first, mask, start in self._starts():
            (self.distance + first).store(start, mask)
        least = self.operands.read(self.stride, 0)
        stride, degree = Local(least), self.operands.scope.bind().index(self.columns.size) // self.size + 1
        with repeat() as again, when(self.waiting.get() > 0):
            again.set(True)
            limit = (self.nearest.get().to(FLOAT64) + stride.get()).to(self.distance.dtype)
            near = self._take_near(limit.max(self.nearest.get()))
            is_crowded = self.waiting.get() > near * degree * _MOST_WAITING
            stride.set(is_crowded.select(stride.get() * 2, (stride.get() / 2).max(least)))
            self._relax(near)
        for first, mask, _ in self._starts():
            (self.present + first).store(_is_reached((self.distance + first).load(_LANES, mask)), mask)

    def _steps(self, count: Reg, vertices: Pointer) -> Iterator[tuple[Reg, Reg, Reg, Reg]]:
        """Each position, the lanes in use, and their vertices and distances."""
        for position in each(0, count, self.width or 1):
            lanes = rows.first_lanes(count - position, self.width) if self.width else constant(True, BOOL)
            vertex = (vertices + position).load(self.width)
            yield position, lanes, vertex, self.distance.gather(vertex, lanes) if self.width else self.distance[vertex]

    def _take_near(self, limit: Reg) -> Reg:
        waiting, near = self.scratch["waiting"], self.scratch["near"]
        taken, left, nearest = Local(0), Local(0), Local(self.farthest.spread(self.width))
        for _, lanes, vertex, distance in self._steps(self.waiting.get(), waiting):
            is_far = lanes & (distance > limit)
            rows.append_where(lanes & ~is_far, taken, [(near, vertex)])
            rows.append_where(is_far, left, [(waiting, vertex)])
            nearest.set((is_far & (distance < nearest.get())).select(distance, nearest.get()))
        for position in each(0, taken.get()):
            self.present[near[position]] = False
        self.waiting.set(left.get())
        self.nearest.set(nearest.get().reduce(scalar.MIN))
        return taken.get()

    def _relax(self, near: Reg) -> None:
        count = self.expansion.alone(near)
        for is_small in branches(count <= MOST_ALONE):
            if is_small:
                self._take_up(self.scratch["columns"], self.scratch["terms"], self._sift(count))
                continue
            for chunks in self.expansion.batches(near):
                self.phases.fork(_EXPAND, chunks)
                for chunk in each(0, chunks):
                    columns, offers = (
                        self.scratch[f"batched {name}"] + self.expansion.start_of(chunk)
                        for name in ("columns", "terms")
                    )
                    self._take_up(columns, offers, self.scratch["kept"][chunk])

    def _sift(self, count: Reg) -> Reg:
        kept, columns, offers = Local(0), self.scratch["columns"], self.scratch["terms"]
        for position, lanes, vertex, distance in self._steps(count, columns):
            offer = (offers + position).load(self.width)
            rows.append_where(lanes & ~(distance <= offer), kept, [(columns, vertex), (offers, offer)])
        return kept.get()

    def _take_up(self, columns: Pointer, offers: Pointer, count: Reg) -> None:
        is_waiting = self.present
        for position in each(0, count):
            vertex, offer = columns[position], offers[position]
            self.distance[vertex] = _lesser(self.distance[vertex], offer)
            self.nearest.set(_lesser(offer, self.nearest.get()))
            rows.append_where(~is_waiting[vertex], self.waiting, [(self.scratch["waiting"], vertex)])
            is_waiting[vertex] = True


def _is_reached(distance: Reg) -> Reg:
    return distance.equals(distance) if distance.dtype.kind == "f" else distance < unreached(distance.dtype)


def _lesser(a: Reg, b: Reg) -> Reg:
    """`b` where `a` is NaN."""
    return (a < b).select(a, b)
