"""Generates a depthwise convolution that slides along a row, with a vector of channels in a register for each pixel.

A work item is a stretch of one output row. Each pixel and each weight is loaded once for a whole run of outputs. Where
a group has several channels, each in turn is spread over its group's lanes.
"""

from __future__ import annotations

from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Frame, Generated
from niello.compiler.backends.cpu.solvers.depthwise import SlidingConfig
from niello.compiler.emit.control import Local, branches, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.registers import SCALAR, Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, FLOAT32
from niello.ir.node import Node
from niello.ir.primitives import Conv
from niello.ir.signature import Signature
from niello.ir.terms import Load
from niello.runtime.devices.cpu.target import CpuTarget

_CHANNELS_AT_ONCE = 128  # So many channels of the rows that a window spans stay in L1 from one run to the next.
_RUNS_IN_A_STRETCH = 16
_MOST_UNROLLED_TAPS, _TAPS_AT_ONCE = 16, 8  # A wider window is taken in pieces.


def generate(signature: Signature, target: CpuTarget, perf_config: SlidingConfig | None = None) -> Generated:
    node = find_product(signature)
    assert node is not None
    return _Generator(signature, node, perf_config or _heuristic(node), target).generate()


def _heuristic(node: Node) -> SlidingConfig:
    """The run that leaves the fewest pixels over."""
    width = node.shape[-3]
    return SlidingConfig(min((8, 7, 6), key=lambda run: -width % run) if isinstance(width, int) else 8)


