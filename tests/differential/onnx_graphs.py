"""Seeded random ONNX graphs with awkward, free and zero sizes."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper
from onnx_models import model_of

# An axis is the tuple of its sizes in each of the runs, so two axes are interchangeable only if they always agree.
FREE_SIZES = {"a": (3, 1, 18, 0), "b": (35, 7, 1, 2)}
RUNS = 4
STATIC_SIZES = (1, 1, 2, 3, 4, 5, 8, 12, 17, 33, 48, 67)
MOST_ELEMENTS = 40_000


def static(size):
    return (size,) * RUNS


def is_static(axis):
    return len(set(axis)) == 1


@dataclass
class Tensor:
    name: str
    axes: list
    is_exact: bool  # Free of rounding, so that a discontinuous function of it has one right answer.

    @property
    def rank(self):
        return len(self.axes)

    def shape(self, run):
        return tuple(axis[run] for axis in self.axes)


class RandomGraph:
    def __init__(self, seed, length=12):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], {}, []
        choices = [
            *map(static, STATIC_SIZES),
            *(list(FREE_SIZES.values()) * 3 * (seed % 2)),
            *[static(0)] * (seed % 13 == 0),
        ]
        axes = [self.pick(choices) for _ in range(self.pick([1, 2, 2, 3, 3, 4, 4]))]
        while largest(axes) > MOST_ELEMENTS // 4:
            axes.pop(0)
        self.tensors = [self.input(axes)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.tensors) < length:
            x = self.tensors[-1] if self.rng.random() < 0.7 else self.pick(self.tensors)
            count = len(self.nodes)
            result = self.pick([*steps, self.add_binary, self.add_binary, self.add_unary])(x)
            if result is not None and result.rank <= 5 and largest(result.axes) <= MOST_ELEMENTS:
                self.tensors.append(result)
            else:
                del self.nodes[count:]
        read = {name for node in self.nodes for name in node.input}
        outputs = [x.name for x in self.tensors if x.name not in read or self.rng.random() < 0.1]
        names = {sizes: name for name, sizes in FREE_SIZES.items()}
        declared = {
            x.name: (np.float32, [axis[0] if is_static(axis) else names.get(axis, str(axis)) for axis in x.axes])
            for x in self.inputs
        }
        self.model = model_of(self.nodes, declared, self.constants, " ".join(outputs))

    def feeds(self, run):
        feeds = {x.name: self.values(x.shape(run)) for x in self.inputs}
        for array in feeds.values():
            if run == 1 and array.size > 8:
                array.flat[self.rng.integers(array.size)] = np.nan
        return feeds

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def values(self, shape):
        return np.asarray(self.rng.integers(-8, 9, shape) / 4, np.float32)

    def input(self, axes):
        self.inputs.append(Tensor(f"x{len(self.inputs)}", list(axes), True))
        return self.inputs[-1]

    def constant(self, values, dtype=np.int64):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(values, dtype)
        return name

    def operand(self, axes):
        """An earlier tensor, a constant or a new input."""
        earlier = [x for x in self.tensors if x.axes == axes]
        if earlier and self.rng.random() < 0.7:
            return self.pick(earlier)
        if all(map(is_static, axes)) and self.rng.random() < 0.6:
            return Tensor(self.constant(self.values([axis[0] for axis in axes]), np.float32), axes, True)
        return self.input(axes)

    def emit(self, op_type, *inputs, **attributes):
        names = [x.name if isinstance(x, Tensor) else x for x in inputs]
        self.nodes.append(helper.make_node(op_type, names, [name := f"t{len(self.nodes)}"], **attributes))
        return name

    def axis(self, x):
        return int(self.rng.integers(x.rank)) if self.rng.random() < 0.6 else x.rank - 1

    def add_unary(self, x):
        exact = ["Relu", "Neg", "Abs", *["Floor", "Sign", "Round"] * x.is_exact]
        op_type = self.pick([*exact, "Tanh", "Sigmoid", "Erf", "Softplus"])
        return Tensor(self.emit(op_type, x), x.axes, x.is_exact and op_type in exact)

    def add_binary(self, x):
        axes = x.axes
        if self.rng.random() < 0.5:
            axes = [self.pick([axis, static(1)]) for axis in axes][self.rng.integers(x.rank + 1) :]
        other, op_type = self.operand(axes), self.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"])
        operands = self.pick([(x, other), (other, x)])
        return Tensor(self.emit(op_type, *operands), x.axes, x.is_exact and other.is_exact and op_type != "Mul")

    def add_where(self, x):
        test, other = self.input(x.axes), self.operand(x.axes)
        condition = self.emit("Less", test, self.constant(0, np.float32))
        return Tensor(self.emit("Where", condition, x, other), x.axes, x.is_exact and other.is_exact)

    def add_casts(self, x):
        through = self.pick(
            [TensorProto.INT32, TensorProto.INT8, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL]
        )
        if x.is_exact:
            return Tensor(self.emit("Cast", self.emit("Cast", x, to=through), to=TensorProto.FLOAT), x.axes, True)
        return None

    def add_transpose(self, x):
        order = self.rng.permutation(x.rank).tolist()
        return Tensor(self.emit("Transpose", x, perm=order), [x.axes[k] for k in order], x.is_exact) if order else None

    def add_merge(self, x):
        if x.rank < 2:
            return None
        k = int(self.rng.integers(x.rank - 1))
        spans = ((0, k), (k, k + 1), (k + 1, k + 2), (k + 2, x.rank))
        before, left, right, after = (self.emit("Shape", x, start=start, end=end) for start, end in spans)
        shape = self.emit("Concat", before, self.emit("Mul", left, right), after, axis=0)
        merged = tuple(a * b for a, b in zip(*x.axes[k : k + 2]))
        return Tensor(self.emit("Reshape", x, shape, allowzero=1), [*x.axes[:k], merged, *x.axes[k + 2 :]], x.is_exact)

    def add_split(self, x):
        if not x.rank or not is_static(x.axes[k := self.axis(x)]) or not (size := x.axes[k][0]):
            return None
        inner = self.pick([factor for factor in range(1, size + 1) if size % factor == 0])
        before, after = self.emit("Shape", x, end=k), self.emit("Shape", x, start=k + 1)
        shape = self.emit("Concat", before, self.constant([size // inner, inner]), after, axis=0)
        axes = [*x.axes[:k], static(size // inner), static(inner), *x.axes[k + 1 :]]
        return Tensor(self.emit("Reshape", x, shape, allowzero=1), axes, x.is_exact)

    def add_slice(self, x):
        if not x.rank:
            return None
        k = self.axis(x)
        start, end, step = self.pick([(1, 999, 1), (0, -1, 1), (0, 999, 2), (2, 20, 3), (-1, -9999, -1), (-1, 0, -2)])
        name = self.emit("Slice", x, *(self.constant([value]) for value in (start, end, k, step)))
        return resized(x, name, k, [len(range(size)[start:end:step]) for size in x.axes[k]])

    def add_pad(self, x):
        if not x.rank:
            return None
        k, (before, after) = self.axis(x), self.rng.integers(0, 4, 2).tolist()
        name = self.emit("Pad", x, self.constant([before, after]), self.constant(0.5, np.float32), self.constant([k]))
        return resized(x, name, k, [before + size + after for size in x.axes[k]])

    def add_concat(self, x):
        if not x.rank:
            return None
        k = self.axis(x)
        other = self.operand(resized(x, "", k, self.pick([x.axes[k], static(1), static(6)])).axes)
        parts = self.pick([(x, other), (other, x), (other, x, other)])
        sizes = map(sum, zip(*(part.axes[k] for part in parts)))
        return resized(x, self.emit("Concat", *parts, axis=k), k, sizes, other.is_exact)

    def add_gather(self, x):
        if not x.rank or not (least := min(x.axes[k := self.axis(x)])):
            return None
        indices = self.rng.integers(-least, least, self.pick([1, 3, 20]))
        return resized(x, self.emit("Gather", x, self.constant(indices), axis=k), k, static(len(indices)))

    def add_scatter(self, x):
        if not x.rank or not (least := min(x.axes[0])):
            return None
        indices = self.rng.integers(0, least, (4, 1))
        updates = self.operand([static(4), *x.axes[1:]])
        name = self.emit("ScatterND", x, self.constant(indices), updates, reduction=self.pick(["add", "max"]))
        return Tensor(name, x.axes, x.is_exact and updates.is_exact)

    def add_reduce(self, x):
        if not x.rank:
            return None
        axes = sorted({self.axis(x), self.axis(x)})
        is_never_empty = all(min(x.axes[k]) for k in axes)
        op_type, keep = self.pick(["ReduceSum", *["ReduceMax", "ReduceMean"] * is_never_empty]), self.pick([0, 1, 1])
        kept = [static(1) if k in axes else axis for k, axis in enumerate(x.axes) if keep or k not in axes]
        result = Tensor(self.emit(op_type, x, self.constant(axes), keepdims=keep), kept, False)
        return Tensor(self.emit("Sub", x, result), x.axes, False) if keep and self.rng.random() < 0.5 else result

    def add_cumsum(self, x):
        return Tensor(self.emit("CumSum", x, self.constant(self.axis(x))), x.axes, False) if x.rank else None

    def add_softmax(self, x):
        return Tensor(self.emit("Softmax", self.emit("Tanh", x), axis=self.axis(x)), x.axes, False) if x.rank else None

    def add_layer_norm(self, x):
        if not x.rank:
            return None
        return Tensor(self.emit("LayerNormalization", x, self.operand(x.axes[-1:]), epsilon=0.5), x.axes, False)

    def add_matmul(self, x):
        if x.rank < 2:
            return None
        columns = self.pick([*map(static, STATIC_SIZES), x.axes[-2]])
        other = self.operand([*self.pick([[], x.axes[:-2]]), x.axes[-1], columns])
        return resized(x, self.emit("MatMul", x, other), x.rank - 1, columns, False)

    def add_window(self, x):
        if x.rank not in (3, 4) or not is_static(x.axes[1]) or not min(map(min, x.axes[1:])):
            return None
        taps, stride, dilation = self.pick([1, 2, 3]), self.pick([1, 1, 2]), self.pick([1, 1, 2])
        span, space, channels = (taps - 1) * dilation + 1, x.rank - 2, x.axes[1][0]
        pad = self.pick([0, taps // 2])
        if min(map(min, x.axes[2:])) + 2 * pad < span:
            return None
        options = {"strides": [stride] * space, "dilations": [dilation] * space, "pads": [pad] * 2 * space}
        if self.rng.random() < 0.25:
            outputs, name = (
                channels,
                self.emit("AveragePool", x, kernel_shape=[taps] * space, count_include_pad=1, **options),
            )
        else:
            groups = self.pick([1, *(count for count in range(1, channels + 1) if channels % count == 0)])
            outputs = groups * self.pick([1, 1, 2, 5, 16, 19])
            filter_ = self.operand([static(outputs), static(channels // groups), *[static(taps)] * space])
            name = self.emit("Conv", x, filter_, self.operand([static(outputs)]), group=groups, **options)
        positions = [tuple((size + 2 * pad - span) // stride + 1 for size in axis) for axis in x.axes[2:]]
        return Tensor(name, [x.axes[0], static(outputs), *positions], False)


def largest(axes):
    return max(math.prod(axis[run] for axis in axes) for run in range(RUNS))


def resized(x, name, k, sizes, is_exact=True):
    return Tensor(name, [*x.axes[:k], tuple(sizes), *x.axes[k + 1 :]], x.is_exact and is_exact)
