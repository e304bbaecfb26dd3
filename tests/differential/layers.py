"""The random graphs of `ir`, mostly of the layers that have kernels or fusions of their own."""

import functools
import math
import operator
from dataclasses import replace

from differential import ir
from differential.ir import _least, _most, assert_same, compiled, oracle
from differential.ranges import EPSILON, Range, need

__all__ = ["assert_same", "compiled", "oracle", "write"]


class Writer(ir.Writer):
    def rows(self, x, *widths):
        """`x`, or something new, as float32 with one of these widths."""
        need(x.rank)
        if x.rank < 2 or x.shape[-1] not in widths or x.range.error:
            x = self.fresh([*(x.extents[:-1] or ["b"])[:2], self.pick(*widths)], "float32", False)
        return self.emit(f"cast({x}, 'float32')", x.range)

    def projector(self, x):
        """A function from a number of columns to a product of `x` with a narrow matrix."""
        x, rounds = self.rows(x, 32, 64, 128), self.chance(0.4)
        if rounds:
            need(x.range.bound < 31 and x.range.grain >= 0.25)
            x = self.emit(f"roundable({x})", Range(32, 0.25))

        def project(columns):
            depth, bits = x.shape[-1], self.pick(2, 4, 4, 5, 6, 8)
            span, extra = self.pick(16, 32, depth), self.pick(None, "zero", "offset")
            matrix = f"packed({len(self.lines)}, {bits}, {span}, {extra!r}, {depth}, {columns}, {rounds})"
            if not rounds and depth * columns >= 2**14:
                matrix = f"cast(weights({len(self.lines)}, 'float16', [{depth}, {columns}]), 'float32')"
            range_ = (x.range * Range(2**bits + 2, 0.25)).summed(depth) * Range(2.0**-bits / 4, 2.0**-bits / 4)
            range_ = replace(range_, grain=1, error=range_.bound * EPSILON) if rounds or range_.error else range_
            return self.emit(f"matmul({x}, {matrix}) * {2.0**-bits / 4}", range_)

        return project

    def often_project(self, x):
        return self.projector(x)(self.pick(5, 32, 48, 64, 67, 128, 300))

    def often_gate(self, x):
        project, columns = self.projector(x), self.pick(32, 45, 64, 128)
        gate, up = project(columns), project(columns)
        y = self.emit(f"maximum(relu({gate}), {up})", gate.range | up.range)
        if not self.chance(0.5) or y.range.error:
            return y
        return self.often_project(self.emit(f"unary(FLOOR, clamp({y}, -3, 3))", Range(3)))

    def often_rotate(self, x):
        project, size, heads = self.projector(x), self.pick(16, 24, 32, 64), self.pick(1, 2, 3)
        flat = project(heads * size)
        y = self.emit(f"reshape({flat}, [*{flat}.shape[:-1], {heads}, {size}])", flat.range)
        if self.chance(0.3):
            y = self.emit(f"{y} - reduce({y}, MAX, [{y.rank - 1}])", y.range + y.range)
        angles = [self.fresh([*y.extents[:-2], 1, size // 2], "float32") for _ in range(2)]
        turned = y.range * angles[0].range
        y = self.emit(f"rotate({y}, {angles[0]}, {angles[1]}, {self.chance(0.3)})", turned + turned)
        if self.chance(0.5):
            base = self.emit(f"pad({y}, [1] * {y.rank}, [0] * {y.rank})", y.range)
            base = self.fresh([f"{y.extent(0)} + 2", *y.extents[1:]], "float32") if self.chance(0.7) else base
            y = self.emit(f"place({base}, builder.iota({y}.shape, 0) + 1, {y}, 0)", base.range | y.range)
        other = project(heads * size)
        return self.emit(
            f"concat([reshape(x, [dims.product(x.shape)]) for x in ({y}, {other})], 0)", y.range | other.range
        )

    def often_attend(self, x):
        """With shared heads, a 16-bit cache, and perhaps a causal mask."""
        heads, group, size, count = self.pick(1, 2), self.pick(1, 3, 7), self.pick(8, 20, 32), self.pick(1, 2, "a", "b")
        length, dtype = self.pick("c", 150, "b"), self.pick("float16", "float32")
        queries = self.fresh([1, heads * group, count, size], "float32", False)
        cached = [self.fresh([1, heads, length, size], dtype, False) for _ in range(2)]
        keys, values = (f"repeat(cast({cache}, 'float32'), 1, {group})" for cache in cached)
        scores = f"scores({queries}, {keys}, 0.125)"
        if self.chance(0.6):
            scores = f"causal({scores}, ({count}, {length}), {self.pick(0, 40)})"
        return self.emit(f"mix({scores}, {values})", Range(2, 1, 2e-4))

    def often_depthwise(self, x):
        channels, taps, stride, dilation = self.pick(8, 19, 32), self.pick(2, 3, 5), self.pick(1, 2), self.pick(1, 1, 2)
        space = self.pick([11], ["c"], [4, "b"], [3, 17])
        taps = self.pick(taps, 19, 24) if len(space) == 1 else taps
        before = self.pick(0, 1, (taps - 1) * dilation)
        image = self.fresh([self.pick(1, 2), *space, channels], "float32", False)
        window = tuple((n,) * len(space) for n in (taps, stride, dilation, before, (taps - 1) * dilation - before))
        members = 1 if channels % 8 else self.pick(1, 1, 2, 4, 8)
        filter_ = self.fresh(
            [*[taps] * len(space), members, channels * (self.pick(1, 2, 4) if members == 1 else 1)], "float32"
        )
        range_ = (image.range * filter_.range).summed(members * taps ** len(space))
        return self.emit(f"conv({image}, {filter_}, Window{window}, {channels // members})", range_)

    def often_convolve(self, x):
        """With channels enough to be read in place or for Winograd's method, or with only one."""
        space = self.pick([40], ["c"], [7, "b"], [12, 13], [9, 10], [2, 7, 8], ["a", 5, "b"])
        window = []
        for _ in space:
            taps, dilation = self.pick(3, 3, 3, 3, 1, 2), self.pick(1, 1, 1, 2, 5)
            reach = (taps - 1) * dilation
            before = self.pick(reach // 2, reach // 2, 0, reach + 1)
            window.append((taps, self.pick(1, 1, 1, 1, 2), dilation, before, max(reach - before, 0)))
        channels, outputs, groups = self.pick(1, 9, 16, 27, 32), self.pick(5, 16, 29, 32, 48), self.pick(1, 1, 1, 2)
        image = self.fresh([self.pick(1, 2), *space, channels * groups], "float32", False)
        filter_ = self.fresh([*(x[0] for x in window), channels, outputs * groups], "float32", self.chance(0.85))
        if self.chance(0.8):  # A tap of 0 rules Winograd's method out.
            filter_ = self.emit(f"{filter_} + 0.125", filter_.range + Range(0.125, 0.125))
        range_ = (image.range * filter_.range).summed(channels * math.prod(x[0] for x in window))
        return self.emit(f"conv({image}, {filter_}, Window{tuple(zip(*window))}, {groups})", range_)

    def often_spread(self, x):
        """A transposed convolution with outputs enough for each kind of phase to be a product of its own."""
        space, channels, outputs = self.pick(["c"], [3, "b"], [2, 5]), self.pick(3, 16), self.pick(16, 20, 32)
        window = [(self.pick(1, 2, 3, 3, 5), self.pick(2, 2, 3), 1, 0, self.pick(0, -1)) for _ in space]
        image = self.fresh([self.pick(1, 2), *space, channels], "float32", False)
        need(all(map(_least, image.shape)))
        filter_ = self.fresh([*(x[0] for x in window), channels, outputs], "float32")
        range_ = (image.range * filter_.range).summed(channels * math.prod(x[0] for x in window))
        return self.emit(f"conv_transpose({image}, {filter_}, Window{tuple(zip(*window))})", range_)

    def picture(self, channels, batch, space):
        """Its channels come first, but lie last in memory."""
        image = self.fresh([batch, *space, channels], "float32", False)
        return self.emit(f"move_axis({image}, {image.rank - 1}, 1)", image.range)

    def often_group(self, x):
        """As a group normalisation does."""
        groups, members, batch = self.pick(1, 2, 8), self.pick(1, 2, 3, 16), self.pick(1, 2, "a")
        image = self.picture(groups * members, batch, self.pick([5], ["c"], [3, "b"], [2, 3, 4]))
        if self.chance(0.4):
            image = self.emit(f"repeat({image}, {self.pick(1, 2, image.rank - 1)}, 2)", image.range)
        need(all(map(_least, image.shape[1:])))
        rest = self.pick(
            [f"dims.product({image}.shape[1:]) // {groups}"],
            [f"{image}.shape[1] // {groups}", f"dims.product({image}.shape[2:])"],
        )
        y = self.emit(f"reshape({image}, [{image}.shape[0], {groups}, {', '.join(rest)}])", image.range)
        y = self.emit(f"{y} - reduce({y}, MAX, {self.pick([2], list(range(2, y.rank)))})", y.range + y.range)
        scale = self.fresh([1, self.pick(1, groups), self.pick(1, y.extent(2)), *[1] * (y.rank - 3)], "float32")
        return self.emit(f"reshape({y} * {scale}, {image}.shape)", y.range * scale.range)

    def often_join(self, x):
        """Images side by side along their channels, of which one may be resampled."""
        batch, space = self.pick(1, "a"), self.pick([3, 4], [4, "b"])
        parts = [self.picture(self.pick(16, 32, 48, 20), batch, space) for _ in range(self.pick(2, 3))]
        if self.chance(0.5):
            parts[0] = self.emit(f"take({parts[0]}, maximum(builder.iota([{space[0]}]) - 1, 0), 2)", parts[0].range)
        joined = f"concat([{', '.join(map(format, parts))}], 1)"
        return self.emit(f"move_axis(relu({joined}), 1, 3)", functools.reduce(operator.or_, (y.range for y in parts)))

    def often_rank(self, x):
        need(x.rank and not x.range.error)
        keys = self.fresh([*x.extents[:1], self.pick(40, 300)], self.pick("float32", "int32", "uint8"), False)
        return self.emit(
            f"top_k({keys}, {self.pick(0, 1, 3, 25)}, 1, {self.chance(0.5)}, {self.chance(0.5)})[1]", Range(300)
        )

    def often_total(self, x):
        """A reduction that is long enough to be split."""
        need(x.rank and x.dtype != bool and all(map(_least, x.shape)))
        count, op = 70_001 // _most(*x.shape) + 1, self.pick("ADD", "MAX")
        need(op == "MAX" or x.dtype.itemsize > 2)
        long = f"tile({x}, {[count] + [1] * (x.rank - 1)})"
        axes = self.pick([0], list(range(x.rank)))
        range_ = x.range.summed(count * _most(*x.shape)) if op == "ADD" else x.range
        return self.emit(f"reduce({long}, {op}, {axes})", range_)


def write(seed):
    return ir.write(seed, Writer)
