"""Random ONNX graphs whose states are Tensors that are updated in place, against plain runs of ONNX Runtime.

A run is several steps, each of which starts from the states that the one before left. All states have the same shape
but for one axis, along which they grow and shrink.
"""

import random
import re

import numpy as np
from onnx_models import session_of

import niello
from differential.ir import assert_same as assert_same
from differential.onnx_programs import Graph, values

STEPS = 5
_LENGTHS = 0, 1, 1, 1, 2, 5, 19


class Stateful(Graph):
    """An axis of None is a free size of that input alone, which is drawn anew for each step."""

    def __init__(self, lines):
        self._recipes, self.states, self.aliases, self.successors = {}, [], {}, {}
        super().__init__(lines)

    def words(self):
        return super().words() | {word: getattr(self, word) for word in ("state", "alias", "carry", "last", "front")}

    def feed(self, number, dtype, axes):
        self._recipes[name := f"x{number}"] = number, dtype, axes
        self._declared[name] = dtype, [f"n{number}" if axis is None else axis for axis in axes]
        return name

    def state(self, number, dtype, axes):
        self.states.append(name := self.feed(number, dtype, axes))
        return name

    def alias(self, number, state):
        """Another input, to which the same tensor is fed."""
        self.aliases[name := self.feed(number, *self._recipes[state][1:])] = state
        return name

    def carry(self, state, x):
        assert state in self.states and state not in self.successors
        self.successors[state] = self.out(x)

    def last(self, x, axis, count):
        return self.op("Slice", x, [-count], [9999], [axis])

    def front(self, x, axis, end):
        return self.op("Slice", x, [0], [end] if isinstance(end, int) else self.op("Unsqueeze", end, [0]), [axis])

    def drawn(self, run, step):
        arrays = {}
        for name, (number, dtype, axes) in self._recipes.items():
            rng = np.random.default_rng([number, run, step])
            arrays[name] = values(rng, [rng.choice(_LENGTHS) if axis is None else axis for axis in axes], dtype)
        return arrays

    def steps(self, run, keep, advance):
        """All outputs and states after each step. `keep` makes a state of an array, and `advance` runs the model."""
        first, seen = self.drawn(run, 0), {}
        states = {name: keep(first[name]) for name in self.states}
        for step in range(STEPS):
            feeds = self.drawn(run, step) | states | {name: states[state] for name, state in self.aliases.items()}
            results = advance(feeds)
            states |= {name: results[output] for name, output in self.successors.items()}
            seen |= {f"{name} after step {step}": x for name, x in results.items() if isinstance(x, np.ndarray)}
            seen |= {f"{name} after step {step}": np.array(x) for name, x in states.items()}
            for name, array in self.drawn(run, step).items():
                assert name in states or name in self.aliases or np.array_equal(feeds[name], array), f"{name} changed"
        assert all(np.array_equal(first[name], array) for name, array in self.drawn(run, 0).items())
        skipped = tuple(f"{output} " for output in self.successors.values())
        return {name: (x, 0) for name, x in seen.items() if not name.startswith(skipped)}


def compiled(lines, device):
    graph = Stateful(lines)
    model = niello.load(graph.model, device=device)

    def advance(feeds):
        return model.run(feeds, into={output: feeds[name] for name, output in graph.successors.items()})

    return lambda run: graph.steps(run, lambda array: niello.Tensor(array, device), advance)


def oracle(lines):
    graph = Stateful(lines)
    session = session_of(graph.model)
    return lambda run: graph.steps(run, np.copy, lambda feeds: dict(zip(graph.errors, session.run(None, feeds))))