class _Generator:
    def __init__(self, signature: Signature, node: Node, config: SlidingConfig, target: CpuTarget) -> None:
        assert isinstance(node.op, Conv)
        self.signature, self.node, self.conv, self.config = signature, node, node.op, config
        (image, filter_), lowering = node.inputs, Lowering(signature)
        *outer, width, groups, outputs = node.shape
        self.members = members = dims.evaluate(node.op.group_channels(node), {})
        self.lanes = max(target.lanes(4), members)
        self.row, self.x, self.channel = map(lowering.fresh.one, (dims.product(outer), width, groups * outputs))
        self.line, self.tap = map(lowering.fresh.one, (dims.product(self.conv.window[:-1]), self.conv.window[-1]))
        self.source = list(map(lowering.fresh.one, image.shape[1:-1]))
        number, *position = dims.unflatten(self.row, outer)
        taps = zip(position, self.conv.strides, dims.unflatten(self.line, self.conv.window[:-1]), self.conv.dilations)
        self.line_index = [
            p * stride + t * dilation - low for (p, stride, t, dilation), low in zip(taps, self.conv.before)
        ]
        group, output = dims.unflatten(self.channel, (groups, outputs))
        self.pixel = lowering(image, (number, *self.source, self.channel if members == outputs else group))
        step = (self.line * self.tap.extent + self.tap) * members
        self.weights = [lowering(filter_, (group, step + member, output)) for member in range(self.members)]
        lowering.given[node] = Load(FLOAT32, "sums", self.channel)
        index = (number, *position, self.x, group, output)
        self.epilogue = lowering.store(0, index_in_output(signature, node, index))

    def generate(self) -> Generated:
        run, stretch = self.config.run, self.config.run * _RUNS_IN_A_STRETCH
        stretches = dims.ceil_div(self.x.extent, stretch)
        with frame.kernel(self.signature, {"sums": (FLOAT32, run * _CHANNELS_AT_ONCE)}, SCALAR) as kernel:
            width, channels = map(kernel.scope.index, (self.x.extent, self.channel.extent))
            count = kernel.scope.index(stretches)
            for item in each(kernel.begin, kernel.end):
                row, begin = item // count, item % count * stretch
                for first in each(0, channels, _CHANNELS_AT_ONCE):
                    for left in each(begin, (begin + stretch).min(width), run):
                        span = first, (first + _CHANNELS_AT_ONCE).min(channels)
                        self._run(kernel, kernel.scope.bind({self.row: row}), left, span)
        work = self.node.size * (dims.product(self.conv.window) * self.members // 2 + 2)
        items: Dim = self.row.extent * stretches * dims.minimum(self.node.size, 1)
        return Generated(kernel.module, str(self.config), items, work, kernel.scratch_bytes, has_short_steps=False)

    def _run(self, kernel: Frame, scope: Scope, left: Reg, span: tuple[Reg, Reg]) -> None:
        sums, run = kernel.scratch["sums"] + (0 - span[0]), self.config.run
        for channel in each(*span, self.lanes):
            for number, total in enumerate(self._sums(self._lanes(scope, channel), left)):
                (sums + (number * _CHANNELS_AT_ONCE + channel)).store(total.get())
        for x in each(left, (left + run).min(scope.index(self.x.extent))):
            inner = scope.bind({self.x: x}, sums=sums + (x - left) * _CHANNELS_AT_ONCE)
            inner.lift([self.epilogue])
            for channel in each(*span, self.lanes):
                self._lanes(inner, channel).run([self.epilogue])

    def _sums(self, scope: Scope, left: Reg) -> list[Local]:
        totals, taps = [Local(constant(0, FLOAT32, self.lanes)) for _ in range(self.config.run)], self.conv.window[-1]
        rest = taps if taps <= _MOST_UNROLLED_TAPS else taps % _TAPS_AT_ONCE
        for line in each(0, scope.index(self.line.extent)):
            inner, is_inside = scope.bind({self.line: line}), constant(True, BOOL)
            for variable, position in zip(self.source, list(map(inner.index, self.line_index))):
                inner = inner.bind({variable: position})
                is_inside = is_inside & (position >= 0) & (position < inner.index(variable.extent))
            if taps > rest:
                for first in each(0, taps - rest, _TAPS_AT_ONCE):
                    self._add_taps(inner.bind(), totals, left, is_inside, first, _TAPS_AT_ONCE)
            if rest:
                self._add_taps(inner.bind(), totals, left, is_inside, constant(taps - rest), rest)
        return totals

    def _add_taps(self, scope: Scope, totals: list[Local], left: Reg, has_row: Reg, first: Reg, count: int) -> None:
        stride, dilation = self.conv.strides[-1], self.conv.dilations[-1]
        offsets = sorted({number * stride + tap * dilation for number in range(len(totals)) for tap in range(count)})
        start = left * stride + first * dilation - scope.index(self.conv.before[-1])
        for is_clear in branches(has_row & (start >= 0) & (start + offsets[-1] < scope.index(self.source[-1].extent))):
            pixels: dict[int, Reg] = {}
            for member, term in enumerate(self.weights):
                weights = [scope.bind({self.tap: first + tap}).value(term) for tap in range(count)]
                for offset in offsets:
                    if not member:
                        pixels[offset] = self._pixel(scope, start + offset, None if is_clear else has_row)
                    pixel = self._spread(pixels[offset], member)
                    for tap, weight in enumerate(weights):
                        number, rest = divmod(offset - tap * dilation, stride)
                        if not rest and 0 <= number < len(totals):
                            totals[number].set(pixel.fma(weight, totals[number].get()))

    def _pixel(self, scope: Scope, x: Reg, has_row: Reg | None) -> Reg:
        """Without `has_row`, it is known to lie inside the image."""
        there = scope.bind({self.source[-1]: x})
        if has_row is None:
            return there.value(self.pixel).spread(self.lanes)
        pixel = Local(constant(0, FLOAT32, self.lanes))
        with when(has_row & (x >= 0) & (x < there.index(self.source[-1].extent))):
            pixel.set(there.value(self.pixel))
        return pixel.get()

    def _spread(self, pixel: Reg, member: int) -> Reg:
        return pixel.shuffle(pixel, [lane - lane % self.members + member for lane in range(self.lanes)])

    def _lanes(self, scope: Scope, channel: Reg) -> Scope:
        return scope.vector(self.channel, channel, self.lanes, is_whole=self.channel.extent % self.lanes == 0)
