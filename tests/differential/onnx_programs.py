"""What the lines of a random ONNX graph mean: as a model, and one at a time on ONNX Runtime.

An axis is a number, or the tuple of its sizes in each of the runs.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import ModelProto, ValueInfoProto, helper
from onnx_models import code, declare, model_of, session_of

from differential import RUNS
from differential.regions import WORDS

OPSET = 22


def sizes_of(axis):
    return axis if isinstance(axis, tuple) else (axis,) * RUNS


class Body(NamedTuple):
    """A subgraph. Each parameter, and all `results`, have a type and a shape, or None to leave them to inference."""

    function: Callable
    parameters: list
    results: tuple | None = None


class Vocabulary:
    """The words of a line. A subclass says what an `input`, a `constant` and a `node` are."""

    has_layouts = False  # ONNX Runtime's recurrent layers cannot take the batch first.

    def words(self):
        words = "feed", "weights", "indices", "constant", "op", "size", "shape", "cast", "out"
        words += "codes", "scales", "narrowed", "lengths", "scan", "recurrent", *WORDS
        return {word: getattr(self, word, None) for word in words}

    def feed(self, number, dtype, axes):
        return self.input(axes, [values(*each, dtype) for each in _draws(number, axes)])

    def weights(self, number, dtype, shape):
        return self.constant(values(np.random.default_rng(number), shape, dtype))

    def indices(self, number, dtype, axes, extent, is_distinct=False, is_constant=False):
        """Positions along an axis of that `extent`, some of them from its end."""
        arrays = []
        for (rng, shape), size in zip(_draws(number, axes), sizes_of(extent)):
            drawn = rng.choice(size, shape, replace=not is_distinct)
            arrays.append(np.asarray(drawn - size * rng.integers(0, 2, shape), dtype))
        return self.constant(arrays[0]) if is_constant else self.input(axes, arrays)

    def codes(self, number, dtype, shape, is_constant=True):
        """Any values of a type of integers."""
        limits = ml_dtypes.iinfo(np.dtype(dtype))
        arrays = [rng.integers(limits.min, limits.max + 1, shape).astype(dtype) for rng, _ in _draws(number, shape)]
        return self.constant(arrays[0]) if is_constant else self.input(shape, arrays)

    def scales(self, number, shape):
        return self.constant(np.random.default_rng(number).choice([-0.5, 0.25, 0.5, 1], shape), "float32")

    def lengths(self, number, batch, steps):
        draws = zip(_draws(number, [batch]), sizes_of(steps))
        return self.input([batch], [rng.integers(1, most + 1, shape, np.int32) for (rng, shape), most in draws])

    def op(self, op_type, *operands, results=1, **attributes):
        """A list or a number stands for an int64 constant."""
        inputs = [self.constant(x, "int64") if isinstance(x, list | int) else x for x in operands]
        made = self.node(op_type, inputs, results, attributes)
        return made[0] if results == 1 else made

    def size(self, x, axis):
        return self.op("Shape", x, start=axis, end=axis + 1)

    def shape(self, *sizes):
        if all(isinstance(size, int) for size in sizes):
            return list(sizes)
        return self.op("Concat", *([size] if isinstance(size, int) else size for size in sizes), axis=0)

    def cast(self, x, dtype):
        return self.op("Cast", x, to=code(dtype))

    def narrowed(self, x, dtype):
        """To a narrow type and back, inside a branch, since ONNX Runtime cannot hand such a tensor to Python."""
        body = Body(lambda: [self.cast(self.cast(x, dtype), "float32")], [])
        return self.op("If", self.constant(True), then_branch=body, else_branch=body)

    def scan(self, function, states, x, dtype, rank, options):
        body = Body(function, [None] * (len(states) + 1), (dtype, [None] * rank))
        return self.node("Scan", [*states, x], len(states) + 1, {"body": body, "num_scan_inputs": 1, **options})

    def recurrent(self, op_type, operands, options):
        count = 2 + (op_type == "LSTM")
        if self.has_layouts or not options["layout"]:
            return self.node(op_type, operands, count, options)
        swapped = functools.partial(self.op, "Transpose", perm=[1, 0, 2])
        operands = [swapped(x) if x is not None and k in (0, 5, 6) else x for k, x in enumerate(operands)]
        sequence, *finals = self.node(op_type, operands, count, options | {"layout": 0})
        return [self.op("Transpose", sequence, perm=[2, 0, 1, 3]), *map(swapped, finals)]

    # The words of `regions`.

    def branch(self, number, first, *others):
        if not others:
            return first()
        then, otherwise = Body(first, []), Body(lambda: self.branch(self.op("Sub", number, 1), *others), [])
        return self.node("If", [self.op("Equal", number, 0)], 1, {"then_branch": then, "else_branch": otherwise})

    def loop(self, function, count, start, states, like, grown=None):
        def advance(index, going, *current):
            again, following, rows = function(index, *current)
            return [going if again is None else again, *following, *rows]

        body = Body(advance, [(np.int64, []), (bool, []), *[None] * len(states)])
        start = self.constant(True) if start is None else start
        results = self.op("Loop", count, start, *states, results=len(states) + len(like), body=body)
        results = [results] if len(states) + len(like) == 1 else results
        # With no rounds, ONNX Runtime cannot tell the shape of a row.
        shapes = (self.shape(self.size(x, 0), self.op("Shape", y)) for x, y in zip(results[len(states) :], like))
        stacks = [self.op("Reshape", x, shape, allowzero=1) for x, shape in zip(results[len(states) :], shapes)]
        return [*results[: len(states)], *stacks]

    def length(self, x):
        return self.op("Squeeze", self.size(x, 0))

    def settled(self, x, dtype):
        scaled = self.op("Mul", self.cast(x, "float32"), self.constant(4, "float32"))
        whole = self.cast(self.op("Mod", self.cast(scaled, "int64"), 9, fmod=1), dtype)
        return self.op("Mul", whole, self.constant(0.25, dtype)) if dtype[0] == "f" else whole

    def digest(self, x):
        sums = self.op("CumSum", self.op("Reshape", self.settled(x, "int64"), [-1]), 0)
        return self.op("Mod", self.op("ReduceSum", sums, keepdims=0), 9, fmod=1)

    def positives(self, x):
        flat = self.op("Reshape", x, [-1])
        return self.op("Compress", flat, self.op("Greater", self.cast(flat, "float32"), self.constant(0, "float32")))

    def plus(self, x, y):
        return self.op("Add", x, self.op("CastLike", y, x))

    def times(self, x, y):
        return self.op("Mul", x, y)

    def product(self, x, y):
        return self.op("MatMul", x, y)

    def is_below(self, x, y, margin):
        return self.op("Less", x, self.op("Add", y, margin))

    def columns(self, x, start, count):
        return self.op("Slice", x, [start], [start + count], [1])

    def joined(self, x, y, axis):
        return self.op("Concat", x, y, axis=axis)

    def row(self, x, index):
        return self.op("Gather", x, self.op("Mod", index, self.length(x)))

    def with_row(self, x, index, row):
        return self.op("ScatterND", x, self.op("Unsqueeze", self.op("Mod", index, self.length(x)), [0]), row)


class Graph(Vocabulary):
    """Here a tensor is its name."""

    def __init__(self, lines=(), has_layouts=False):
        self._nodes, self._constants, self._declared, self._arrays, self.errors = [], {}, {}, {}, {}
        self._names, self.has_layouts = map("t{}".format, itertools.count()), has_layouts
        exec("\n".join(lines), self.words())

    @property
    def model(self):
        assert self.errors
        model = model_of(self._nodes, self._declared, self._constants, " ".join(self.errors), OPSET)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return model

    def feeds(self, run):
        return {name: arrays[run] for name, arrays in self._arrays.items()}

    def input(self, axes, arrays):
        self._arrays[name := f"x{len(self._arrays)}"] = arrays
        named = ["n" + "_".join(map(str, axis)) if isinstance(axis, tuple) else axis for axis in axes]
        self._declared[name] = arrays[0].dtype, named
        return name

    def constant(self, values, dtype=None):
        self._constants[name := f"c{len(self._constants)}"] = np.asarray(values, dtype)
        return name

    def node(self, op_type, inputs, count, attributes):
        outputs = [next(self._names) for _ in range(count)]
        attributes = {name: self._subgraph(*x) if isinstance(x, Body) else x for name, x in attributes.items()}
        self._nodes.append(helper.make_node(op_type, [name or "" for name in inputs], outputs, **attributes))
        return outputs

    def out(self, x, error=0):
        self.errors[name := f"y{len(self.errors)}"] = error
        self._nodes.append(helper.make_node("Identity", [x], [name]))
        return name

    def _subgraph(self, function, parameters, results):
        outer, self._nodes, names = self._nodes, [], [next(self._names) for _ in parameters]
        outputs = [_declared(self.op("Identity", x), results) for x in function(*names)]
        inputs = list(map(_declared, names, parameters))
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(nodes, "body", inputs, outputs)


class _OneNode(Graph):
    """Its inputs are the tensors of `Eager` that the node and its subgraphs read."""

    def node(self, op_type, inputs, count, attributes):
        return super().node(op_type, list(map(self._named, inputs)), count, attributes)

    def _named(self, x):
        if not isinstance(x, tuple):
            return x
        # ONNX Runtime cannot be fed what is narrower than a byte.
        return self.constant(x[0]) if x[0].dtype.kind == "V" else self.input([None] * x[0].ndim, x)


class Eager(Vocabulary):
    """Here a tensor is the tuple of its arrays in each of the runs. In a subgraph, a computed one is its name."""

    _graph = None

    def input(self, axes, arrays):
        return tuple(arrays)

    def constant(self, values, dtype=None):
        return (np.asarray(values, dtype),) * RUNS

    def node(self, op_type, inputs, count, attributes):
        if self._graph:
            return self._graph.node(op_type, inputs, count, attributes)
        self._graph = graph = _OneNode()
        try:
            graph.errors = dict.fromkeys(graph.node(op_type, inputs, count, attributes))
        finally:
            self._graph = None
        session = _session(graph.model.SerializeToString())
        return list(zip(*(session.run(None, graph.feeds(run)) for run in range(RUNS))))

    def out(self, x, error=0):
        pass


@functools.lru_cache(256)
def _session(model):
    return session_of(ModelProto.FromString(model))


def _declared(name, like):
    return declare(name, like) if like else ValueInfoProto(name=name)


def _draws(number, axes):
    """For each run, a generator of numbers and the shape."""
    return [(np.random.default_rng([number, run]), [sizes_of(axis)[run] for axis in axes]) for run in range(RUNS)]


def values(rng, shape, dtype):
    whole = rng.integers(0 if dtype[0] == "u" else -8, 9, shape)
    return np.asarray(whole > 0 if dtype == "bool" else whole / 4 if dtype[0] == "f" else whole, dtype)
