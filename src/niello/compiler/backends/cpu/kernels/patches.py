"""A convolution as Winograd's method sees it: where each patch's pixels, weights and outputs are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from niello.compiler.backends.cpu import winograd
from niello.compiler.backends.cpu.winograd import PATCH, SIDE, TAPS
from niello.compiler.emit.control import each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import index_in_output
from niello.ir import dims, terms
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import FLOAT32
from niello.ir.node import Node
from niello.ir.primitives import Conv
from niello.ir.primitives.movement import read_padded
from niello.ir.signature import Signature
from niello.ir.terms import Load, Term, Within


class Patches:
    """`tap` runs over the window's transformed axes, `other_tap` over its others, and `channel` over those too."""

    def __init__(self, signature: Signature, node: Node, lanes: int) -> None:
        assert isinstance(node.op, Conv)
        (image, filter_), lowering = node.inputs, Lowering(signature)
        self._conv, self._lanes, self._axes = node.op, lanes, winograd.axes(node.op)
        self._grid = node.shape[0], *winograd.grid(node.op, node.shape[1:-2])
        self.rank, new = len(self._axes), lowering.fresh.one
        self.image_channels, self.outputs = dims.concrete((image.shape[-1], node.shape[-1]))
        other_taps = math.prod(node.op.window) // TAPS**self.rank
        self.channels = other_taps * self.image_channels
        self.number, self._output = new(dims.product(self._grid)), list(map(new, node.shape[:-2]))
        self.tap, self.other_tap, self.channel = map(new, (TAPS**self.rank, other_taps, self.channels))
        self.vector, self.lane = new(math.ceil(self.outputs / lanes)), new(lanes)
        self.column = new(self.outputs)

        places = itertools.product(range(SIDE), repeat=self.rank)
        self._pixels = [self._pixel(lowering, image, self._window_index(x, self.other_tap)) for x in places]
        other_tap, channel = dims.unflatten(self.channel, (other_taps, self.image_channels))
        taps = self._window_index(dims.unflatten(self.tap, [TAPS] * self.rank), other_tap)
        column = self.vector * lanes + self.lane
        self.weight = lowering(filter_, (0, dims.flatten(taps, node.op.window) * self.image_channels + channel, column))
        self.direct = node.op.element(node, (*self._output, 0, column), lowering)
        index: Shape = (*self._output, 0, self.column)
        lowering.given[node] = Load(FLOAT32, "sums", self.column)
        self.epilogue = lowering.store(0, index_in_output(signature, node, index))

    def at(self, scope: Scope, number: Reg) -> Scope:
        """With the patch's first output bound."""
        scope, corner = scope.bind({self.number: number}), list(dims.unflatten(self.number, self._grid))
        for axis in self._axes:
            corner[axis + 1] += corner[axis + 1] // (gap := self._conv.dilations[axis]) * gap
        return scope.bind(dict(zip(self._output, map(scope.index, corner))))

    def pixels(self, scope: Scope, zeros: Pointer) -> list[Pointer]:
        """Where the channels of each of the patch's pixels begin."""

        def locate(pixel: Term) -> Pointer:
            if not isinstance(pixel, Within):
                return scope.pointer(pixel) if isinstance(pixel, Load) else zeros
            return locate(pixel.inside).where(scope.are_met(pixel.margins), zeros)

        return list(map(locate, self._pixels))

    def outputs_of(self, scope: Scope, depth: int = 0) -> Iterator[tuple[Reg, Scope]]:
        """Loop over those of the patch's outputs that exist, with their places in it."""
        if depth == self.rank:
            yield constant(0), scope
            return
        variable, gap = self._output[self._axes[depth] + 1], self._conv.dilations[self._axes[depth]]
        first = scope.index(variable)
        for k in each(0, (first + gap < scope.index(variable.extent)).select(PATCH, 1)):
            for place, inner in self.outputs_of(scope.moved(variable, first + k * gap), depth + 1):
                yield k * PATCH ** (self.rank - 1 - depth) + place, inner

    def along_outputs(self, scope: Scope, vector: Reg) -> Scope:
        return scope.bind({self.vector: vector}).vector(self.lane, constant(0), self._lanes, is_whole=True)

    def _window_index(self, transformed: Sequence[Dim], other: Dim) -> list[Dim]:
        window = [1 if axis in self._axes else taps for axis, taps in enumerate(self._conv.window)]
        chosen = dict(zip(self._axes, transformed))
        return [chosen.get(axis, tap) for axis, tap in enumerate(dims.unflatten(other, window))]

    def _pixel(self, lowering: Lowering, image: Node, taps: Sequence[Dim]) -> Term:
        conv, (number, *output) = self._conv, self._output
        space = (x * stride + tap * gap for x, stride, tap, gap in zip(output, conv.strides, taps, conv.dilations))
        # The last patches may hang over the edge, so there are bounds to check there even with no padding.
        after = (0, *(1 if axis in self._axes else amount for axis, amount in enumerate(conv.after)), 0)
        return read_padded(lowering, image, (number, *space, 0), (0, *conv.before, 0), after, terms.literal(0, FLOAT32))
