"""Weaves an image's two or three planes into pixels. Each plane is computed in whole vectors, along its rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from niello.compiler.emit.control import branches, each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import constant
from niello.compiler.loops import strides
from niello.compiler.loops.nest import Nest
from niello.ir import dims
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import BOOL, DType
from niello.ir.terms import Load, Store


@dataclass(frozen=True)
class Planes:
    store: Store
    pixel: Variable
    channel: Variable
    lanes: int
    others: tuple[Variable, ...]

    @staticmethod
    def find(nest: Nest, lanes: int) -> Planes | None:
        match nest:
            case Nest((*others, pixel, channel), (Store() as store,)) if nest.is_plain and channel.extent in (2, 3):
                is_dense = [dims.stride(store.offset, x) for x in (pixel, channel)] == [channel.extent, 1]
                if is_dense and store.dtype != BOOL and strides.contiguity([store.value], pixel) > 0:
                    return Planes(store, pixel, channel, lanes, tuple(others))
        return None

    @property
    def body(self) -> tuple[Store]:
        return (self.store,)

    @property
    def scratch(self) -> dict[str, tuple[DType, Dim]]:
        return {}

    @property
    def loops(self) -> list[Variable]:
        return [*self.others, Variable("vectors of pixels", dims.ceil_div(self.pixel.extent, self.lanes))]

    def emit(self, scope: Scope, scratch: Mapping[str, Pointer]) -> None:
        count, lanes = dims.evaluate(self.channel.extent, {}), self.lanes
        first, extent = scope.index(self.loops[-1]) * lanes, scope.index(self.pixel.extent)
        for is_whole in branches(first + lanes <= extent):
            if not is_whole:
                for pixel in each(first, extent):
                    for channel in range(count):
                        scope.bind({self.pixel: pixel, self.channel: constant(channel)}).run([self.store])
                continue
            scopes = [
                scope.bind({self.channel: constant(k)}).vector(self.pixel, first, lanes, True) for k in range(count)
            ]
            planes = [own.value(self.store.value).spread(lanes) for own in scopes]
            front, back = (a.shuffle(b, range(2 * lanes)) for a, b in (planes[:2], planes[-1:] * 2))
            pixels = front.shuffle(back, [k * lanes + lane for lane in range(lanes) for k in range(count)])
            scopes[0].pointer(Load(self.store.dtype, self.store.buffer, self.store.offset)).store(pixels)