class Writer:
    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.dtype = self.pick("float32", "float32", "float32", "int64", "int32", "float64")
        self.axes = [self.pick(1, 2, 3, 5, 16, 17) for _ in range(self.pick(1, 2, 2, 3, 4))]
        self.axis = self.random.randrange(len(self.axes))
        self.states = [self.fed("state", None) for _ in range(self.pick(1, 2, 2, 3))]
        self.tensors = list(self.states)
        if self.pick(True, False, False, False, False):
            self.tensors.append(self.emit(f"alias({len(self.lines)}, {self.pick(*self.states)})"))

    def pick(self, *choices):
        return self.random.choice(choices)

    def emit(self, source):
        self.lines.append(f"t{len(self.lines)} = {source}")
        return self.lines[-1].split()[0]

    def fed(self, word, length):
        axes = [length if k == self.axis else axis for k, axis in enumerate(self.axes)]
        return self.emit(f"{word}({len(self.lines)}, '{self.dtype}', {axes})")

    def number(self):
        """From -8 to 8."""
        old = self.pick(*self.tensors)
        return self.emit(self.pick(f"feed({len(self.lines)}, 'int64', [])", f"digest({old})"))

    def tail(self):
        way = self.pick("fed", "fed", "fed", "old", "measured")
        if way == "old":
            return self.step_map(self.emit(f"last({self.pick(*self.tensors)}, {self.axis}, {self.pick(1, 2)})"))
        new = self.fed("feed", self.pick(1, 1, 3, None, None))
        return new if way == "fed" else self.emit(f"front({new}, {self.axis}, {self.number()})")

    # Each step makes a tensor from `x`.

    def step_append(self, x):
        parts = [x, *(self.tail() for _ in range(self.pick(1, 1, 1, 2)))]
        return self.emit(f"op('Concat', {', '.join(parts)}, axis={self.axis})")

    def step_prepend(self, x):
        return self.emit(f"joined({self.tail()}, {x}, {self.axis})")

    def step_rewind(self, x):
        return self.step_append(self.emit(f"front({x}, {self.axis}, {self.pick(-1, 3, None) or self.number()})"))

    def step_slide(self, x):
        return self.step_append(self.emit(f"last({x}, {self.axis}, {self.pick(2, 7)})"))

    def step_map(self, x):
        return self.emit(f"op('Neg', {x})" if self.pick(True, False) else f"plus({x}, {self.number()})")

    def step_scatter(self, x):
        """Into its first rows, as many as there are, so that it suits an empty tensor too."""
        rows = self.emit(f"front({self.pick(x, x, self.step_map(x))}, 0, {self.pick(1, 2)})")
        places = self.emit(f"op('Range', 0, length({rows}), 1)")
        places = self.emit(
            f"op('Unsqueeze', op('Mod', plus({places}, {self.number()}), op('Max', length({x}), 1)), [1])"
        )
        updates = self.emit(f"plus(op('Abs', {rows}), {self.number()})")
        return self.emit(f"op('ScatterND', {x}, {places}, {updates}, reduction='{self.pick('none', 'add')}')")

    def step_count(self, x):
        """Adds ones to a row, and reads nothing else of `x`."""
        if not self.axis:
            return self.step_scatter(x)
        place = self.emit(f"op('Reshape', op('Mod', {self.number()}, {self.axes[0]}), [1, 1])")
        ones = self.emit(f"op('Expand', constant(1, '{self.dtype}'), shape(1, op('Shape', {x}, start=1)))")
        return self.emit(f"op('ScatterND', {x}, {place}, {ones}, reduction='add')")

    def step_loop(self, x):
        name, first = f"f{len(self.lines)}", len(self.lines) + 1
        self.lines.append(f"def {name}(i, s):")
        following = self.pick(self.step_count, self.step_scatter, self.step_map, self.step_append)("s")
        self.lines.append(f"return None, [{following}], []")
        self.lines[first:] = [f"    {line}" for line in self.lines[first:]]
        return self.emit(f"loop({name}, op('Div', {self.number()}, 2), None, [{x}], [])[0]")

    def read(self, x):
        source = self.pick(x, f"digest({x})", f"last({x}, {self.axis}, 1)", f"plus({x}, {self.number()})", None)
        if source is None:
            # A broadcast of one element breaks a guard on a measured size, and the call starts again.
            every, some = (f"op('Range', 0, {count}, 1)" for count in (2, f"op('Add', op('Mod', digest({x}), 2), 1)"))
            source = f"plus({self.emit(some)}, {every})"
        self.lines.append(f"out({self.emit(source)})")


def write(seed):
    writer = Writer(seed)
    steps = [getattr(writer, name) for name in dir(writer) if name.startswith("step_")]
    steps += [writer.step_append] * 4 + [writer.step_count]
    finals = []
    for x in writer.states:
        for _ in range(writer.pick(0, 1, 1, 1, 1, 1, 2)):
            writer.tensors.append(x := writer.pick(*steps)(x))
        finals.append(x)
    for _ in range(writer.pick(0, 1, 2, 3)):
        writer.read(writer.pick(*writer.tensors))
    if writer.pick(True, False, False, False, False):
        finals = [writer.pick(*finals) for _ in finals]
    return _without_unread(writer.lines + [f"carry({state}, {x})" for state, x in zip(writer.states, finals)])


def _without_unread(lines):
    kept, read = [], set()
    for line in reversed(lines):
        name, *words = re.findall(r"\w+", line)
        if " = " not in line or name in read:
            kept.append(line)
            read.update(words)
    return kept[::-1]
