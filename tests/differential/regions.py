"""Writes branches and loops, for any generator whose lines have these words.

    branch(number, *functions)   the results of the function of that number, or of the last
    loop(function, count, start, states, like, grown)
                                 the final states, and a stack of rows for each tensor in `like`. The function takes
                                 the round's number and the states, and gives whether to go on, the states and the rows.
                                 Without `start` it only counts. The last state may grow along the axis `grown`
    settled(x, dtype)            `x`, wrapped into the range of an input, so that a state's range holds in every round
    digest(x)                    an int64 from -8 to 8 that depends on all elements and their order
    positives(x)                 the elements above zero, whose number must be measured

The others do what they say. The writer tries a body out on the first round's values.
"""

import contextlib
import random
import textwrap
from dataclasses import replace

from differential.ranges import Range, UnfitError, need

WORDS = "branch", "loop", "settled", "digest", "positives", "length", "plus", "times", "product", "is_below"
WORDS += "columns", "joined", "row", "with_row"

_STATE_TYPES = "float32", "float64", "int64", "int32"
_INDENT = "    "
_MOST_LINES = 60
_MOST_ROUNDS = 40


def listed(items):
    return f"[{', '.join(map(format, items))}]"


def settled_range(dtype):
    return Range(2, 0.25) if dtype.kind == "f" else Range(8)


