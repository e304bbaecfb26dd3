"""What the lines of a random ONNX graph mean: as a model, and one at a time on ONNX Runtime.

An axis is a number, or the tuple of its sizes in each of the runs.
"""

import numpy as np
from onnx import helper
from onnx_models import code, model_of, session_of

from differential import RUNS

OPSET = 22


def sizes_of(axis):
    return axis if isinstance(axis, tuple) else (axis,) * RUNS


class Vocabulary:
    """The words of a line. A subclass says what an `input`, a `constant` and a `node` are."""

    def words(self):
        words = "feed", "weights", "indices", "constant", "op", "size", "shape", "cast", "out"
        return {word: getattr(self, word, None) for word in words}

    def feed(self, number, dtype, axes):
        return self.input(axes, [_values(*each, dtype) for each in _draws(number, axes)])

    def weights(self, number, dtype, shape):
        return self.constant(_values(np.random.default_rng(number), shape, dtype))

    def indices(self, number, dtype, axes, extent, is_distinct=False, is_constant=False):
        """Positions along an axis of that `extent`, some of them from its end."""
        arrays = []
        for (rng, shape), size in zip(_draws(number, axes), sizes_of(extent)):
            drawn = rng.choice(size, shape, replace=not is_distinct)
            arrays.append(np.asarray(drawn - size * rng.integers(0, 2, shape), dtype))
        return self.constant(arrays[0]) if is_constant else self.input(axes, arrays)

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


class Graph(Vocabulary):
    """Here a tensor is its name."""

    def __init__(self, lines):
        self._nodes, self._constants, self._declared, self._arrays, self.errors = [], {}, {}, {}, {}
        exec("\n".join(lines), self.words())
        assert self.errors
        self.model = model_of(self._nodes, self._declared, self._constants, " ".join(self.errors), OPSET)

    def feeds(self, run):
        return {name: arrays[run] for name, arrays in self._arrays.items()}

    def input(self, axes, arrays):
        self._arrays[name := f"x{len(self._arrays)}"] = arrays
        named = [axis if isinstance(axis, int) else "n" + "_".join(map(str, axis)) for axis in axes]
        self._declared[name] = arrays[0].dtype, named
        return name

    def constant(self, values, dtype=None):
        self._constants[name := f"c{len(self._constants)}"] = np.asarray(values, dtype)
        return name

    def node(self, op_type, inputs, count, attributes):
        outputs = [f"t{len(self._nodes)}_{k}" for k in range(count)]
        self._nodes.append(helper.make_node(op_type, [name or "" for name in inputs], outputs, **attributes))
        return outputs

    def out(self, x, error=0):
        self.errors[self.op("Identity", x)] = error


class Eager(Vocabulary):
    """Here a tensor is the tuple of its arrays in each of the runs."""

    def input(self, axes, arrays):
        return tuple(arrays)

    def constant(self, values, dtype=None):
        return (np.asarray(values, dtype),) * RUNS

    def node(self, op_type, inputs, count, attributes):
        given = {f"x{k}": x for k, x in enumerate(inputs) if x is not None}
        names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
        node = helper.make_node(op_type, names, [f"y{k}" for k in range(count)], **attributes)
        declared = {name: (x[0].dtype, [None] * x[0].ndim) for name, x in given.items()}
        session = session_of(model_of([node], declared, opset=OPSET))
        return list(zip(*(session.run(None, {name: x[run] for name, x in given.items()}) for run in range(RUNS))))


def _draws(number, axes):
    """For each run, a generator of numbers and the shape."""
    return [(np.random.default_rng([number, run]), [sizes_of(axis)[run] for axis in axes]) for run in range(RUNS)]


def _values(rng, shape, dtype):
    whole = rng.integers(0 if dtype[0] == "u" else -8, 9, shape)
    return np.asarray(whole > 0 if dtype == "bool" else whole / 4 if dtype[0] == "f" else whole, dtype)
