"""Random functions through `torch.compile`, against eager PyTorch.

The writer runs each line on the data of every run, and keeps it only if it is valid. Most tensors hold small multiples
of a sixteenth, on which arithmetic is exact in any order. The others carry a bound on their error, and never reach a
comparison, an index or a rounding.
"""

import functools
import itertools
import random
import re
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._higher_order_ops import scan
from torch.nn import functional as F

from differential import RUNS
from niello.torch import backend

# An extent is a number, or one for each run. Dynamo traces again for each 0 or 1, so those come last.
FREE_SIZES = ((3, 18, 2, 5), (35, 7, 64, 1), (4, 9, 130, 0))
SHORT_SIZES, LONG_SIZES = (1, 2, 3, 4, 5, 6, 7), (8, 12, 16, 17, 33, 48, 67, 300)  # Beside a vector's lanes.
TYPES = ("float32",) * 8 + ("float64", "float16", "int64", "int64", "int32", "int16", "int8", "uint8", "bool")
MOST_ELEMENTS = 16_000
LARGEST, GRAIN = 64, 1 / 16
MOST_ERROR = 0.02
EPSILON = 2e-6  # Of one float32 function, relative to the size of its result.
STEPS = 32
MOST_REGIONS = 3  # Tracing a body is slow.

_DECLARATION = re.compile(r"(\w+) = (feed|weights)\(.*")
_RESULT = re.compile(r"out\((\w+), (.*)\)")
_numbers, _compilations = itertools.count(), itertools.count(1)


def size_at(extent, run):
    return extent if isinstance(extent, int) else extent[run]


def _values(seed, dtype, shape, below=None):
    rng = np.random.default_rng(seed)
    if below is not None:
        return torch.from_numpy(np.asarray(rng.integers(0, max(below, 1), shape), dtype))
    whole = rng.integers(0 if dtype[0] == "u" else -8, 9, shape)
    if dtype == "bool":
        return torch.from_numpy(np.asarray(whole > rng.choice([0, 0, 0, 0, -9, 9])))
    return torch.from_numpy(np.asarray(whole / 4 if dtype[0] == "f" else whole, dtype))


def _while_loop(test, step, state):
    while test(*state):
        state = step(*state)
    return state


def _scan(step, state, x, dim, reverse):
    rows = []
    for row in x.unbind(dim)[:: -1 if reverse else 1]:
        state, made = step(state, row)
        rows.append(made)
    return state, torch.stack(rows[:: -1 if reverse else 1], dim)


# PyTorch's own control flow compiles even in eager mode, so the writer and the oracle have it in Python.
_IN_PYTHON = {"cond": lambda holds, a, b, xs: (a if holds else b)(*xs), "while_loop": _while_loop, "scan": _scan}
_TRACED = {"cond": torch.cond, "while_loop": torch.while_loop, "scan": scan}


