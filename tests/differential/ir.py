"""Random graphs of composites, against the NumPy reference of each primitive, with branches and loops in Python.

Inputs are small multiples of a quarter. The writer keeps a bound on each tensor's values and rounding error, so most
results must agree to the last bit, and only those without error reach a comparison, an index or a rounding.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from differential import RUNS
from differential.ir_programs import FREE_SIZES, Eager, Program, Source, size_in
from differential.ranges import Range, need
from differential.regions import RegionWriter, listed
from niello.engine.model import compile_model
from niello.ir import dims
from niello.ir.builder import Value

STATIC_SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 6, 8, 12, 16, 17, 33, 48, 67, 300, 4099)
TYPES = ("float32",) * 8 + ("float64", "float16", "int64", "int64", "int32", "int32", "int16", "int8", "uint8", "bool")
MOST_ELEMENTS = 30_000
MOST_ERROR = 0.02


def compiled(lines, device):
    program, model = Source(lines).build(), compile_model(lambda: Source(lines), device, None)
    return lambda run: {name: (x, program.errors[name]) for name, x in model.run(program.feeds(run)).items()}


def oracle(lines):
    return lambda run: Eager(run).results(lines)


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, (wanted, error) in expected.items():
        if error:
            np.testing.assert_allclose(actual[name][0], wanted, rtol=0, atol=2 * error, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual[name][0], wanted, name, strict=True)


def _least(extent):
    return min(size_in(extent, run) for run in range(RUNS))


def _most(*extents):
    return max(size_in(dims.product(extents), run) for run in range(RUNS))


@dataclass(frozen=True)
class Tensor:
    name: str
    value: Value
    range: Range

    def __format__(self, _):
        return self.name

    def __getattr__(self, name):
        return getattr(self.value, name)

    def extent(self, axis):
        """As source."""
        return str(self.shape[axis]) if isinstance(self.shape[axis], int) else f"{self}.shape[{axis}]"

    @property
    def extents(self):
        return [self.extent(axis) for axis in range(self.rank)]


class Writer(RegionWriter):
    def __init__(self, seed):
        super().__init__(seed, Program().names)
        self.sizes = self.random.sample(STATIC_SIZES, 4) + self.pick([], ["a", "b"], ["b", "c"], ["a", "c", "c"], [])
        self.sizes += [0] * self.chance(0.04)

    def axis(self, x):
        need(x.rank)
        return self.random.randrange(x.rank) if self.chance(0.7) else x.rank - 1

    def least(self, extent):
        return _least(eval(str(extent), self.words))

    def has_shape_of(self, x, like):
        return x.shape == like.shape

    def most(self, extent):
        return _most(eval(str(extent), self.words))

    def emit(self, source, range_):
        line = f"t{len(self.lines)} = {source}"
        exec(line, self.words)
        name = line.split()[0]
        value = self.words[name]
        need(value.rank <= 5 and _most(*value.shape) <= MOST_ELEMENTS)
        if value.dtype.kind == "f":
            need(range_.error <= MOST_ERROR and range_.bound < 2**30)
            need(value.dtype.itemsize > 2 or (not range_.error and range_.bound / range_.grain <= 2**11))
            need(range_.grain >= 2**-12)
        else:  # Integers wrap around, and so may be anywhere in their type.
            most = 2 ** (8 * value.dtype.itemsize)
            range_ = Range(most if value.dtype.kind == "u" or range_.bound >= most / 2 else range_.bound)
        self.lines.append(self.indent + line)
        self.tensors.append(Tensor(name, value, range_))
        return self.tensors[-1]

    def fresh(self, extents, dtype, is_constant=None):
        is_constant = self.chance(0.5) if is_constant is None else is_constant
        is_constant &= all(str(extent).isdigit() for extent in extents)
        shape = eval(listed(extents), self.words)
        need(_most(*shape) <= MOST_ELEMENTS)
        range_ = Range(2, 0.25) if str(dtype)[0] == "f" else Range(8)
        call = f"weights({len(self.lines)}, '{dtype}', " if is_constant else f"feed({len(self.lines)}, '{dtype}', "
        if is_constant or all(isinstance(x, int) or str(x) in FREE_SIZES for x in shape):
            return self.emit(f"{call}{listed(extents)})", range_)
        # An input's size is a name or a number, so any other is reached by stretching and adding the positions.
        plain = [extent if isinstance(x, int) or str(x) in FREE_SIZES else 1 for extent, x in zip(extents, shape)]
        narrow = self.emit(f"{call}{listed(plain)})", range_)
        x = self.emit(f"builder.broadcast({narrow}, tuple({listed(extents)}))", range_)
        ramp = f"cast(builder.map(REM, builder.iota({x}.shape, {self.axis(x)}), 3), '{dtype}')"
        return self.emit(f"{x} {'^' if dtype == 'bool' else '+'} {ramp}", range_ + Range(2))

    def operand(self, extents, dtype):
        shape = tuple(eval(listed(extents), self.words))
        old = [x for x in self.tensors if x.shape == shape and x.dtype == dtype]
        return self.pick(*old) if old and self.chance(0.7) else self.fresh(extents, dtype)

    def partner(self, x, dtype=None):
        """A tensor that broadcasts to the shape of `x`."""
        extents = x.extents
        if self.chance(0.4):
            extents = [self.pick(extent, 1) for extent in extents][self.random.randint(0, x.rank) :]
        return self.operand(extents, dtype or x.dtype)

    def indices(self, extents, x, axis):
        need(_least(x.shape[axis]))
        dtype = self.pick("int64", "int32", *(old.dtype for old in self.tensors[-3:] if old.dtype.kind == "i"))
        source = self.operand(extents, dtype)
        positions = self.emit(f"positions({source}, {x.extent(axis)})", Range(_most(x.shape[axis])))
        return positions if self.chance(0.7) else self.emit(f"cast({positions}, 'int32')", positions.range)

    def exact(self, x):
        need(not x.range.error)
        return x

    def number(self, x):
        return self.emit(f"cast({x}, 'int32')", Range(1)) if x.dtype == bool else x

    def floating(self, x):
        is_wide = x.dtype.kind == "f" and x.dtype.itemsize > 2
        return x if is_wide else self.emit(f"cast({x}, 'float32')", x.range + Range(0))

    # Each step makes a tensor from `x`.

    def step_unary(self, x):
        x = self.number(x)
        if x.dtype.kind == "f" and not x.range.error and self.chance(0.3):
            return self.emit(f"unary({self.pick('FLOOR', 'CEIL', 'ROUND_EVEN')}, {x})", Range(x.range.bound + 1))
        if self.chance(0.3):
            return self.emit(f"clamp({x}, {0 if x.dtype.kind == 'u' else -2}, 3)", replace(x.range | Range(3), bound=3))
        return self.emit(self.pick(f"relu({x})", f"-{x}", f"abs({x})"), x.range)

    def step_function(self, x):
        x = self.floating(x)
        return self.emit(self.pick(f"unary(TANH, {x})", f"sigmoid({x})", f"unary(ERF, {x})"), x.range.smooth(1, 2))

    def step_binary(self, x):
        x, y = self.random.sample([x, self.partner(x)], 2)
        choices = [(f"maximum({x}, {y})", x.range | y.range), (f"minimum({x}, {y})", x.range | y.range)]
        if x.dtype == bool:
            choices += [(f"{x} {symbol} {y}", x.range) for symbol in "&|^"]
        else:
            choices += [(f"{x} {symbol} {y}", x.range + y.range) for symbol in "++-"]
            choices += [(f"{x} * {y}", x.range * y.range)] * 2
        return self.emit(*self.pick(*choices))

    def step_compare(self, x):
        y = self.exact(self.partner(self.exact(x)))
        return self.emit(self.pick(f"{x} < {y}", f"{x} >= {y}", f"{x}.equals({y})"), Range(1))

    def step_mask(self, x):
        mask = self.step_compare(x) if self.chance(0.4) else self.partner(x, "bool")
        if self.chance(0.4):
            return self.emit(f"where({mask}, {x}, 1)", x.range | Range(1))
        y = self.partner(x)
        return self.emit(f"where({mask}, {x}, {y})", x.range | y.range)

    def step_cast(self, x):
        dtype = self.pick(*TYPES)
        return self.emit(f"cast({x if dtype[0] == 'f' else self.exact(x)}, '{dtype}')", x.range + Range(1))

    def step_transpose(self, x):
        need(x.rank > 1)
        return self.emit(f"transpose({x}, {self.random.sample(range(x.rank), x.rank)})", x.range)

    def step_merge(self, x):
        need(x.rank > 1)
        k, extents = self.random.randrange(x.rank - 1), x.extents
        return self.emit(
            f"reshape({x}, {listed([*extents[:k], ' * '.join(extents[k : k + 2]), *extents[k + 2 :]])})", x.range
        )

    def step_split(self, x):
        k = self.axis(x)
        size, extents = x.shape[k], x.extents
        factors = [n for n in (1, 2, 3, 4, 5, 8, 11, 16, "a", "b", "c") if size % eval(str(n), self.words) == 0]
        factor = self.pick(*factors[-3:])
        need(factor != "a")
        parts = self.random.sample([f"{extents[k]} // {factor}", factor], 2)
        return self.emit(f"reshape({x}, {listed([*extents[:k], *parts, *extents[k + 1 :]])})", x.range)

    def step_reshape(self, x):
        return self.emit(f"reshape({x}, {listed(self.random.sample(x.extents, x.rank))})", x.range)

    def step_slice(self, x):
        k = self.axis(x)
        size, least = x.extent(k), _least(x.shape[k])
        start, step = self.random.randint(0, min(least, 3)), self.pick(1, 1, 2, 3)
        choices = [
            f"reverse({x}, [{k}])",
            f"narrow({x}, {k}, {start}, ({size} - {start} + {step - 1}) // {step}, {step})",
        ]
        choices += [f"narrow({x}, {k}, 0, {size} // 2)", *[f"narrow({x}, {k}, {size} - 1, 1)"] * bool(least)]
        return self.emit(self.pick(*choices), x.range)

    def step_stretch(self, x):
        k, count = self.axis(x), self.pick(2, 3, *self.sizes)
        tiles = listed(count if axis == k else 1 for axis in range(x.rank))
        return self.emit(self.pick(f"repeat({x}, {k}, {count})", f"tile({x}, {tiles})"), x.range)

    def step_pad(self, x):
        before, after = ([self.pick(0, 0, 1, 3) for _ in x.shape] for _ in range(2))
        if all(_least(extent) > 1 for extent in x.shape) and self.chance(0.4):
            return self.emit(f"pad_{self.pick('edge', 'wrap', 'reflect')}({x}, {before}, {after})", x.range)
        return self.emit(f"pad({x}, {before}, {after}, 1)", x.range | Range(1))

    def step_concat(self, x):
        k, extents = self.axis(x), x.extents
        y = self.operand([*extents[:k], self.pick(extents[k], 1, *self.sizes), *extents[k + 1 :]], x.dtype)
        return self.emit(
            f"concat({listed(z.name for z in self.pick((x, y), (y, x), (y, x, y)))}, {k})", x.range | y.range
        )

    def step_gather(self, x):
        k = self.axis(x)
        indices = self.indices([self.pick(*self.sizes) for _ in range(self.pick(0, 1, 1, 1, 2))], x, k)
        return self.emit(f"gather({x}, {indices}, {k})", x.range)

    def step_gather_elements(self, x):
        k, extents = self.axis(x), x.extents
        indices = self.indices([*extents[:k], self.pick(extents[k], *self.sizes[:2]), *extents[k + 1 :]], x, k)
        return self.emit(f"gather_elements({x}, {indices}, {k})", x.range)

    def step_scatter(self, x):
        k, extents, count = self.axis(x), x.extents, self.pick(*self.sizes)
        combine = self.pick(None, "MAX", *["ADD", "ADD"] * (x.dtype != bool))
        if self.chance(0.5):
            extents[k] = count
            indices, updates = self.indices(extents, x, k), self.operand(extents, x.dtype)
            source = f"scatter_elements({x}, {indices}, {updates}, {k}, {combine})"
        else:
            indices, updates = self.indices([count, 1], x, 0), self.operand([count, *extents[1:]], x.dtype)
            source = f"scatter_nd({x}, {indices}, {updates}, {combine})"
        most = _most(eval(str(count), self.words))
        return self.emit(source, x.range + updates.range.summed(most) if combine == "ADD" else x.range | updates.range)

    def step_messages(self, x):
        """Gather rows, map them, and combine them into rows."""
        need(x.rank and x.dtype != bool)
        edges = self.pick(*self.sizes, 40)
        messages = self.emit(f"gather({x}, {self.indices([edges], x, 0)}, 0)", x.range)
        for _ in range(self.pick(0, 1, 2)):
            messages = self.pick(self.step_unary, self.step_binary)(messages)
        base = self.pick(x.name, f"builder.broadcast(builder.constant(0, '{x.dtype}'), {x}.shape)")
        targets = f"builder.broadcast(along({self.indices([edges], x, 0)}, 0, {x.rank}), {messages}.shape)"
        source = f"scatter_elements({base}, {targets}, {messages}, 0, {self.pick('ADD', 'ADD', 'MAX')})"
        return self.emit(source, x.range + messages.range.summed(_most(messages.shape[0]) + 1))

    def reduced(self, x, source, axes, range_):
        y = self.emit(source, range_)
        return self.emit(f"squeeze({y}, {axes})", y.range) if self.chance(0.4) else y

    def step_reduce(self, x):
        axes = sorted({self.axis(x), self.axis(x)})
        if x.dtype == bool or (all(_least(x.shape[k]) for k in axes) and self.chance(0.5)):
            return self.reduced(x, f"reduce({x}, {self.pick('MAX', 'MIN')}, {axes})", axes, x.range)
        return self.reduced(x, f"reduce({x}, ADD, {axes})", axes, x.range.summed(_most(*(x.shape[k] for k in axes))))

    def step_centre(self, x):
        need(x.dtype != bool and _least(x.shape[k := self.axis(x)]))
        return self.emit(f"{x} - reduce({x}, {self.pick('MAX', 'MIN')}, [{k}])", x.range + x.range)

    def step_arg_extreme(self, x):
        need(_least(x.shape[k := self.axis(self.exact(x))]))
        source = f"arg_extreme({x}, {self.pick('MAX', 'MIN')}, {k}, {self.chance(0.3)})"
        return self.reduced(x, source, [k], Range(_most(x.shape[k])))

    def step_scan(self, x):
        k, x = self.axis(x), self.number(x)
        if self.chance(0.3):
            return self.emit(f"scan({x}, MAX, {k})", x.range)
        source = f"cumulative({x}, ADD, {k}, {self.chance(0.3)}, {self.chance(0.3)})"
        return self.emit(source, x.range.summed(_most(x.shape[k])))

    def step_sort(self, x):
        k = self.axis(self.exact(x))
        order = self.emit(f"argsort([{self.pick(x.name, f'descending({x})')}], {k})", Range(_most(x.shape[k])))
        return order if self.chance(0.4) else self.emit(f"reorder({x}, {order}, {k})", x.range)

    def step_normalize(self, x):
        k, x = self.axis(x), self.floating(x)
        rounded = x.range.smooth(x.range.bound)
        if self.chance(0.6):
            return self.emit(f"softmax({x}, [{k}])", rounded.smooth(1, 2))
        return self.emit(f"normalize({x}, [{k}], 1.0)", rounded.smooth(2 * x.range.bound, 4))

    def step_matmul(self, x):
        need(x.rank > 1)
        x, extents = self.number(x), x.extents
        batch, other = self.pick([], extents[:-2]), self.pick(*self.sizes, extents[-2])
        if self.chance(0.75):
            left, right = x, self.operand([*batch, extents[-1], other], x.dtype)
        else:
            left, right = self.operand([*batch, other, extents[-2]], x.dtype), x
        return self.emit(f"matmul({left}, {right})", (left.range * right.range).summed(_most(left.shape[-1])))

    def step_attention(self, x):
        need(x.rank > 1 and x.dtype == np.float32)
        keys = [*x.extents[:-2], self.pick(*self.sizes, x.extents[-2]), x.extents[-1]]
        k, v = self.operand(keys, x.dtype), self.operand(keys, x.dtype)
        range_ = (x.range * k.range).summed(_most(x.shape[-1])) * Range(0.125, 0.125)
        scores = self.emit(f"matmul({x}, move_axis({k}, {x.rank - 1}, {x.rank - 2})) * 0.125", range_)
        scores = self.pick(self.step_mask, self.step_binary, lambda same: same)(scores)
        rounded = scores.range.smooth(scores.range.bound).smooth(1, 2)
        weights = self.emit(f"softmax({scores}, [{x.rank - 1}])", rounded)
        return self.emit(f"matmul({weights}, {v})", rounded * v.range)

    def step_window(self, x):
        need(x.rank in (3, 4) and isinstance(channels := x.shape[-1], int) and channels and x.dtype != bool)
        space, taps, dilation = x.rank - 2, self.pick(1, 2, 3, 3), self.pick(1, 1, 1, 2)
        pad = self.pick(0, taps // 2)
        need(min(map(_least, x.shape[1:-1])) > max((taps - 1) * dilation - 2 * pad, 0) and (dilation == 1 or not pad))
        window = "Window" + str(tuple((n,) * space for n in (taps, self.pick(1, 1, 2), dilation, pad, pad)))
        if self.chance(0.3):
            return self.emit(f"pool({x}, {self.pick('MAX', 'ADD')}, {window})", x.range.summed(taps**space))
        groups = self.pick(1, *(count for count in range(1, channels + 1) if channels % count == 0))
        outputs = groups * self.pick(1, 1, 2, 5, 16, 19, 32)
        filter_ = self.fresh([*[taps] * space, channels // groups, outputs], x.dtype, self.chance(0.8))
        range_ = (x.range * filter_.range).summed(taps**space * channels // groups)
        return self.emit(f"conv({x}, {filter_}, {window}, {groups})", range_)

    def step_compress(self, x):
        """A size that depends on data."""
        need(x.dtype != bool)
        k = self.axis(x)
        kept = f"gather({x}, squeeze(nonzero({self.operand([x.extent(k)], 'bool')}), [0]), {k})"
        return self.emit(f"reduce({kept}, ADD, [{k}])", x.range.summed(_most(x.shape[k])))


def write(seed, kind=Writer):
    writer, results = kind(seed), []
    steps = [getattr(writer, name) for name in dir(writer) if name.startswith("step_")]
    # A few kinds of step, so that each meets itself and the others often.
    steps = [*writer.random.sample(steps, writer.pick(4, 6, 9, 14)), writer.step_binary, writer.step_merge]
    writer.body_steps = [step for step in steps if step not in writer.regions]
    steps += writer.pick([], writer.regions)
    steps += [getattr(writer, name) for name in dir(writer) if name.startswith("often_")] * 3
    steps += writer.random.sample([writer.step_gather_elements, writer.step_reduce, writer.step_arg_extreme], 2)
    for _ in range(200):
        if not results or writer.chance(0.08):
            extents = [writer.pick(*writer.sizes) for _ in range(writer.pick(1, 2, 2, 3, 3, 3, 4, 4))]
            made = writer.attempt(writer.fresh, extents, writer.pick(*TYPES), False)
        else:
            made = writer.attempt(writer.pick(*steps), results[-1] if writer.chance(0.8) else writer.pick(*results))
        results += [made] if made else []
        if len(results) == 14 or writer.is_full:
            break
    read = {word for line in writer.lines for word in _words(line)[1:]}
    shown = [x for x in results if x.name not in read or writer.chance(0.1)]
    return writer.lines + [f"out({x}, {x.range.error:.2g})" for x in shown]


def _words(line):
    return re.findall(r"\w+", line)
