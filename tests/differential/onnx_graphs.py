"""Random ONNX graphs with awkward, free and zero sizes, against ONNX Runtime with its optimisations off.

The writer runs each line as it goes. That tells it the shapes, and which types ONNX Runtime has no kernel for. As in
the graphs of composites, only values without rounding error reach a comparison, an index or a rounding. There is no
NaN, since ONNX Runtime's kernels disagree on it.
"""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
from onnx_models import session_of
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import niello
from differential.ir import MOST_ELEMENTS, MOST_ERROR, STATIC_SIZES, TYPES
from differential.ir import assert_same as assert_same
from differential.ir_programs import FREE_SIZES
from differential.onnx_programs import Eager, Graph, sizes_of
from differential.ranges import Range, UnfitError, need
from differential.regions import RegionWriter, listed, settled_range

REFUSALS = errors.NotImplemented, errors.InvalidGraph, errors.InvalidArgument, errors.Fail, errors.RuntimeException
TRANSFORMATIONS = "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "half_pixel_symmetric"
ROUNDINGS = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"


def compiled(lines, device):
    graph = Graph(lines, has_layouts=True)
    model = niello.load(graph.model, device=device)
    return lambda run: {name: (x, graph.errors[name]) for name, x in model.run(graph.feeds(run)).items()}


def oracle(lines):
    graph = Graph(lines)
    session = session_of(graph.model)
    return lambda run: dict(zip(graph.errors, zip(session.run(None, graph.feeds(run)), graph.errors.values())))


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: np.dtype
    axes: list
    range: Range

    def __format__(self, _):
        return self.name

    @property
    def rank(self):
        return len(self.axes)

    @property
    def extents(self):
        return list(self.axes)

    @property
    def is_filled(self):
        return all(map(least, self.axes))

    def size(self, axis):
        """As source."""
        return self.axes[axis] if isinstance(self.axes[axis], int) else f"size({self}, {axis})"

    @property
    def sizes(self):
        return [self.size(axis) for axis in range(self.rank)]


def least(axis):
    return min(sizes_of(axis))


def most(*axes):
    return max(map(math.prod, zip(*map(sizes_of, (1, *axes)))))


def is_static(*axes):
    return all(isinstance(axis, int) for axis in axes)


def replaced(axes, k, *new):
    return [*axes[:k], *new, *axes[k + 1 :]]


def shape(sizes):
    return f"shape({', '.join(map(str, sizes))})"


def call(op_type, *operands, **attributes):
    arguments = [f"'{op_type}'", *map(format, operands), *(f"{name}={x!r}" for name, x in attributes.items())]
    return f"op({', '.join(arguments)})"