def _names(run):
    def feed(number, dtype, extents, layout="plain", below=None):
        x = _values(
            [number, run], dtype, [size_at(extent, run) for extent in extents], below and size_at(below, run)
        ).clone()
        if layout == "last":  # The second axis is the innermost.
            x = x.movedim(1, -1).contiguous().movedim(-1, 1).detach()
        elif layout == "gaps":
            x = x.repeat_interleave(2, -1)[..., 1::2].detach()
        for axis, extent in enumerate(extents):
            if not isinstance(extent, int):
                torch._dynamo.maybe_mark_dynamic(x, axis)
        return x

    def weights(number, dtype, shape):
        return _values([number, run // 2 * (number % 2)], dtype, shape).clone()

    return {"torch": torch, "F": F, "feed": feed, "weights": weights, **_IN_PYTHON}


class Results(NamedTuple):
    tensors: list  # The results, and the inputs as the call left them.
    errors: list


class Program:
    """The lines as the `forward` of a module, whose weights are written to between runs."""

    def __init__(self, lines, wrap=None):
        declared = [match for match in map(_DECLARATION.fullmatch, lines) if match]
        shown = [match for match in map(_RESULT.fullmatch, lines) if match]
        assert shown
        self._feeds, self._weights = ([x for x in declared if x[2] == kind] for kind in ("feed", "weights"))
        self._errors = [float(match[2]) for match in shown] + [0] * len(self._feeds)
        body = [f"{match[1]} = self.{match[1]}" for match in self._weights]
        body += [line for line in lines if not _DECLARATION.fullmatch(line) and not _RESULT.fullmatch(line)]
        body += [f"return {listed(match[1] for match in shown)}"]
        names = _names(0) | {"__name__": __name__} | (_TRACED if wrap else {})
        source = "\n    ".join([f"def forward(self, {', '.join(match[1] for match in self._feeds)}):", *body])
        # Dynamo frees the sizes that it has seen vary in any function of the same file and line.
        exec(compile(source, f"<program {next(_numbers)}>", "exec"), names)
        self._module = type("Module", (torch.nn.Module,), {"forward": names["forward"]})()
        for name, x in self._made(self._weights, 0).items():
            setattr(self._module, name, torch.nn.Parameter(x) if x.is_floating_point() else torch.nn.Buffer(x))
        self._call = wrap(self._module) if wrap else self._module

    @staticmethod
    def _made(declarations, run):
        names = _names(run)
        exec("\n".join(match[0] for match in declarations), names)
        return {match[1]: names[match[1]] for match in declarations}

    @torch.no_grad()
    def __call__(self, run):
        for number, (name, new) in enumerate(self._made(self._weights, run).items()):
            if not torch.equal(old := getattr(self._module, name), new):
                _WRITES[(number + run) % len(_WRITES)](old, new)
        inputs = list(self._made(self._feeds, run).values())
        return Results([x.detach().clone() for x in (*self._call(*inputs), *inputs)], self._errors)


_WRITES = (
    lambda old, new: old.data.copy_(new),
    lambda old, new: np.copyto(old.detach().numpy(), new.numpy()),
    lambda old, new: setattr(old, "data", new),
)


def oracle(lines):
    torch.set_num_threads(1)
    return Program(lines)


def compiled(lines, device):
    """Tracing has faults of its own. Where PyTorch runs the traced graph wrongly too, eager's results stand in."""
    settings = {"fullgraph": "# in pieces" not in lines, "options": {"device": device, "threads": 2}}
    ours = Program(lines, functools.partial(torch.compile, backend="niello", **settings))
    traced = Program(lines, functools.partial(torch.compile, backend=_in_pytorch, **settings))
    eager = Program(lines)

    def agrees(program, run):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Niello leaves")  # The manual lists such operators.
            warnings.filterwarnings("error", message=r"Niello leaves(?!.*: the operator is not supported.*\Z)")
            assert_same(results := program(run), eager(run))
        return results

    def call(run):
        try:
            return agrees(ours, run)
        except Exception:
            try:
                agrees(traced, run)
            except Exception:
                return eager(run)
            raise

    if next(_compilations) % 32 == 0:
        torch.compiler.reset()  # Dynamo never lets go of a graph.
    return call


def _in_pytorch(module, examples, **_):
    def keep(graph, _):
        return make_boxed_func(graph.forward)

    return aot_module_simplified(module, examples, fw_compiler=keep, decompositions=backend._decompositions())


def assert_same(actual, expected):
    for number, (ours, theirs, error) in enumerate(zip(actual.tensors, *expected, strict=True)):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2 * error, msg=f"result {number}: {{}}".format)


def listed(items):
    return f"[{', '.join(map(str, items))}]"


class UnfitError(Exception):
    """The step does not suit its operand."""


def need(condition):
    if not condition:
        raise UnfitError


@dataclass(eq=False)
class Tensor:
    name: str
    runs: list
    error: float = 0

    def __str__(self):
        return self.name

    @property
    def dtype(self):
        return str(self.runs[0].dtype).removeprefix("torch.")

    @property
    def rank(self):
        return self.runs[0].ndim

    @property
    def extents(self):
        return [sizes if len(set(sizes)) > 1 else sizes[0] for sizes in zip(*(x.shape for x in self.runs))]

    @property
    def bound(self):
        return max(float(x.double().abs().max()) if x.numel() else 0 for x in self.runs)

    @property
    def is_fine(self):
        return any((x.double() % GRAIN).any() for x in self.runs)

    def least(self, axis):
        return min(x.shape[axis] for x in self.runs)

    def most(self, axis):
        return max(x.shape[axis] for x in self.runs)

    def shares_with(self, other):
        return any(map(torch._C._is_alias_of, self.runs, other.runs))


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.tensors, self.frozen = random.Random(seed), [], {}, set()
        self.names = [_names(run) for run in range(RUNS)]
        self.sizes = self.random.sample(SHORT_SIZES, 2) + self.random.sample(LONG_SIZES, 2) + [0] * self.chance(0.05)
        self.sizes += self.random.sample(FREE_SIZES, self.pick(0, 0, 0, 1, 1, 2))

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        need(x.rank)
        return self.random.randrange(x.rank) if self.chance(0.6) else x.rank - 1

    def line(self, source, error=0):
        self.lines.append(f"{(name := f't{len(self.lines)}')} = {source}")
        try:
            for names in self.names:
                exec(self.lines[-1], names)
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
            raise UnfitError from None
        x = self.tensors[name] = Tensor(name, [names[name] for names in self.names], error)
        need(x.rank <= 5 and all(each.ndim == x.rank and each.numel() <= MOST_ELEMENTS for each in x.runs))
        need(all(each.isfinite().all() for each in x.runs))
        return x

    def emit(self, source, gain=1, rounding=0):
        """`gain` is how far the line can magnify its operands' errors, and `rounding` is the size of what it rounds."""
        errors = [self.tensors[name].error for name in re.findall(r"\bt\d+", source)]
        x = self.line(source, gain * sum(errors) + EPSILON * rounding)
        if x.error:
            x.error += EPSILON * x.bound
            need(x.error <= MOST_ERROR and x.dtype in ("float32", "float64"))
        elif x.dtype[0] == "f" and (x.bound > LARGEST or x.is_fine):
            need(x.dtype != "float16")
            x = self.line(self.pick(f"({x}.clamp(-9, 9) * 4).floor() / 4", f"{x}.floor() % 7"))
        elif x.bound > 16 * LARGEST:
            x = self.line(f"{x} % 61")
        return x

    def fresh(self, extents, dtype, is_weight=None):
        is_weight = self.chance(0.5) if is_weight is None else is_weight
        need(max(np.prod([size_at(extent, run) for extent in extents]) for run in range(RUNS)) <= MOST_ELEMENTS)
        if is_weight and all(isinstance(extent, int) for extent in extents):
            self.frozen.add((x := self.line(f"weights({len(self.lines)}, '{dtype}', {extents})")).name)
            return x
        layout = self.pick("plain", "plain", "plain", *("gaps", "last", "last")[: len(extents)])
        return self.line(f"feed({len(self.lines)}, '{dtype}', {extents}, '{layout}')")

    def operand(self, extents, dtype):
        old = [x for x in self.tensors.values() if x.extents == extents and x.dtype == dtype and x.bound <= LARGEST]
        old = [x for x in old if x.error or not x.is_fine]
        return self.pick(*old) if old and self.chance(0.7) else self.fresh(extents, dtype)

    def partner(self, x, dtype=None):
        """A tensor that broadcasts to the shape of `x`."""
        extents = x.extents
        if self.chance(0.4):
            extents = [self.pick(extent, 1) for extent in extents][self.random.randint(0, x.rank) :]
        return self.operand(extents, dtype or x.dtype)

    def indices(self, extents, x, axis):
        need(x.least(axis))
        if self.chance(0.3):
            return self.line(f"{self.operand(extents, 'int64')} * 7 % {x}.shape[{axis}]")
        return self.line(f"feed({len(self.lines)}, 'int64', {extents}, below={x.extents[axis]})")

    def along(self, x, axis, extent):
        return [extent if k == axis else old for k, old in enumerate(x.extents)]

    def exact(self, x):
        need(not x.error)
        return x

    def number(self, x):
        """In a type in which sums are exact."""
        return self.emit(f"{x}.{self.pick('float', 'int')}()") if x.dtype in ("bool", "float16") else x

    def floating(self, x):
        return x if x.dtype in ("float32", "float64") else self.emit(f"{x}.float()")

    def multiplied(self, source, x, y, count):
        """A sum of `count` products."""
        most = x.bound * y.bound * count
        is_exact = not x.error and not y.error and most < 2**24 * GRAIN**2
        need(is_exact or x.dtype[0] == "f")
        return self.emit(source, count * max(x.bound, y.bound, 1), 0 if is_exact else most)

    # Each step makes a tensor from `x`.

    def step_unary(self, x):
        x = self.number(x)
        forms = ["{}.relu()", "-{}", "{}.abs()", "{}.clamp(1, 3)", "2 - {}", "{} * 3", "{} + " + f"{x}.numel() % 3"]
        forms += [] if x.error else ["{}.floor()", "{}.round()", "{}.sign()", "{} // 2", "{} % 3", "{}.fmod(2)"]
        return self.emit(self.pick(*forms).format(x), 3)

    def step_function(self, x):
        name = self.pick("torch.tanh", "torch.sigmoid", "torch.erf", "F.gelu", "F.silu", "F.softplus", "F.elu")
        return self.emit(f"{name}({(x := self.floating(x))})", 2, 1 + x.bound)

    def step_binary(self, x):
        x, y = self.random.sample([x, self.partner(x, self.pick(*TYPES) if self.chance(0.2) else None)], 2)
        if self.chance(0.25):
            return self.multiplied(f"{x} * {y}", x, y, 1)
        forms = ["{} + {}", "{} + {}", "{} - {}", "torch.maximum({}, {})", "torch.minimum({}, {})", "{} ^ {}"]
        if "float" not in x.dtype + y.dtype:
            forms += ["{} // ({} % 3 + 1)", "{} % ({} % 5 + 1)", "{} & {}"]
        return self.emit(self.pick(*forms).format(x, y))

    def step_compare(self, x):
        return self.emit(f"{self.exact(x)} {self.pick('<', '>=', '==')} {self.exact(self.partner(x))}")

    def step_mask(self, x):
        mask = self.step_compare(x) if self.chance(0.4) else self.partner(x, "bool")
        if self.chance(0.5):
            return self.emit(self.pick(f"{x}.masked_fill({mask}, 1)", f"{x} * {mask}", f"{x}.tril(1)"))
        return self.emit(f"torch.where({mask}, {x}, {self.partner(x)})")

    def step_cast(self, x):
        dtype = self.pick(*TYPES)
        return self.emit(f"{x}{'.abs()' * (dtype[0] == 'u' and x.dtype[0] == 'f')}.to(torch.{dtype})")

    def step_permute(self, x):
        need(x.rank > 1)
        return self.emit(f"{x}.permute({self.random.sample(range(x.rank), x.rank)}){self.pick('', '.contiguous()')}")

    def step_merge(self, x):
        need(x.rank > 1)
        first = self.random.randrange(x.rank - 1)
        return self.emit(f"{x}.flatten({first}, {self.random.randrange(first + 1, x.rank)})")

    def step_reshape(self, x):
        k = self.axis(x)
        parts = self.random.sample([-1, self.pick(1, 2, 3, 4)], 2)
        need(isinstance(x.extents[k], int))
        shuffled = listed(f"{x}.shape[{axis}]" for axis in self.random.sample(range(x.rank), x.rank))
        return self.emit(self.pick(f"{x}.unflatten({k}, {parts})", f"{x}.reshape({shuffled})", f"{x}.unsqueeze({k})"))

    def step_slice(self, x):
        cut = self.pick("1:", ":-1", "::2", "1::3", "-2:", ":3", "0", "-1", "1:2")
        return self.emit(f"{x}[{':, ' * self.axis(x)}{cut}]")

    def step_move(self, x):
        k = self.axis(x)
        repeats = [self.pick(2, 3) if axis == k else 1 for axis in range(x.rank)]
        forms = [f"flip({k})", f"roll(2, {k})", f"repeat({repeats})", f"repeat_interleave(2, {k})"]
        return self.emit(f"{x}.{self.pick(*forms, f'diagonal({self.pick(0, 1, -1)}, {k}, {self.axis(x)})')}")

    def step_expand(self, x):
        k = self.random.randint(0, x.rank)
        y = self.emit(f"{x}.unsqueeze({k}).expand({[3 if axis == k else -1 for axis in range(x.rank + 1)]})")
        self.frozen.add(y.name)
        return y

    def step_pad(self, x):
        amounts = [self.pick(0, 1, 2, -1) for _ in range(2 * self.pick(1, 2))]
        if self.chance(0.6):
            return self.emit(f"F.pad({x}, {amounts}, value=1)")
        return self.emit(f"F.pad({x}, {list(map(abs, amounts))}, '{self.pick('reflect', 'replicate')}')")

    def step_join(self, x):
        k = self.axis(x)
        if self.chance(0.3):
            return self.emit(f"torch.stack([{x}, {self.operand(x.extents, x.dtype)}], {k})")
        y = self.operand(self.along(x, k, self.pick(1, *self.sizes)), x.dtype)
        return self.emit(f"torch.cat({listed(self.pick((x, y), (y, x), (y, x, y)))}, {k})")

    def step_gather(self, x):
        k = self.axis(x)
        return self.emit(f"{x}.gather({k}, {self.indices(self.along(x, k, self.pick(x.extents[k], 2, 5)), x, k)})")

    def step_index(self, x):
        k, extents = self.axis(x), [self.pick(*self.sizes) for _ in range(self.pick(1, 1, 2))]
        index = self.indices(extents, x, k)
        if len(extents) == 1 and self.chance(0.5):
            return self.emit(f"{x}.index_select({k}, {index})")
        second = f", {self.indices(extents, x, k + 1)}" if k + 1 < x.rank and self.chance(0.3) else ""
        return self.emit(f"{x}[{':, ' * k}{index}{self.pick('', ' - 1')}{second}]")

    def step_scatter(self, x):
        k, x, count = self.axis(x), self.number(x), self.pick(*self.sizes)
        updates = self.operand(self.along(x, k, count), x.dtype)
        gain = max(updates.most(k), 1) * (1 + bool(x.error + updates.error))
        if self.chance(0.3):
            return self.emit(f"{x}.index_add({k}, {self.indices([count], x, k)}, {updates})", gain)
        index = self.indices(updates.extents, x, k)
        how = f"'{self.pick('sum', 'amax', 'amin')}', include_self={self.chance(0.5)}"
        forms = [f"scatter({k}, {index}, 2)", f"scatter_reduce({k}, {index}, {updates}, {how})"]
        return self.emit(f"{x}.{self.pick(*forms, f'scatter_add({k}, {index}, {updates})')}", gain)

    def step_messages(self, x):
        """Gather rows, map them, and combine them into rows."""
        need(x.rank)
        x, edges = self.number(x), self.pick(*self.sizes, 40)
        messages = self.emit(f"{x}.index_select(0, {self.indices([edges], x, 0)})")
        for _ in range(self.pick(0, 1, 2)):
            messages = self.pick(self.step_unary, self.step_binary)(messages)
        targets = f"{self.indices([edges], x, 0)}.view({[-1] + [1] * (x.rank - 1)}).expand_as({messages})"
        how = f"'{self.pick('sum', 'sum', 'amax')}', include_self={self.chance(0.5)}"
        need(messages.dtype != "float16")
        source = f"{messages}.new_zeros({x}.shape).scatter_reduce(0, {targets}, {messages}, {how})"
        return self.emit(source, messages.most(0) + 1)

    def step_reduce(self, x):
        axes, keep = sorted({self.axis(x), self.axis(x)}), self.chance(0.5)
        name = self.pick("sum", "sum", "amax", "amin", "mean", "any" if not x.error else "sum")
        x, count = self.number(x) if x.dtype == "float16" else x, int(np.prod([x.most(k) for k in axes]))
        return self.emit(f"{x}.{name}({axes}, {keep})", count if name == "sum" else 1, x.bound * (name == "mean"))

    def step_centre(self, x):
        return self.emit(f"{x} - {x}.{self.pick('amax', 'amin')}({self.axis(x)}, True)")

    def step_arg_reduce(self, x):
        k, name = self.axis(x), self.pick("max", "min")
        if x.error:  # Which of two near values wins is open, but not how large the winner is.
            return self.emit(f"{x}.gather({k}, {x}.arg{name}({k}, True))")
        forms = [f"arg{name}({k})", f"arg{name}({k}, True)", f"{name}({k})[1]", f"arg{name}({k})", f"arg{name}()"]
        return self.emit(f"{x}.{self.pick(*forms)}")

    def step_scan(self, x):
        return self.emit(f"{self.number(x)}.cumsum({(k := self.axis(x))})", x.most(k))

    def step_sort(self, x):
        k, part = self.axis(x), 0 if x.error else self.pick(0, 1)
        ordered = f"{x}.sort(dim={k}, descending={self.chance(0.5)}, stable=True)[{part}]"
        return self.emit(self.pick(ordered, f"{x}.topk({self.pick(1, 2, 3)}, {k})[0]"))

    def step_normalize(self, x):
        k, x = self.axis(x), self.floating(x)
        forms = [f"{x}.softmax({k})", f"{x}.log_softmax({k})", f"F.layer_norm({x}, {x}.shape[-1:], eps=1.0)"]
        return self.emit(self.pick(*forms), 4, 4 + 4 * x.bound)

    def step_product(self, x):
        need(x.rank)
        x, other = self.number(x), self.pick(*self.sizes)
        if self.chance(0.5):
            y = self.fresh([other, x.extents[-1]], x.dtype, self.chance(0.8))
            return self.multiplied(f"F.linear({x}, {y}, {self.fresh([other], x.dtype)})", x, y, x.most(-1) + 1)
        y = self.operand([*self.pick([], x.extents[:-2]), x.extents[-1], other], x.dtype)
        return self.multiplied(f"{x} @ {y}", x, y, x.most(-1))

    def step_attention(self, x):
        need(x.rank == 4 and x.dtype == "float32" and all(map(x.least, range(4))))
        keys = self.along(x, 2, self.pick(*self.sizes))
        k, v = self.operand(keys, x.dtype), self.operand(keys, x.dtype)
        need(k.least(2))
        mask = self.pick("None", "is_causal=True", self.fresh([x.extents[2], keys[2]], "bool"))
        gain = (1 + v.bound) * (1 + x.bound + k.bound) * x.most(3) ** 0.5
        return self.emit(f"F.scaled_dot_product_attention({x}, {k}, {v}, {mask})", 2 * gain, gain * (1 + k.bound))

    def step_window(self, x):
        need(x.rank in (3, 4) and isinstance(channels := x.extents[1], int) and channels)
        x, taps, space = self.floating(x), self.pick(1, 2, 3, 3), x.rank - 2
        sliding = f"{self.pick(1, 1, 2)}, {self.pick(0, taps // 2)}"
        if self.chance(0.4):
            name = self.pick("max", "avg")
            source = f"F.{name}_pool{space}d({x}, {taps}, {sliding}, ceil_mode={self.chance(0.3)})"
            return self.emit(source, 1, (1 + x.bound) * (name == "avg"))
        groups = self.pick(1, 1, channels)
        shape = [groups * self.pick(1, 2, 5, 16), channels // groups, *[taps] * space]
        filter_, gain = self.fresh(shape, x.dtype, self.chance(0.8)), 2 * taps**space * channels // groups
        return self.emit(f"F.conv{space}d({x}, {filter_}, None, {sliding}, 1, {groups})", gain, gain * (1 + x.bound))

    def step_interpolate(self, x):
        need(x.rank in (3, 4))
        x, mode = self.floating(x), "linear" if x.rank == 3 else "bilinear"
        if self.chance(0.5):  # The weights are quarters, and so exact.
            return self.emit(f"F.interpolate({x}, scale_factor=2, mode='{self.pick(mode, mode, 'nearest')}')")
        size = [self.pick(1, 2, 4, 7, 19) for _ in range(x.rank - 2)]
        source = f"F.interpolate({x}, {size}, mode='{mode}', align_corners={self.chance(0.3)})"
        return self.emit(source, 1, (1 + x.bound) * max(x.most(-1), x.most(2), 4))

    def step_select(self, x):
        """A size that depends on data."""
        k, x = self.axis(x), self.number(x)
        return self.emit(f"{x}[{':, ' * k}{self.operand([x.extents[k]], 'bool')}].sum({k})", x.most(k))

    def step_update(self, x):
        """In place, to a tensor or through a view of it. It may be an input, or a view itself."""
        x = self.exact(self.pick(x, x, self.pick(*self.tensors.values())))
        need(x.bound <= LARGEST and not any(x.shares_with(self.tensors[name]) for name in self.frozen))
        view = self.pick(self.step_slice, self.step_slice, self.step_permute, lambda same: same)(x)
        y, mask = self.exact(self.partner(view)), self.partner(view, "bool")
        need(not y.shares_with(x) and not mask.shares_with(x))
        forms = [f"add_({y})", f"copy_({y})", "mul_(2)", "zero_()", "clamp_(min=1)", f"masked_fill_({mask}, 1)"]
        if view.rank and view.dtype != "float16" and self.chance(0.4):
            index, rows = self.indices([3], view, 0), self.exact(self.operand(self.along(view, 0, 3), view.dtype))
            need(not rows.shares_with(x))
            forms = [
                f"index_add_(0, {index}, {rows})",
                f"index_put_([{index}], {rows}, True)",
                f"index_fill_(0, {index}, 1)",
            ]
        updated = self.line(f"{view}.{self.pick(*forms)}")
        need(updated.bound <= LARGEST and not updated.is_fine)
        return x

    def step_cache(self, x):
        """Write `x` into part of a longer input, as a decoder does."""
        k, x = self.axis(self.exact(x)), self.number(x)
        need(x.bound <= LARGEST and x.least(k))
        cache = self.fresh(self.along(x, k, x.most(k) + self.pick(0, 1, 5, 20)), x.dtype, False)
        for _ in range(self.pick(1, 1, 2)):
            at = self.line(f"(torch.arange({x}.shape[{k}]) + {self.indices([1], cache, k)}) % {cache}.shape[{k}]")
            view, rows, other = cache, x, self.axis(x)
            if other != k and self.chance(0.4):
                cut = f"[{':, ' * other}{self.pick('1:', ':-1', '::2', ':1')}]"
                view, rows = self.line(f"{cache}{cut}"), self.line(f"{x}{cut}")
            window = f"{view}.narrow({k}, {self.random.randint(0, cache.most(k) - x.most(k))}, {x}.shape[{k}])"
            forms = [f"{view}.index_copy_({k}, {at}, {rows})", f"{view}.index_add_({k}, {at}, {rows})"]
            forms += [f"torch.ops.aten.index_put_({view}, {listed([None] * k + [at])}, {rows})"]
            forms += [f"{window}.copy_({rows})", f"{window}.add_({rows})"]
            forms += [f"{view}.select({k}, -1).copy_({rows}.select({k}, 0))"]
            need(self.line(self.pick(*forms)).bound <= LARGEST)
        return self.emit(f"{cache} + 1")

    def body(self, x, depth=0):
        """An expression in `v`, which is like `x`, for another such tensor. It is exact, and stays small."""
        y = self.emit(f"{self.exact(self.partner(x))}.clone()")  # What a body uses may not share memory.
        forms = [f"v + {y}", f"{y} - v", f"torch.maximum(v, {y}) - 1", f"(v * {y}).floor()", "v * 2", "v - v.sum() % 3"]
        if x.rank:
            k, width = self.axis(x), x.extents[-1]
            forms += [f"v.flip({k}) + {y}", f"v.roll(1, {k})", f"v.cumsum({k})", f"v - v.sum({k}, True) % 5"]
            if isinstance(width, int) and width < 70 and self.chance(0.3):
                forms = [f"F.linear(v, {self.fresh([width, width], x.dtype, True)}).floor() % 7"]
        if depth < 2 and self.chance(0.25):
            forms = [self.pick(self.branching, self.looping)(x, "v", depth + 1)]
        return f"({self.pick(*forms)}).clamp(-16, 16).to(torch.{x.dtype}).contiguous()"

    def branching(self, x, name, depth=0):
        holds = [f"{name}.sum() > {self.pick(-1, 0, 3)}", f"({name} > 0).sum() % 2 == 0"]
        holds += [f"{name}.shape[{axis}] > 4" for axis, extent in enumerate(x.extents) if not isinstance(extent, int)]
        return f"cond({self.pick(*holds)}, lambda v: {self.body(x, depth)}, lambda v: {self.body(x, depth)}, ({name},))"

    def looping(self, x, name, depth=0):
        start, rounds = self.pick("0", "-1", "torch.zeros((), dtype=torch.int64)"), self.pick(0, 1, 2, 3, 5)
        test = self.pick(f"i < {rounds}", f"i < {rounds}", f"(v > 0).sum() % 4 + {rounds} > i")
        step = f"lambda i, v: (i + 1, {self.body(x, depth)}{self.pick('', ' + i', ' - i % 2')})"
        return f"while_loop(lambda i, v: {test}, {step}, ({start}, {name}))[1]"

    def carried(self, x):
        """A tensor of its own, whose sums are exact."""
        need(sum("lambda" in line for line in self.lines) < MOST_REGIONS)
        need(x.dtype != "uint8" and not x.error and 0 not in x.extents)
        return self.emit(f"{self.number(x)}.clamp(-16, 16).contiguous()")

    def step_cond(self, x):
        return self.emit(self.branching(x := self.carried(x), x))

    def step_while(self, x):
        return self.emit(self.looping(x := self.carried(x), x))

    def step_recur(self, x):
        k, x = self.axis(x), self.carried(x)
        need(x.least(k) and x.most(k) <= 70)
        first = self.carried(self.emit(f"{x}.select({k}, 0)"))
        step = f"lambda v, row: (({self.body(first)} + row).contiguous(), {self.body(first)})"
        source = f"scan({step}, {first}, {x}, dim={k}, reverse={self.chance(0.3)})"
        return self.emit(f"{source}[{self.pick(0, 1, 1)}]")

    def attempt(self, step, *operands):
        count = len(self.lines)
        try:
            return step(*operands)
        except UnfitError:
            dropped, self.lines = self.lines[count:], self.lines[:count]
            self.tensors = dict(list(self.tensors.items())[:count])
            self.frozen &= self.tensors.keys()
            if any("_(" in line for line in dropped):  # It may have changed what came before.
                for run, names in enumerate(self.names):
                    exec("\n".join(self.lines), names)
                    for name, x in self.tensors.items():
                        x.runs[run] = names[name]
            return None


def write(seed):
    torch.set_num_threads(1)
    writer, results = Writer(seed), []
    steps = [getattr(writer, name) for name in dir(writer) if name.startswith("step_")]
    # A few kinds of step, so that each meets itself and the others often.
    steps = [*writer.random.sample(steps, writer.pick(3, 5, 8, 16)), writer.step_binary, writer.step_merge]
    steps += [writer.pick(writer.step_gather, writer.step_index), *[writer.step_update] * writer.pick(0, 1, 2)]
    reductions = [writer.step_reduce, writer.step_arg_reduce] * 2 + [writer.step_centre, writer.step_normalize]
    # What fuses is a run of steps and the reduction that reads it, so a program is a series of those.
    for _ in range(10 * STEPS):
        extents = [writer.pick(*writer.sizes) for _ in range(writer.pick(1, 2, 2, 3, 3, 3, 4))]
        if results and writer.chance(0.5):
            x = writer.pick(results[-1], writer.pick(*results))
        elif not (x := writer.attempt(writer.fresh, extents, writer.pick(*TYPES), False)):
            continue
        for step in [*writer.random.choices(steps, k=writer.pick(1, 1, 2, 3, 6)), writer.pick(*reductions)]:
            if made := writer.attempt(step, x) or writer.attempt(step, x):
                results.append(x := made)
        if len(results) >= STEPS:
            break
    read = {word for line in writer.lines for word in re.findall(r"\w+", line)[1:]}
    shown = [x for x in dict.fromkeys(results) if x.name not in read or x is results[-1] or writer.chance(0.1)]
    return ["# in pieces"] * writer.chance(0.15) + writer.lines + [f"out({x}, {x.error:.2g})" for x in shown]
