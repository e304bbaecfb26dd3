"""What the lines of a random graph of composites mean: as a graph, and computed at once for one run."""

import itertools
from dataclasses import dataclass

import numpy as np

from differential.regions import WORDS
from niello.ir import dims, folding, narrow, scalar
from niello.ir.builder import Builder
from niello.ir.composites import (
    attention,
    control,
    elementwise,
    indexing,
    loops,
    padding,
    products,
    reductions,
    shapes,
    sorting,
    transposed,
    windows,
)
from niello.ir.composites.elementwise import cast
from niello.ir.primitives import Constant, Dequantize, Iota
from niello.ir.reference import evaluate

FREE_SIZES = {"a": (3, 1, 18, 0), "b": (35, 7, 1, 2), "c": (2, 9, 4, 300)}
RUN_WITH_NAN = 1

_MODULES = attention, control, elementwise, indexing, padding, products, reductions, shapes, sorting, windows, scalar
_MODULES += (transposed,)
_NAMES = {name: value for module in _MODULES for name, value in vars(module).items()}


def size_in(extent, run):
    return dims.evaluate(extent, {name: sizes[run] for name, sizes in FREE_SIZES.items()})


class Vocabulary:
    """The words of a line. A subclass says what a `feed`, a `branch` and a `loop` are."""

    def __init__(self, builder, sizes):
        self.builder, self.outputs, self.errors = builder, {}, {}
        words = "builder", "feed", "weights", "packed", "roundable", "positions", "out", *WORDS
        self.names = _NAMES | sizes | {word: getattr(self, word) for word in words}

    def weights(self, number, dtype, shape):
        return self.builder.constant(_values(np.random.default_rng(number), dtype, shape))

    def packed(self, number, bits, span, extra, rows, columns, allows_rounding):
        """Its weights are multiples of a quarter, and at most 2 ** bits + 2. `extra` is another field, or None."""
        rng, field = np.random.default_rng(number), narrow.Field(np.dtype("float16"), span)
        zero = narrow.Field(np.dtype("uint8"), span) if extra == "zero" else rng.integers(2**bits).item()
        form = narrow.Format(bits, (field,), zero, (field,) * (extra == "offset"))
        codes, shape = rng.integers(0, 2**bits, (columns, rows), np.uint8), (rows // span, columns)
        fields = [rng.integers(-4, 5, shape) / 4, rng.integers(0, 2**bits if extra == "zero" else 3, shape)]

        def read(part):
            return narrow.Columns([x[:, part] for x in fields[: len(form.fields)]], narrow.steps_of(codes[part]))

        words = narrow.pack(form, np.empty(form.packed_shape(rows, columns), narrow.WORD), columns, read)
        return self.builder.constant(words).then(Dequantize(form, columns, allows_rounding))

    def roundable(self, x):
        """Rounding to bytes changes no multiple of a quarter in a block whose largest is 127 quarters."""
        leads = self.builder.map(scalar.REM, self.builder.iota(x.shape, x.rank - 1), 32).equals(0)
        return elementwise.where(leads, 31.75, x)

    def positions(self, x, extent):
        """Indices in range, some of them from the end, that the compiler knows nothing about."""
        return self.builder.map(scalar.REM, cast(x, "int64") * 7, self.builder.sizes(extent))

    def out(self, x, error=0):
        self.outputs[name := f"y{len(self.outputs)}"], self.errors[name] = x, error

    # The words of `regions`.

    def length(self, x):
        return self.builder.sizes(x.shape[0])

    def settled(self, x, dtype):
        x = cast(x, "float32")
        whole = self.builder.map(scalar.REM, cast(elementwise.where(x.equals(x), x * 4, 0), "int64"), 9)
        return cast(whole, dtype) * 0.25 if dtype[0] == "f" else cast(whole, dtype)

    def digest(self, x):
        sums = reductions.scan(_flat(self.settled(x, "int64")), scalar.ADD, 0)
        return self.builder.map(scalar.REM, shapes.reshape(reductions.reduce(sums, scalar.ADD, [0]), ()), 9)

    def positives(self, x):
        return indexing.take(_flat(x), shapes.squeeze(indexing.nonzero(cast(_flat(x), "float32") > 0), [0]), 0)

    def plus(self, x, y):
        return x + cast(y, x.dtype)

    def times(self, x, y):
        return x * y

    def product(self, x, y):
        return products.matmul(x, y)

    def is_below(self, x, y, margin):
        return x < y + margin

    def columns(self, x, start, count):
        return shapes.narrow(x, 1, start, count)

    def joined(self, x, y, axis):
        return shapes.concat([x, y], axis)

    def row(self, x, index):
        return loops.row_of(x, self._wrapped(index, x))

    def with_row(self, x, index, row):
        return loops.with_row(x, self._wrapped(index, x), row)

    def _wrapped(self, index, x):
        return self.builder.map(scalar.REM, abs(index), self.length(x))


class Program(Vocabulary):
    """Here the lines make a graph."""

    def __init__(self, hints=None):
        super().__init__(Builder(hints), {name: dims.size(name) for name in FREE_SIZES})
        self.inputs = {}
        self.feed(10**6, "bool", list(map(dims.size, FREE_SIZES)))  # Only an input can give a size its value.

    def feed(self, number, dtype, shape):
        self.inputs[name := f"x{number}"] = number, dtype, shape
        return self.builder.input(name, dtype, shape)

    def feeds(self, run):
        return {name: _fed(*each, run) for name, each in self.inputs.items()}

    def branch(self, number, *functions):
        return control.switch(number, functions)

    def loop(self, function, count, start, states, like, grown=None):
        def step(index, current):
            again, following, rows = function(index, *current)
            return loops.Round(following, rows, again)

        builder, varying = self.builder, [] if grown is None else [(len(states) - 1, grown)]
        loop = loops.Loop(builder, step, [(x.dtype, x.shape) for x in like], varying)
        if start is not None:
            return loop.until(start, builder.sizes(count) if isinstance(count, int) else count, states)
        return loop.times(count if isinstance(count, int) else builder.measure(elementwise.relu(count)), states)


@dataclass
class Source:
    lines: list
    path = None

    def build(self, hints=None):
        program = Program(hints)
        exec("\n".join(self.lines), program.names)
        assert program.outputs
        return program

    def read(self, hints):
        program = self.build(hints)
        return program.builder.finish(program.outputs), ()


class _Calculator(Builder):
    """It folds every node, however large."""

    def _fold(self, node):
        return node if isinstance(node.op, Constant | Iota) else folding.constant(_contents(node))


class Eager(Vocabulary):
    """Here every tensor is a constant, and Python runs the branches and loops."""

    def __init__(self, run):
        super().__init__(_Calculator(), {name: sizes[run] for name, sizes in FREE_SIZES.items()})
        self._run = run

    def results(self, lines):
        exec("\n".join(lines), self.names)
        assert self.outputs
        return {name: (_contents(x.node), self.errors[name]) for name, x in self.outputs.items()}

    def feed(self, number, dtype, shape):
        return self.builder.constant(_fed(number, dtype, shape, self._run))

    def branch(self, number, *functions):
        chosen = int(number.known)
        return functions[chosen if 0 <= chosen < len(functions) else -1]()

    def loop(self, function, count, start, states, like, grown=None):
        count = count if count is None or isinstance(count, int) else int(count.known)
        again, stacks = start, [[] for _ in like]
        for index in itertools.count() if count is None else range(count):
            if again is not None and not again.known:
                break
            assert index < 100
            again, states, rows = function(self.builder.sizes(index), *states)
            for stack, row in zip(stacks, rows, strict=True):
                stack.append(_contents(row.node))
        arrays = (np.array(stack, x.dtype).reshape(len(stack), *x.shape) for stack, x in zip(stacks, like))
        return [*states, *map(self.builder.constant, arrays)]


def _contents(node):
    return evaluate([node], {}, {})[0]


def _flat(x):
    return shapes.reshape(x, [dims.product(x.shape)])


def _fed(number, dtype, shape, run):
    rng = np.random.default_rng([number, run])
    array = _values(rng, dtype, [size_in(extent, run) for extent in shape])
    if run == RUN_WITH_NAN and array.dtype.kind == "f" and array.size > 8 and number % 2:
        array.flat[rng.integers(array.size)] = np.nan
    return array


def _values(rng, dtype, shape):
    whole = rng.integers(0 if dtype[0] == "u" else -8, 9, shape)
    return np.asarray(whole > 0 if dtype == "bool" else whole / 4 if dtype[0] == "f" else whole, dtype)