class Writer(RegionWriter):
    def __init__(self, seed):
        super().__init__(seed, Eager().words())
        free = self.pick("", "ab", "bc", "bcc", "b", "")
        self.sizes = self.random.sample(STATIC_SIZES, 4) + [FREE_SIZES[name] for name in free] + [0] * self.chance(0.04)

    def flag(self):
        return self.pick(0, 1)

    def axis(self, x):
        need(x.rank)
        return self.random.randrange(x.rank) if self.chance(0.7) else x.rank - 1

    least, most = staticmethod(least), staticmethod(most)

    def has_shape_of(self, x, like):
        return x.axes == like.axes

    def execute(self, source):
        try:
            super().execute(source)
        except REFUSALS:
            raise UnfitError from None

    def emit(self, source, range_, wraps=False):
        """Only where an integer `wraps` around may it overflow."""
        name = f"t{len(self.lines)}"
        self.execute(line := f"{name} = {source}")
        arrays = self.words[name]
        dtype, axes = arrays[0].dtype, [x if len(set(x)) > 1 else x[0] for x in zip(*(x.shape for x in arrays))]
        need(len(axes) <= 5 and most(*axes) <= MOST_ELEMENTS)
        if dtype.kind == "f":
            need(range_.error <= MOST_ERROR and range_.bound < 2**30 and range_.grain >= 2**-12)
            need(dtype.itemsize > 2 or (not range_.error and range_.bound / range_.grain <= 2**11))
        elif dtype.kind != "b":
            need(range_.bound < 2**40 and (wraps or range_.bound <= np.iinfo(dtype).max))
        bound = max(float(np.abs(x.astype(float)).max(initial=0)) for x in arrays)
        if self.indent:  # It has seen only the first round.
            bound = max(bound, range_.bound, np.iinfo(dtype).max if dtype.kind == "u" else 0)
        range_ = replace(range_, bound=bound + range_.error) if dtype.kind == "f" else Range(bound)
        self.lines.append(self.indent + line)
        self.tensors.append(Tensor(name, dtype, axes, range_))
        return self.tensors[-1]

    def fresh(self, axes, dtype, is_constant=None):
        need(most(*axes) <= MOST_ELEMENTS)
        is_constant = (self.chance(0.5) if is_constant is None else is_constant) and is_static(*axes)
        source = f"{'weights' if is_constant else 'feed'}({len(self.lines)}, '{dtype}', {list(axes)})"
        return self.emit(source, Range(2, 0.25) if str(dtype)[0] == "f" else Range(8))

    def operand(self, axes, dtype):
        old = [x for x in self.tensors if x.axes == list(axes) and x.dtype == dtype]
        return self.pick(*old) if old and self.chance(0.7) else self.fresh(axes, dtype)

    def partner(self, x, dtype=None):
        """A tensor that broadcasts to the shape of `x`."""
        axes = x.axes
        if self.chance(0.4):
            axes = [self.pick(axis, 1) for axis in axes][self.random.randint(0, x.rank) :]
        return self.operand(axes, dtype or x.dtype)

    def indices(self, axes, extent, dtype=None, is_distinct=False):
        need(least(extent) and most(*axes) <= MOST_ELEMENTS and (not is_distinct or most(*axes) <= least(extent)))
        dtype, is_constant = dtype or self.pick("int64", "int64", "int32"), is_static(*axes) and self.chance(0.25)
        options = ", is_distinct=True" * is_distinct + ", is_constant=True" * is_constant
        source = f"indices({len(self.lines)}, '{dtype}', {axes}, {least(extent) if is_constant else extent}{options})"
        return self.emit(source, Range(most(extent)))

    def exact(self, x):
        need(not x.range.error)
        return x

    def wide(self, x):
        """In a type that most operators have a kernel for."""
        return x if x.dtype.itemsize >= 4 else self.floating(x)

    def floating(self, x):
        return x if x.dtype == np.float32 else self.emit(f"cast({x}, 'float32')", x.range + Range(0))

    # Each step makes a tensor from `x`.

    def step_unary(self, x):
        if x.dtype == bool:
            return self.emit(call("Not", x), x.range)
        op_type = self.pick("Relu", "Neg", "Abs", *["Floor", "Ceil", "Round", "Sign"] * (not x.range.error))
        return self.emit(call(op_type, x), x.range | Range(x.range.bound + 1), wraps=True)

    def step_smooth(self, x):
        x, op_type = self.floating(x), self.pick("Tanh", "Sigmoid", "Erf", "Softplus", "Gelu", "Elu", "HardSwish")
        return self.emit(call(op_type, x), x.range.smooth(x.range.bound + 1, 2))

    def step_clip(self, x):
        return self.emit(call("Clip", x, *(f"constant({n}, '{x.dtype}')" for n in (0, 3))), x.range | Range(3))

    def step_binary(self, x):
        a, b = self.random.sample([x, self.partner(x)], 2)
        if x.dtype == bool:
            return self.emit(call(self.pick("And", "Or", "Xor"), a, b), x.range)
        op_type = self.pick("Add", "Add", "Sub", "Mul", "Max", "Min")
        range_ = {"Mul": a.range * b.range, "Max": a.range | b.range, "Min": a.range | b.range}
        return self.emit(call(op_type, a, b), range_.get(op_type, a.range + b.range), wraps=True)

    def step_integer(self, x):
        need(x.dtype.kind in "iu")
        if self.chance(0.3):
            y = self.partner(x)
            return self.emit(call(self.pick("BitwiseAnd", "BitwiseXor"), x, y), x.range + y.range, wraps=True)
        divisor = f"constant({self.pick(2, 3, 7, -3 if x.dtype.kind == 'i' else 4)}, '{x.dtype}')"
        options = self.pick(call("Div", x, divisor), call("Mod", x, divisor, fmod=self.flag()))
        return self.emit(options, x.range | Range(7))

    def step_compare(self, x):
        relation = self.pick("Less", "Equal", "GreaterOrEqual")
        return self.emit(call(relation, self.exact(x), self.exact(self.partner(x))), Range(1))

    def step_where(self, x):
        test = self.step_compare(x) if self.chance(0.4) else self.partner(x, "bool")
        a, b = self.random.sample([x, self.partner(x)], 2)
        return self.emit(call("Where", test, a, b), a.range | b.range)

    def step_triangle(self, x):
        need(x.rank > 1)
        return self.emit(call("Trilu", x, self.pick(-1, 0, 2), upper=self.flag()), x.range)

    def step_cast(self, x):
        dtype = self.pick(*TYPES[6:])
        need(dtype[0] != "u" or x.dtype.kind != "f")  # It may be negative.
        x = x if dtype in ("float32", "float64") else self.exact(x)
        return self.emit(f"cast({x}, '{dtype}')", x.range + Range(0), wraps=x.dtype.kind != "f")

    def step_quantize(self, x):
        x, scale = self.exact(self.floating(x)), "constant(0.5, 'float32')"
        zero_point = f"constant({self.pick(0, 3)}, '{self.pick('int8', 'uint8')}')"
        steps = self.emit(call("QuantizeLinear", x, scale, zero_point), Range(127))
        return self.emit(call("DequantizeLinear", steps, scale, zero_point), Range(128, 0.5))

    def step_transpose(self, x):
        need(x.rank > 1)
        return self.emit(call("Transpose", x, perm=self.random.sample(range(x.rank), x.rank)), x.range)

    def reshaped(self, x, sizes):
        return self.emit(call("Reshape", x, shape(sizes), allowzero=1), x.range)

    def step_merge(self, x):
        need(x.rank > 1)
        k = self.random.randrange(x.rank - 1)
        if x.is_filled and self.chance(0.5):
            return self.reshaped(x, [*x.sizes[:k], -1, *x.sizes[k + 2 :]])
        merged = call("Mul", *(shape([size]) for size in x.sizes[k : k + 2]))
        return self.reshaped(x, [*x.sizes[:k], merged, *x.sizes[k + 2 :]])

    def step_divide(self, x):
        need(is_static(size := x.axes[k := self.axis(x)]) and size)
        inner = self.pick(*(factor for factor in range(1, size + 1) if size % factor == 0))
        return self.reshaped(x, replaced(x.sizes, k, size // inner, inner))

    def step_reshape(self, x):
        need(x.rank > 1)
        if self.chance(0.4):
            return self.emit(call("Flatten", x, axis=self.axis(x)), x.range)
        return self.reshaped(x, self.random.sample(x.sizes, x.rank))

    def step_slice(self, x):
        start, end, step = self.pick((1, 9999, 1), (0, -1, 1), (0, 9999, 2), (2, 20, 3), (-1, -9999, -1), (-1, 0, -2))
        return self.emit(call("Slice", x, [start], [end], [self.axis(x)], [step]), x.range)

    def step_split(self, x):
        need(least(x.axes[k := self.axis(x)]) > 1)
        return self.emit(call("Split", x, axis=k, num_outputs=2, results=2) + f"[{self.flag()}]", x.range)

    def step_stretch(self, x):
        k, count = self.axis(x), self.pick(2, 3, 17)
        if self.chance(0.5):
            return self.emit(call("Tile", x, replaced([1] * x.rank, k, count)), x.range)
        x = self.emit(call("Unsqueeze", x, [k]), x.range)
        return self.emit(call("Expand", x, shape(replaced(x.sizes, k, count))), x.range)

    def step_pad(self, x):
        k, amounts = self.axis(x), [self.pick(0, 1, 3) for _ in range(2)]
        is_long = x.is_filled and least(x.axes[k]) > max(amounts)
        mode = self.pick("constant", *("edge", "reflect", "wrap") * is_long)
        return self.emit(call("Pad", x, amounts, f"constant(1, '{x.dtype}')", [k], mode=mode), x.range | Range(1))

    def step_concat(self, x):
        k = self.axis(x)
        y = self.operand(replaced(x.axes, k, self.pick(x.axes[k], 1, *self.sizes)), x.dtype)
        return self.emit(call("Concat", *self.pick((x, y), (y, x), (y, x, y)), axis=k), x.range | y.range)

    def step_gather(self, x):
        k = self.axis(x)
        indices = self.indices([self.pick(*self.sizes) for _ in range(self.pick(0, 1, 1, 1, 2))], x.axes[k])
        return self.emit(call("Gather", x, indices, axis=k), x.range)

    def step_gather_elements(self, x):
        k = self.axis(x)
        indices = self.indices(replaced(x.axes, k, self.pick(x.axes[k], *self.sizes[:2])), x.axes[k])
        return self.emit(call("GatherElements", x, indices, axis=k), x.range)

    def step_gather_nd(self, x):
        need(x.rank and x.is_filled)
        batch = self.random.randrange(x.rank)
        depth = self.random.randint(1, x.rank - batch)
        extent = min(map(least, x.axes[batch : batch + depth]))
        indices = self.indices([*x.axes[:batch], self.pick(*self.sizes), depth], extent, "int64")
        return self.emit(call("GatherND", x, indices, batch_dims=batch), x.range)

    def step_scatter(self, x):
        """The order of two plain writes to one place is open."""
        k, count = self.axis(x), self.pick(*self.sizes)
        reduction = self.pick("none", *("add", "add", "max", "min") * (x.dtype != bool))
        if self.chance(0.5):
            axes = replaced(x.axes, k, 1 if reduction == "none" else count)
            indices, updates = self.indices(axes, x.axes[k]), self.operand(axes, x.dtype)
            source = call("ScatterElements", x, indices, updates, axis=k, reduction=reduction)
        else:
            indices = self.indices([count, 1], x.axes[0], "int64", is_distinct=reduction == "none")
            updates = self.operand([count, *x.axes[1:]], x.dtype)
            source = call("ScatterND", x, indices, updates, reduction=reduction)
        summed = x.range + updates.range.summed(most(count))
        return self.emit(source, summed if reduction == "add" else x.range | updates.range)

    def step_compress(self, x):
        """A size that depends on data."""
        need(not self.indent)  # The writer could not tell what it is in later rounds.
        k = self.axis(x)
        return self.emit(call("Compress", x, self.operand([x.axes[k]], "bool"), axis=k), x.range)

    def step_reduce(self, x):
        x, axes, keep = self.wide(x), sorted({self.axis(x), self.axis(x)}), self.flag()
        count, is_filled = most(*(x.axes[k] for k in axes)), all(least(x.axes[k]) for k in axes)
        ranges = dict.fromkeys(["ReduceSum", "ReduceL1"], x.range.summed(count))
        ranges["ReduceSumSquare"] = (x.range * x.range).summed(count)
        if is_filled:
            ranges |= dict.fromkeys(["ReduceMax", "ReduceMin"], x.range)
        if is_filled and x.dtype.kind == "f":
            ranges["ReduceMean"] = x.range.summed(count).smooth(x.range.bound, 1 / count)
        op_type = self.pick(*ranges)
        y = self.emit(call(op_type, x, axes, keepdims=keep), ranges[op_type])
        return self.emit(call("Sub", x, y), x.range + y.range) if keep and self.chance(0.4) else y

    def step_arg_extreme(self, x):
        need(least(x.axes[k := self.axis(self.exact(x))]))
        options = {"axis": k, "keepdims": (keep := self.flag()), "select_last_index": int(self.chance(0.3))}
        found = self.emit(call(self.pick("ArgMax", "ArgMin"), x, **options), Range(most(x.axes[k])))
        return self.looked_up(x, found, k) if keep else found

    def step_top_k(self, x):
        need(count := least(x.axes[k := self.axis(self.exact(x))]))
        source = call("TopK", x, [min(self.pick(1, 2, 5, 40), count)], axis=k, largest=self.flag(), results=2)
        if self.chance(0.5):
            return self.emit(source + "[0]", x.range)
        return self.looked_up(x, self.emit(source + "[1]", Range(most(x.axes[k]))), k)

    def looked_up(self, x, positions, k):
        if self.chance(0.7):
            return positions
        y = self.operand(x.axes, x.dtype)
        return self.emit(call("GatherElements", y, positions, axis=k), y.range)

    def step_cumsum(self, x):
        x, k = self.wide(x), self.axis(x)
        source = call("CumSum", x, k, exclusive=self.flag(), reverse=self.flag())
        return self.emit(source, x.range.summed(most(x.axes[k])))

    def step_normalize(self, x):
        need(least(x.axes[k := self.axis(x)]))
        x = self.floating(x)
        rounded = x.range.smooth(x.range.bound)
        if self.chance(0.6):
            return self.emit(call("Softmax", x, axis=k), rounded.smooth(1, 2))
        need(least(x.axes[-1]) and x.range.bound < 16)  # ONNX Runtime takes the variance in one pass.
        scale = self.operand(x.axes[-1:], x.dtype)
        normal = rounded.smooth(2 * x.range.bound * (1 + x.range.bound**2), 4)
        return self.emit(call("LayerNormalization", x, scale, epsilon=1.0), normal * scale.range)

    def step_matmul(self, x):
        need(x.rank > 1)
        op_type = "MatMulInteger" if x.dtype == np.uint8 else "MatMul"
        x = x if x.dtype == np.uint8 else self.wide(x)
        batch, other = self.pick([], x.axes[:-2]), self.pick(*self.sizes, x.axes[-2])
        if self.chance(0.75):
            a, b = x, self.operand([*batch, x.axes[-1], other], x.dtype)
        else:
            a, b = self.operand([*batch, other, x.axes[-2]], x.dtype), x
        need(op_type == "MatMul" or least(a.axes[-1]))  # ONNX Runtime leaves an integer sum of nothing unwritten.
        return self.emit(call(op_type, a, b), (a.range * b.range).summed(most(a.axes[-1])))

    def step_gemm(self, x):
        need(x.rank == 2)
        x, columns, turned = self.floating(x), self.pick(*self.sizes), self.flag()
        b = self.operand([x.axes[1], columns][:: -1 if turned else 1], x.dtype)
        bias = self.operand([columns], x.dtype)
        range_ = (x.range * b.range).summed(most(x.axes[1])) * Range(1, 0.5) + bias.range
        return self.emit(call("Gemm", x, b, bias, transB=turned, alpha=0.5), range_)

    def step_narrow(self, x):
        x, dtype = self.exact(self.floating(x)), self.pick("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz")
        return self.emit(f"narrowed({x}, '{dtype}')", Range(2 * x.range.bound, x.range.grain))

    def blocked(self, dtype, shape, blocks, zeros):
        """Codes, scales and perhaps zero points, as source."""
        number, is_constant = len(self.lines), "4" in dtype or self.chance(0.85)
        parts = [f"codes({number}, '{dtype}', {shape}, {is_constant})", f"scales({number}, {blocks})"]
        return parts + [f"codes({number + 1}, '{dtype}', {zeros})"] * self.flag()

    def step_matmul_n_bits(self, x):
        need(x.rank and is_static(depth := x.axes[-1]) and depth)
        x, bits, block, columns = self.floating(x), self.pick(2, 4, 4, 8), self.pick(16, 32, 64), self.pick(3, 32, 70)
        count = -(-depth // block)
        shapes = [columns, count, block * bits // 8], [columns, count], [columns, -(-count * bits // 8)]
        options = {"domain": "com.microsoft", "K": depth, "N": columns, "bits": bits, "block_size": block}
        range_ = (x.range * Range(2**bits, 0.25)).summed(depth)
        return self.emit(call("MatMulNBits", x, *self.blocked("uint8", *shapes), **options), range_)

    def step_dequantized(self, x):
        """A matrix for a product or a look-up, with its blocks along either axis."""
        need(x.rank and is_static(depth := x.axes[-1]) and depth)
        dtype, block, axis = self.pick("int4", "uint4", "int8"), self.pick(5, 16, 32, 32), self.flag()
        shape, weights = [depth, self.pick(3, 32, 70)], Range(256 if dtype == "int8" else 16, 0.25)
        blocks = replaced(shape, axis, -(-shape[axis] // block))
        need(math.prod(blocks) > 1)  # ONNX Runtime takes a lone scale for that of the whole tensor, and refuses.
        parts = self.blocked(dtype, shape, blocks, blocks)
        if dtype != "int8" and block > 5 and self.chance(0.3):
            k, options = self.flag(), {"domain": "com.microsoft", "block_size": block, "quantize_axis": axis}
            parts.insert(1, self.indices([self.pick(*self.sizes)], shape[k]))
            return self.emit(call("GatherBlockQuantized", *parts, gather_axis=k, **options), weights)
        matrix = self.emit(call("DequantizeLinear", *parts, axis=axis, block_size=block), weights)
        if self.chance(0.3):
            return self.step_gather(matrix)
        x = self.floating(x)
        return self.emit(call("MatMul", x, matrix), (x.range * weights).summed(depth))

    def step_attention(self, x):
        need(x.rank > 1 and least(length := self.pick(*self.sizes, x.axes[-2])))
        x = self.floating(x)
        keys, values = (self.operand([*x.axes[:-2], length, x.axes[-1]], x.dtype) for _ in range(2))
        turned = self.emit(call("Transpose", keys, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]), keys.range)
        scores = self.emit(call("MatMul", x, turned), (x.range * keys.range).summed(most(x.axes[-1])))
        scores = self.emit(call("Mul", scores, "constant(0.125, 'float32')"), scores.range * Range(0.125, 0.125))
        scores = self.step_binary(scores) if self.chance(0.3) else scores
        rounded = scores.range.smooth(scores.range.bound).smooth(1, 2)
        if self.chance(0.5):
            masked = call("Where", self.partner(scores, "bool"), scores, "constant(-10000, 'float32')")
            scores = self.emit(masked, scores.range)
        weights = self.emit(call("Softmax", scores), rounded)
        return self.emit(call("MatMul", weights, values), replace(rounded, bound=1) * values.range)

    def step_grouped_attention(self, x):
        """One token for each row of `x`. Their pasts end at different places, and the cache may have spare room."""
        need(x.rank and least(batch := x.axes[0]) and least(past := self.pick(*self.sizes)))
        shared, groups, spare = self.pick(1, 2), self.pick(1, 3), self.flag()
        packed = self.operand([batch, 1, shared * (groups + 2) * 8], "float32")
        caches = [self.operand([batch, shared, past, 8], "float32") for _ in range(2)]
        need(least(past) > spare and not any(each.range.error for each in (packed, *caches)))
        counted = tuple(size - spare for size in sizes_of(past))
        last = self.emit(f"lengths({len(self.lines)}, {batch}, {counted})", Range(most(past)))
        total = f"cast({call('Add', f'size({caches[0]}, 2)', [1 - spare])}, 'int32')"
        options = {"num_heads": shared * groups, "kv_num_heads": shared, "local_window_size": self.pick(-1, -1, 2)}
        source = call(
            "GroupQueryAttention",
            packed,
            "None",
            "None",
            *caches,
            last,
            total,
            domain="com.microsoft",
            results=3,
            **options,
        )
        held = packed.range | caches[0].range | caches[1].range
        weights = (scores := (held * held).summed(8)).smooth(scores.bound).smooth(1, 2)
        return self.emit(f"{source}[{(k := self.pick(0, 0, 1, 2))}]", held if k else replace(weights, bound=1) * held)

    def image(self, x):
        """With two spatial axes, or one."""
        while x.rank < 3 or (x.rank == 3 and self.chance(0.6)):
            x = self.emit(call("Unsqueeze", x, [self.pick(0, min(x.rank, 1))]), x.range)
        need(x.rank <= 4 and all(map(least, x.axes[1:])))
        return x

    def window(self, x):
        """The number of taps, and the attributes."""
        space, taps, dilation = x.rank - 2, self.pick(1, 2, 3, 3), self.pick(1, 1, 1, 2)
        pads = [self.pick(0, taps // 2) if dilation == 1 else 0 for _ in range(2 * space)]
        need(all(least(n) + sum(pads[k::space]) > (taps - 1) * dilation for k, n in enumerate(x.axes[2:])))
        steps = {"strides": [self.pick(1, 1, 2)] * space, "dilations": [dilation] * space}
        return taps**space, {"kernel_shape": [taps] * space, "pads": pads, **steps}

    def step_pool(self, x):
        x = self.image(self.floating(x))
        count, window = self.window(x)
        if self.chance(0.6):
            x = self.step_quantize(x) if self.chance(0.3) else x
            return self.emit(call("MaxPool", x, ceil_mode=self.flag(), **window), x.range)
        range_ = x.range.summed(count).smooth(x.range.bound)
        return self.emit(call("AveragePool", x, count_include_pad=self.flag(), **window), range_)

    def step_conv(self, x):
        x = self.image(self.floating(x))
        need(is_static(channels := x.axes[1]))
        count, window = self.window(x)
        groups = self.pick(1, *(n for n in range(1, channels + 1) if channels % n == 0))
        outputs, op_type = groups * self.pick(1, 1, 2, 5, 16, 19, 32), self.pick(*["Conv"] * 4, "ConvTranspose")
        outer = [outputs, channels // groups] if op_type == "Conv" else [channels, outputs // groups]
        filter_ = self.fresh([*outer, *window["kernel_shape"]], x.dtype, self.chance(0.8))
        bias = self.operand([outputs], x.dtype)
        range_ = (x.range * filter_.range).summed(count * channels // groups) + bias.range
        return self.emit(call(op_type, x, filter_, bias, group=groups, **window), range_)

    def step_resize(self, x):
        x, mode = self.image(self.floating(x)), self.pick("nearest", "nearest", "linear", "linear", "cubic")
        space, options = x.rank - 2, {"coordinate_transformation_mode": self.pick(*TRANSFORMATIONS)}
        range_ = x.range.smooth(4 * x.range.bound, 2)
        if mode == "nearest":
            range_, options["nearest_mode"] = x.range, self.pick(*ROUNDINGS)
        if mode == "linear" and self.chance(0.6):  # These weights are quarters, so the result is exact.
            scales = f"constant({[1, 1, *(self.pick(1, 2) for _ in range(space))]}, 'float32')"
            return self.emit(call("Resize", x, None, scales, mode=mode), x.range * Range(1, 4**-space))
        if self.chance(0.5):
            sizes = shape([*x.sizes[:2], *(self.pick(1, 4, 7, 20, x.size(k)) for k in range(2, x.rank))])
            return self.emit(call("Resize", x, None, None, sizes, mode=mode, **options), range_)
        scales = f"constant({[1, 1, *(self.pick(0.6, 0.8, 1, 1.2, 1.5, 2, 3) for _ in range(space))]}, 'float32')"
        return self.emit(call("Resize", x, None, scales, mode=mode, **options), range_)

    @property
    def regions(self):
        return [*super().regions, self.step_scan, self.step_recurrent]

    def step_scan(self, x):
        need(most(x.axes[k := self.axis(x)]) <= 40 and x.is_filled)  # ONNX Runtime divides by the size of a row.
        x = self.as_state(x)
        row = self.emit(call("Gather", x, 0, axis=k), x.range)
        states = [self.as_state(self.operand(row.axes, row.dtype)) for _ in range(self.pick(0, 1, 2))]
        with self.function([*states, row]) as (name, parameters):
            following = [self.computed(x, parameters) for x in states]
            self.give(listed([*following, self.computed(row, parameters)]))
        options = {"scan_input_axes": [k], "scan_input_directions": [self.flag()]}
        options |= {"scan_output_axes": [self.axis(x)], "scan_output_directions": [self.flag()]}
        results = self.region(f"scan({name}, {listed(states)}, {x}, '{x.dtype}', {row.rank}, {options})")
        return self.pick(*(self.emit(f"{results}[{k}]", settled_range(x.dtype)) for k in range(len(states) + 1)))

    def step_recurrent(self, x):
        while x.rank < 3:
            x = self.emit(call("Unsqueeze", x, [self.pick(0, x.rank)]), x.range)
        need(x.rank == 3 and x.is_filled and is_static(x.axes[2]))
        x, layout = self.floating(self.as_state(x)), self.flag()
        steps, batch = x.axes[1::-1] if layout else x.axes[:2]
        op_type, hidden = self.pick("RNN", "GRU", "LSTM"), self.pick(1, 3, 8, 16, 17, 33, 48, 67)
        direction = self.pick("forward", "reverse", "bidirectional")
        count, rows = 1 + (direction == "bidirectional"), hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type]

        def small(axes, depth):
            """So that errors fade from step to step."""
            y, scale = self.fresh(axes, "float32", self.chance(0.7)), 2.0 ** -depth.bit_length()
            return self.emit(call("Mul", y, f"constant({scale}, 'float32')"), y.range * Range(scale, scale))

        def maybe(make, *arguments):
            return make(*arguments) if self.chance(0.6) else None

        operands = [x, small([count, rows, x.axes[2]], x.axes[2]), small([count, rows, hidden], 2 * hidden)]
        operands += [maybe(self.fresh, [count, 2 * rows], "float32")]
        operands += [maybe(self.emit, f"lengths({len(self.lines)}, {batch}, {steps})", Range(most(steps)))]
        state = [batch, count, hidden] if layout else [count, batch, hidden]
        operands += [maybe(self.fresh, state, "float32") for _ in range(1 + (op_type == "LSTM"))]
        options = {"hidden_size": hidden, "direction": direction, "layout": layout}
        if op_type == "LSTM":
            operands.append(maybe(small, [count, 3 * hidden], 16))
        elif op_type == "GRU":
            options["linear_before_reset"] = self.flag()
        results = self.region(f"recurrent('{op_type}', {listed(operands)}, {options})")
        ranges = [Range(2).smooth(2 + most(steps) * (k == 2)) + Range(0, 1, 2e-5) for k in range(3)]
        return self.pick(*(self.emit(f"{results}[{k}]", ranges[k]) for k in range(2 + (op_type == "LSTM"))))


def write(seed):
    writer, results = Writer(seed), []
    steps = [getattr(writer, name) for name in dir(writer) if name.startswith("step_")]
    # A few kinds of step, so that each meets itself and the others often: some of all, and one of each family.
    families = [
        [writer.step_gather, writer.step_gather_elements, writer.step_gather_nd, writer.step_resize],
        [writer.step_merge, writer.step_divide, writer.step_reshape, writer.step_transpose],
        [writer.step_reduce, writer.step_arg_extreme, writer.step_normalize],
        [writer.step_binary, writer.step_where],
        [writer.step_matmul, writer.step_matmul_n_bits, writer.step_dequantized],
    ]
    steps = writer.random.sample(steps, writer.pick(2, 4, 7, 12)) + [writer.pick(*family) for family in families]
    writer.body_steps = [step for step in steps if step not in writer.regions]
    steps += writer.pick([], writer.random.sample(writer.regions, 3))
    for _ in range(200):
        if not results or writer.chance(0.08):
            axes = [writer.pick(*writer.sizes) for _ in range(writer.pick(1, 2, 2, 3, 3, 3, 4, 4))]
            made = writer.attempt(writer.fresh, axes, writer.pick(*TYPES), False)
        else:
            made = writer.attempt(writer.pick(*steps), results[-1] if writer.chance(0.8) else writer.pick(*results))
        results += [made] if made else []
        if len(results) == 14 or writer.is_full:
            break
    read = {word for line in writer.lines for word in re.findall(r"\w+", line)[1:]}
    shown = [x for x in results if x.name not in read or writer.chance(0.1)]
    return writer.lines + [f"out({x}, {x.range.error:.2g})" for x in shown]