class RegionWriter:
    """A subclass has `emit`, `fresh`, `operand`, `exact`, `axis`, `least`, `most`, `has_shape_of` and `sizes`."""

    def __init__(self, seed, words):
        self.random, self.words, self.lines, self.tensors = random.Random(seed), words, [], []
        self.indent, self.body_steps = "", []

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def attempt(self, step, *operands):
        lines, tensors = len(self.lines), len(self.tensors)
        try:
            return step(*operands)
        except UnfitError:
            del self.lines[lines:], self.tensors[tensors:]
            return None

    def execute(self, source):
        exec(source, self.words)

    @property
    def is_full(self):
        return len(self.lines) > _MOST_LINES

    @property
    def regions(self):
        return [self.step_branch, self.step_loop, self.step_cell]

    @contextlib.contextmanager
    def function(self, samples):
        """Gives its name, and parameters that are like the samples."""
        need(len(self.indent) < 3 * len(_INDENT) and not self.is_full)
        first, visible, outer = len(self.lines), len(self.tensors), self.indent
        parameters = [replace(x, name=f"s{first}_{k}", range=settled_range(x.dtype)) for k, x in enumerate(samples)]
        self.words |= {parameter.name: self.words[sample.name] for parameter, sample in zip(parameters, samples)}
        self.lines.append(f"{outer}def f{first}({listed(parameters)[1:-1]}):")
        self.tensors += parameters
        self.indent += _INDENT
        try:
            yield f"f{first}", parameters
        finally:
            self.indent = outer
            del self.tensors[visible:]
        self.execute(textwrap.dedent("\n".join(self.lines[first:])))

    def give(self, source):
        self.lines.append(f"{self.indent}return {source}")

    def region(self, source):
        """The name of its results."""
        self.execute(line := f"r{len(self.lines)} = {source}")
        self.lines.append(self.indent + line)
        return line.split()[0]

    def as_state(self, x, dtype=None):
        """Left alone if it is in range, so that an update can be the next state itself."""
        dtype = dtype or (x.dtype.name if x.dtype in _STATE_TYPES else "float32")
        if x.dtype == dtype and self.exact(x).range | settled_range(x.dtype) == settled_range(x.dtype):
            return x
        return self.emit(f"settled({self.exact(x)}, '{dtype}')", Range(2, 0.25) if dtype[0] == "f" else Range(8))

    def digest(self, source):
        return self.emit(f"digest({source})", Range(8))

    def mixed(self, like, number):
        return self.as_state(self.emit(f"plus({like}, {number})", like.range + number.range))

    def number_from(self, sources):
        """An int64 scalar."""
        x = self.pick(*sources)
        if not x.rank and x.dtype == "int64":
            return x
        return self.digest(self.pick(x, f"positives({x})")) if self.chance(0.7) else self.fresh([], "int64", False)

    def computed(self, like, sources, favourite=None):
        """A tensor that can take the place of `like`."""
        ways = [self._by_steps] * 4 + [self._by_gates, self._by_row, self._by_number, self._by_region] * 2
        ways += [lambda like, _: like, lambda like, _: self.operand(like.extents, like.dtype)]
        ways += [favourite] * 40 if favourite else []
        while not (made := self.attempt(lambda: self.as_state(self.pick(*ways)(like, sources), like.dtype.name))):
            pass
        return made

    def _by_steps(self, like, sources):
        x = self.pick(like, *sources)
        for _ in range(self.pick(1, 2, 3)):
            x = self.attempt(self.pick(*self.body_steps), x) or x
        return x if self.has_shape_of(x, like) else self.mixed(like, self.digest(self.exact(x)))

    def _by_region(self, like, sources):
        x = self.pick(self.step_branch, self.step_loop)(like)
        return x if self.has_shape_of(x, like) else self.mixed(like, self.digest(x))

    def _by_number(self, like, sources):
        return self.mixed(like, self.number_from(sources))

    def _by_row(self, like, sources):
        """One row is made from another, of the same tensor or of one like it."""
        need(like.rank and self.least(like.extents[0]))
        source = self.pick(like, self.as_state(self.operand(like.extents, like.dtype)))
        row = self.emit(f"row({source}, {self.number_from(sources)})", source.range)
        row = self.mixed(row, self.number_from(sources)) if self.chance(0.7) else row
        return self.emit(f"with_row({like}, {self.number_from(sources)}, {row})", like.range | row.range)

    def _by_gates(self, like, sources):
        """As in a recurrent cell: one wide product that is split, or several that are combined."""
        need(like.rank == 2 and like.dtype.kind == "f" and str(like.extents[1]).isdigit())
        (rows, width), count = (like.extents[0], int(like.extents[1])), self.pick(2, 3, 4)
        left = self.pick(like, *(x for x in sources if x.rank == 2 and self.has_shape_of(x, like)))
        left = self.as_state(left, like.dtype.name)

        def product(columns):
            matrix = self.fresh([width, columns], like.dtype)
            total = self.emit(f"product({left}, {matrix})", (left.range * matrix.range).summed(width))
            if self.chance(0.5):
                return total
            term = self.fresh(self.pick([columns], [rows, columns], [3, rows, columns]), like.dtype)
            term = self.emit(f"row({term}, {self.number_from(sources)})", term.range) if term.rank == 3 else term
            return self.emit(f"plus({total}, {term})", total.range + term.range)

        if self.chance(0.6):
            wide = product(count * width)
            gates = [self.emit(f"columns({wide}, {k * width}, {width})", wide.range) for k in range(count)]
        else:
            gates = [product(width) for _ in range(count)]
        x = self.emit(f"times({gates[0]}, {like})", gates[0].range * like.range)
        for gate in gates[1:]:
            x = self.emit(f"plus({x}, {gate})", x.range + gate.range)
        return x

    def step_branch(self, x):
        x, names = self.as_state(x), []
        number = self.number_from([x])
        number = self.emit(f"cast(is_below({number}, {self.fresh([], 'int64')}, 0), 'int64')", Range(1))
        number = self.emit(f"plus({number}, is_below({number}, {self.number_from([x])}, 0))", Range(2))
        for _ in range(self.pick(2, 2, 3)):
            with self.function([]) as (name, _):
                self.give(listed([self.computed(x, [x])]))
            names.append(name)
        return self.emit(self.region(f"branch({number}, {', '.join(names)})") + "[0]", settled_range(x.dtype))

    def step_cell(self, x):
        """A loop whose state suits products."""
        extents = [self.pick(1, 1, *self.sizes, 7, 100), self.pick(1, 3, 8, 16, 17, 32, 33, 48, 67, 128)]
        state = self.operand(extents, self.pick("float32", "float32", "float32", "float64"))
        return self.step_loop(self.mixed(self.exact(state), self.digest(self.exact(x))), self._by_gates)

    def step_loop(self, x, way=None):
        x, stops = self.as_state(x), self.chance(0.4)
        states = [x, *(self.as_state(self.operand(x.extents, x.dtype)) for _ in range(self.pick(0, 0, 1, 2)))]
        like, grown = [x] * self.pick(0, 0, 1, 2), self.axis(x) if x.rank and self.chance(0.25) else None
        count, start = self._count(x) if not stops or self.chance(0.5) else None, None
        if stops:
            start = self.emit(f"is_below({self.fresh([], 'int64')}, {self.fresh([], 'int64')}, 7)", Range(1))
        carried = [*states, *[x] * (grown is not None)]
        with self.function([self.fresh([], "int64", True), *carried]) as (name, (index, *current)):
            self.tensors[-1 - len(current)] = index = replace(index, range=Range(_MOST_ROUNDS))
            sources = [index, index, *current[: len(states)]]
            if grown is not None:
                longer, current = self.tensors.pop(), current[:-1]  # No other step could know its shape.
                sources.append(self.digest(longer))
            following = [self.computed(state, sources, way) for state in current]
            self.random.shuffle(following)
            rows = [self.pick(*current, *following, self.computed(current[0], sources)) for _ in like]
            again = self.emit(f"is_below({index}, {self.digest(following[0])}, 3)", Range(1)) if stops else None
            if grown is not None:
                following.append("joined({}, {}, {})".format(*self.random.sample([longer, following[0]], 2), grown))
            self.give(f"{again}, {listed(following)}, {listed(rows)}")
        results = self.region(f"loop({name}, {count}, {start}, {listed(carried)}, {listed(like)}, {grown})")
        final = self.pick(*(self.emit(f"{results}[{k}]", settled_range(x.dtype)) for k in range(len(states))))
        # The writer cannot tell the shapes of the rest.
        for k in range(len(states), len(carried) + len(like)):
            if self.indent or self.chance(0.3):
                final = self.mixed(final, self.digest(f"{results}[{k}]"))
            else:
                self.lines.append(f"out({results}[{k}])")
        return final

    def _count(self, x):
        short = [size for size in self.sizes if self.most(size) <= (5 if self.indent else _MOST_ROUNDS)]
        if short and self.chance(0.3):
            return f"length({self.fresh([self.pick(*short)], 'bool', False)})"
        return self.pick(0, 1, 2, 3, 5) if self.chance(0.5) else self.emit(f"digest({x})", Range(8))
