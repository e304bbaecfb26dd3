"""Random GraphBLAS programs, against python-graphblas, which runs the same source.

The writer tries each statement on python-graphblas, and keeps it only if its results are small multiples of a
sixteenth. So sums are exact in any order, and `any` is used only where all its operands are equal. The results of the
two libraries must therefore be the same to the last bit.
"""

import functools
import math
import random
import re
import warnings

import graphblas as peer
import numpy as np
import scipy.sparse.csgraph
from graphblas_.peers import namespace

from differential import RUNS
from niello import graphblas as ours

TYPES = ["BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "FP32", "FP64"]
COMMON_TYPES = ["BOOL", "INT64", "FP32", "FP64"]
NUMBERS = TYPES[1:]

UNARY = ["identity", "abs", "ainv", "lnot", "one", "ss.positioni", "ss.positionj1"]
BINARY = ["plus", "minus", "times", "min", "max", "first", "second", "pair", "land", "lxor", "eq", "lt", "isge"]
POSITIONAL = ["ss.firsti", "ss.firstj", "ss.secondi1", "ss.secondj"]
ACCUMULATORS = ["plus", "min", "max", "minus", "times", "first", "second", "lor", "ne"]
MONOIDS = ["plus", "min", "max", "lor", "land", "lxor"]
SEMIRINGS = ["plus_times", "min_plus", "max_times", "plus_pair", "any_pair", "lor_land", "min_first", "max_second"]
SEMIRINGS += ["plus_first", "plus_minus", "max_min", "lxor_lt", "land_ge"]
# With `firsti` or `secondj`, SuiteSparse 9.4 gives 0 where it chooses dot products.
POSITIONAL_SEMIRINGS = ["ss.min_secondi", "ss.max_firstj1", "ss.plus_firstj", "ss.max_secondi1"]
BY_POSITION = ["tril", "triu", "diag", "offdiag", "rowle", "rowgt", "colle", "colgt"]
BY_VALUE = ["valueeq", "valuene", "valuelt", "valuege"]
EXACT_AGGREGATORS = ["count", "count_nonzero", "sum_of_squares", "L1norm", "Linfnorm"]

# A vector gives up its listing past 64 entries, or an eighth of its size. Threads share a sweep of 8,192.
SIZES = [[4, 4], [6, 6], [5, 3], [1, 6], [9, 2], [7, 7], [0, 3], [19, 5], [33, 33], [64, 65], [90, 2], [130, 130]]
SIZES += [[600, 600], [600, 17], [9000, 9000], [9000, 3]]
FORMS = ["empty", "one", "few", "few", "few", "brim", "crowded", "full", "full", "constant", "rows"]
MOST_ENTRIES = 30_000
LARGEST, GRAIN = 1024, 1 / 16
_LOOP = re.compile(r"for _ in range\((\d+)\): (.*)")

peer.ss.config["nthreads"] = 1  # Its idle threads would spin while Niello compiles.


class Run:
    """A program's names in one library. The run's number decides the entries, but not how many there are."""

    def __init__(self, library, number):
        self.library, self.number, self.seen = library, number, []
        self.names = namespace(library) | {name: getattr(self, name) for name in ("made", "picks", "see")}
        if library is ours:
            self.names |= {name: getattr(ours.Vector, name) for name in ("gather", "scatter", "relax", "closure")}
            self.names |= {"link": ours.Matrix.link, "triangles": ours.Matrix.triangles, "repeat": ours.repeat}
        else:
            self.names |= {"gather": _gather, "scatter": _scatter, "marked": _marked}
            self.names |= {"relax": _relax, "closure": _closure, "link": _link, "triangles": _triangles}

    def made(self, seed, dtype, shape, form):
        rng, kind = np.random.default_rng([seed, self.number]), self.names[("Vector", "Matrix")[len(shape) - 1]]
        if form == "empty":
            return kind(dtype, *shape)
        if form == "constant":
            return kind.from_scalar(_values(rng, dtype, 1).item(), *shape, dtype)
        cells = _cells(rng, shape, form.removesuffix(" alike"))
        values = _values(rng, dtype, 1).item() if form.endswith(" alike") else _values(rng, dtype, len(cells))
        sizes = dict(zip(["nrows", "ncols"] if shape[1:] else ["size"], shape))
        return kind.from_coo(*np.unravel_index(cells, shape), values, dtype, **sizes)

    def picks(self, seed, extent, count, repeats):
        """Indices, some of them from the end."""
        rng = np.random.default_rng([seed, self.number])
        return rng.choice(extent, count, replace=repeats) - extent * (rng.random(count) < 0.1)

    def see(self, x):
        self.seen.append(_contents(x))

    def execute(self, lines):
        source = "\n".join(_spelled(line, self.library) for line in lines)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            exec(source, self.names)


def _values(rng, dtype, count):
    if dtype == "BOOL":
        return rng.random(count) < 0.7
    whole = rng.integers(0 if dtype[0] == "U" else -3, 5, count)
    return whole / rng.choice([1, 1, 2, 4], count) if dtype[0] == "F" else whole


def _cells(rng, shape, form):
    size = math.prod(shape)
    if form == "rows":  # Each is full or empty.
        rows = rng.choice(shape[0], -(-shape[0] // 2), replace=False)
        return np.arange(size).reshape(shape[0], -1)[rows].ravel()
    few = min(size // 3 + 1, 2 * max(shape) if shape[1:] else 20)
    counts = {"one": 1, "few": few, "brim": max(size // 8, 64), "crowded": size * 4 // 5, "full": size}
    return rng.choice(size, max(1, min(counts[form], size - (form != "full"))), replace=False)


def unrolled(line):
    loop = _LOOP.fullmatch(line)
    return loop[2].split("; ") * int(loop[1]) if loop else [line]


def _spelled(line, library):
    """A loop is written out for the peer, and is one `repeat` for us."""
    if library is peer:
        return "\n".join(map(_safe_for_the_peer, unrolled(line)))
    return _LOOP.sub(r"def step(_): \2\nrepeat(step, \1)", line)


def _safe_for_the_peer(line):
    """SuiteSparse 9.4 at times takes `.V` for `.S`, and can crash on an output that is aliased or has pending work.

    So it gets structural masks, and writes to a finished copy. That also lets the writer take a statement back.
    """
    line = re.sub(r"(\w+)\.([SV])\b", r"marked(\1, '\2').S", line)
    if found := re.match(r"(del )?([svM]\d+)(?=[(\[.]| [-+*]=)", line):
        name, rest = found[2], line[found.end() :]
        return f"output = {name}.wait().dup(); {found[1] or ''}output{rest}; {name} = output.wait()"
    return line


def _marked(x, kind):
    *indices, values = x.to_coo()
    is_marked, marks = (values != 0) | (kind == "S"), x.dup(bool, clear=True)
    marks.build(*(axis[is_marked] for axis in indices), is_marked[is_marked])
    if math.prod(x.shape) <= MOST_ENTRIES:  # It can crash where it accumulates a full operand through a sparse mask.
        marks.ss.config["sparsity_control"] = "bitmap"
    return marks


def _gather(v, indices):
    entries = v.to_dict()
    found = {i: entries[j] for i, j in indices.to_dict().items() if j in entries}
    return peer.Vector.from_coo(list(found), list(found.values()), v.dtype, size=indices.size)[:]


def _scatter(v, indices, monoid):
    origins, targets = indices.to_coo()
    moves = peer.Matrix.from_coo(origins, targets, True, nrows=v.size, ncols=v.size)
    return v.vxm(moves, getattr(peer.semiring, f"{monoid.name}_first")[v.dtype])


def _relax(v, A, best, op):
    offers = v.vxm(A, op).new()
    is_idle = offers.ewise_mult(best, op.monoid).new().ewise_mult(best, peer.binary.eq).new()
    return offers.dup(mask=~_marked(is_idle, "V").S)[:]


def _closure(v, A, width):
    distance, before = v.dup(), None
    while before is None or not distance.isequal(before):
        before, distance = distance, distance.ewise_add(distance.vxm(A, peer.semiring.min_plus), peer.binary.min).new()
    return distance


def _pattern(A):
    rows, columns, _ = A.to_coo()
    return scipy.sparse.csr_array((np.ones(len(rows), int), (rows.astype(int), columns.astype(int))), A.shape)


def _link(A):
    labels = scipy.sparse.csgraph.connected_components(_pattern(A), directed=False)[1]
    return peer.Vector.from_dense(np.unique(labels, return_index=True)[1][labels], dtype="INT32")[:]


def _triangles(A):
    L = scipy.sparse.tril(_pattern(A), -1).tocsr()
    return peer.Vector.from_dense([((L @ L) * L).sum()], dtype="INT64")[0]


def _contents(x):
    if not hasattr(x, "nvals"):
        return {"value": x}
    x = x.new() if hasattr(x, "new") else x
    if not x.shape:
        return {"type": x.dtype.name, "values": [] if x.value is None else [x.value]}
    *indices, values = x.to_coo()
    return {"type": x.dtype.name, "shape": x.shape, "count": x.nvals, "indices": indices, "values": values}


def _observe(library, lines, number):
    run = Run(library, number)
    try:
        run.execute(lines)
    finally:
        run.names.clear()  # Its vectors go back to the pools now, and not when the garbage collector pleases.
    assert run.seen
    return run.seen


def oracle(lines):
    return functools.partial(_observe, peer, lines)


def compiled(lines, device):
    def run(number):
        with ours.use(device):
            return _observe(ours, lines, number)

    return run


def assert_same(actual, expected):
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        for name in wanted:
            np.testing.assert_array_equal(got[name], wanted[name], f"the {name} of observation {number}")


def _is_tame(contents):
    values = np.asarray(contents.get("values", []), float)
    return len(values) <= MOST_ENTRIES and bool(((abs(values) <= LARGEST) & (values % GRAIN == 0)).all())


class UnfitError(Exception):
    """The statement does not suit its operands."""


def need(condition):
    if not condition:
        raise UnfitError


class Writer:
    """`shapes` and `types` describe the program's variables. A shape is (), (size,) or (rows, columns)."""

    def __init__(self, seed):
        self.random, self.runs = random.Random(seed), [Run(peer, number) for number in range(RUNS)]
        self.sizes = self.pick(*SIZES)
        # Without casts, more of a program's values are one and the same node.
        self.palette = [self.pick(*COMMON_TYPES, "FP64", "INT64") if self.chance(0.8) else self.pick(*TYPES)]
        self.palette += self.random.sample(TYPES, self.pick(0, 0, 0, 1, 2))
        # A statement on matrices compiles five times as many kernels as one on vectors.
        self.ranks = self.pick([1], [1], [1], [1], [0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1, 1, 2], [0, 1, 2, 2])
        self.odds = {"mask": self.pick(0.4, 0.9, 0.9), "replace": self.pick(0.1, 0.5), "accum": self.pick(0.1, 0.5)}
        # A few kinds of expression, so that each meets itself and the others often.
        kinds = [self.elementwise, self.infix, self.apply, self.select, self.reduction, self.extract, self.structure]
        self.kinds = [
            *self.random.sample([*kinds, self.pointers, self.network], self.pick(1, 2, 4)),
            self.product,
            self.operand,
        ]
        self.kinds += self.random.choices([self.product, self.extract], k=self.pick(0, 2, 3))
        self.shapes, self.types, self.lines, self.is_looping = {}, {}, [], False

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def number(self, dtype):
        if dtype == "BOOL":
            return self.chance(0.7)
        whole = self.random.randint(0 if dtype[0] == "U" else -3, 4)
        return whole / self.pick(1, 2, 4) if dtype[0] == "F" else whole

    def declare(self, shape, dtype, source):
        name = f"{'svM'[len(shape)]}{len(self.lines)}"
        self.add(f"{name} = {source}", name)
        self.shapes[name], self.types[name] = shape, dtype or self.runs[0].names[name].dtype.name
        return name

    def add(self, line, *written):
        for run in self.runs:
            run.seen.clear()
            try:
                run.execute([line])
            except (KeyError, TypeError) as error:  # The types do not go together.
                raise UnfitError from error
            need(all(map(_is_tame, run.seen + [_contents(run.names[name]) for name in written])))
        self.lines.append(line)

    def attempt(self, statement, *arguments):
        before = dict(self.shapes), list(self.lines), [dict(run.names) for run in self.runs]
        try:
            statement(*arguments)
        except UnfitError:
            self.shapes, self.lines, earlier_names = before
            for run, names in zip(self.runs, earlier_names):
                run.names = names
            return False
        return True

    def fresh(self, shape, *forms):
        dtype = self.pick(*self.palette)
        if not shape:
            source = (
                f"Scalar.from_value({self.number(dtype)}, '{dtype}')" if self.chance(0.85) else f"Scalar('{dtype}')"
            )
            return self.declare(shape, dtype, source)
        fitting = [form for form in forms or FORMS if math.prod(shape) <= MOST_ENTRIES or form in FORMS[:3]]
        form = self.pick(*fitting) if all(shape) else "empty"
        form += " alike" * (form not in ("empty", "constant") and self.chance(0.15))
        return self.declare(shape, dtype, f"made({len(self.lines)}, '{dtype}', {shape}, '{form}')")

    def variable(self, shape):
        """Mostly an old one, and then often the latest, so that outputs, masks and operands alias."""
        old = [name for name, own in self.shapes.items() if own == shape]
        if not self.chance(len(old) / (len(old) + 1)):
            return self.fresh(shape)
        recent = [name for name in re.findall(r"\w+", self.lines[-1]) if name in old]
        return self.pick(*recent if recent and self.chance(0.3) else old)

    def operand(self, shape):
        return f"{self.variable(shape[::-1])}.T" if len(shape) == 2 and self.chance(0.25) else self.variable(shape)

    def literal(self):
        return repr(self.number(self.pick("BOOL", "INT64", "FP64")))

    def value(self, may_be_empty=False):
        name = self.variable(()) if self.chance(0.3) else None
        return name if name and (may_be_empty or all(run.names[name].nvals for run in self.runs)) else self.literal()

    def operator(self, namespace, names, *operands):
        """Typed at times, and always where `plus` would meet bools."""
        name = self.pick(*names)
        all_bool = all(self.types[operand.removesuffix(".T")] == "BOOL" for operand in operands)
        must_type = bool(operands) and all_bool and not name.startswith(("any", "l"))
        if name.startswith("ss."):  # Left to itself, it gives INT32 for some operands there, and INT64 here.
            return f"{namespace}.{name}['{self.pick('INT32', 'INT64', 'INT64')}']"
        return f"{namespace}.{name}" + (f"['{self.pick(*NUMBERS)}']" if must_type or self.chance(0.1) else "")

    def summing(self, op, count, *operands):
        """The operator, if float32 holds each sum of so many products of the operands, and else the same in float64."""
        bound = math.inf if self.is_looping else count
        for operand in operands:
            values = np.concatenate([_contents(eval(operand, run.names))["values"] for run in self.runs], dtype=float)
            bound *= 2 * abs(values).max(initial=1) / (1 / 4 if (values % (1 / 4) == 0).all() else GRAIN)
        return op if bound < 2**24 or "plus" not in op else f"{op.partition('[')[0]}['FP64']"

    def index(self, extent, count, repeats):
        """An index that picks `count` positions of an axis."""
        if count == extent and self.chance(0.6):
            return self.pick(":", ":", ":", "::-1")
        if 0 < count <= extent and self.chance(0.4):
            step = self.pick(1, 2) if 2 * count <= extent else 1
            start = self.random.randint(0, extent - (count - 1) * step - 1)
            return f"{start}:{start + (count - 1) * step + 1}:{step}"
        if count == 0:
            return "0:0"
        return f"picks({self.random.randrange(100)}, {extent}, {count}, {repeats})"

    def mask(self, shape):
        """Often one that its form alone decides, so that the compiler folds it away."""
        parent = self.fresh(shape, "empty", "full") if self.chance(0.3) else self.variable(shape)
        return f"{self.pick('', '~')}{parent}.{self.pick('S', 'S', 'V')}"

    def options(self, mask_shape):
        parts = []
        if mask_shape and self.chance(self.odds["mask"]):
            parts.append(f"mask={self.mask(mask_shape)}")
            parts += ["replace=True"] * self.chance(self.odds["replace"])
        if self.chance(self.odds["accum"]):
            # For a Scalar alone, python-graphblas casts an entry that meets no other to the accumulator's type.
            accum = self.operator("binary", ACCUMULATORS) if mask_shape else f"binary.{self.pick(*ACCUMULATORS[:-1])}"
            parts.append(f"accum={accum}")
        return ", ".join(parts)

    # Each of these gives an expression of the shape, or None if it cannot.

    def elementwise(self, shape):
        left, right = self.operand(shape), self.operand(shape)
        if len(shape) == 2 and math.prod(shape) <= MOST_ENTRIES and self.chance(0.15):
            left, right = self.pick((left, self.variable(shape[1:])), (self.variable(shape[:1]), right))
            op = self.operator("binary", ["plus", "times", "min", "minus"], left, right)
        else:
            op = self.operator("binary", BINARY + POSITIONAL[:2] * bool(shape))
        return self.pick(
            f"{left}.ewise_add({right}, {op})",
            f"{left}.ewise_mult({right}, {op})",
            f"{left}.ewise_union({right}, {op}, {self.literal()}, {self.value()})",
            f"{op}({left} {self.pick('&', '|')} {right})",
        )

    def infix(self, shape):
        left, right = self.operand(shape), self.operand(shape) if self.chance(0.5) else self.value()
        symbols = ["+", "-", "*", "<", ">="] + ["==", "!="] * bool(shape)
        return f"({self.pick(*symbols).join(self.pick((left, right), (right, left)))})"

    def apply(self, shape):
        x, binary = self.operand(shape), self.operator("binary", BINARY)
        return self.pick(
            f"{x}.apply({self.operator('unary', UNARY if shape else UNARY[:5])})",
            f"{x}.apply({binary}, {self.pick('left', 'right')}={self.value()})",
            f"{x}.apply(indexunary.{self.pick('rowindex', 'colindex', 'tril')}, {self.number('INT64')})",
        )

    def select(self, shape):
        if not shape:
            return None
        x = self.operand(shape)
        dtype = self.types[x.removesuffix(".T")]
        return self.pick(
            f"{x}.select(select.{self.pick(*BY_POSITION)}, {self.number('INT64')})",
            f"{x}.select(select.{self.pick(*BY_VALUE)}, Scalar.from_value({self.number(dtype)}, '{dtype}'))",
            f"{x}.select({self.mask(shape)})",
        )

    def product(self, shape):
        depth = self.pick(*self.sizes)
        if len(shape) == 1:  # It pushes from few entries, and pulls otherwise.
            vector = self.fresh((depth,), "one", "few") if self.chance(0.4) else self.variable((depth,))
            if self.chance(0.5):
                method, left, right = "vxm", vector, self.operand((depth, *shape))
            else:
                method, left, right = "mxv", self.operand((*shape, depth)), vector
        else:
            method = "mxm" if shape else "inner"
            left, right = self.operand((*shape[:1], depth)), self.operand((depth, *shape[1:]))
        op = self.operator("semiring", POSITIONAL_SEMIRINGS if self.chance(0.1) else SEMIRINGS, left, right)
        op = op if ".ss." in op else self.summing(op, depth, left, right)
        need(len(shape) < 2 or math.prod(shape) <= 400_000 or depth == max(self.sizes))
        return self.pick(f"{left}.{method}({right}, {op})", f"{op}({left} @ {right})")

    def reduction(self, shape):
        extra = self.pick(*self.sizes)
        if len(shape) == 2:
            return None
        if shape:
            method, source = self.pick(("reduce_rowwise", (*shape, extra)), ("reduce_columnwise", (extra, *shape)))
        else:
            method, source = self.pick(("reduce", (extra,)), ("reduce_scalar", tuple(self.sizes)))
        x = self.operand(source)
        never_empty = ", allow_empty=False" if not shape and self.chance(0.3) else ""
        if self.chance(0.15) and self.types[x.removesuffix(".T")] in ("INT64", "FP64"):
            return f"{x}.{method}(agg.{self.pick(*EXACT_AGGREGATORS)})"
        op = self.summing(self.operator("monoid", MONOIDS, x), MOST_ENTRIES if source[1:] else extra, x)
        return f"{x}.{method}({op}{never_empty})"

    def pointers(self, shape):
        if len(shape) != 1:
            return None
        is_gather = self.chance(0.5)
        x = self.variable((self.pick(*self.sizes),) if is_gather else shape)
        (size,) = self.shapes[x]
        need(size and (is_gather or self.types[x] in ("INT32", "INT64", "FP64")))
        spread = f"{self.variable(shape)}.apply(indexunary.rowindex, 1).new().apply(binary.times, {self.pick(3, 7)})"
        indices = f"({spread}.new() % {size}).new()"
        return f"gather({x}, {indices})" if is_gather else f"scatter({x}, {indices}, monoid.plus)"

    def network(self, shape):
        size = shape[0] if shape else max(self.sizes)
        if len(shape) == 2 or not size:
            return None
        A, dtype = self.operand((size, size)), self.pick("INT64", "FP32", "FP64")
        if not shape:
            return f"triangles({A})"
        start, best = (f"{self.variable(shape)}.dup('{dtype}')" for _ in range(2))
        op = self.pick("min_plus", "max_first", "min_second")
        choices = [f"relax({start}, {A}, {best}, semiring.{op}['{dtype}'])", f"link({A})"]
        lengths = f"abs({A}.dup('{dtype}')).new()"
        return self.pick(
            *choices, *[f"closure({start}, {lengths}, {self.pick(0.5, 3, 99)})[:]"] * (not self.is_looping)
        )

    def extract(self, shape):
        counts = list(shape)
        while len(counts) < 2 and (not counts or self.chance(0.5)):
            counts.insert(self.random.randint(0, len(counts)), None)
        source = tuple(self.pick(*self.sizes, count) or 2 for count in counts)
        keys = [
            str(self.random.randrange(-extent, extent)) if count is None else self.index(extent, count, repeats=True)
            for extent, count in zip(source, counts)
        ]
        return f"{self.operand(source)}[{', '.join(keys)}]"

    def structure(self, shape):
        if shape and self.chance(0.3):
            return self.diagonal(shape)
        if len(shape) == 2 and self.chance(0.3):
            offsets = f"{self.number('INT64')}, {self.number('INT64')}"
            x = self.operand((self.pick(*self.sizes), self.pick(*self.sizes)))
            return f"{x}.reposition({offsets}, nrows={shape[0]}, ncols={shape[1]}).new()[:, :]"
        if len(shape) == 1:
            # Written straight into an output, python-graphblas's leaves the old entries around the shifted part.
            x = self.variable((self.pick(*self.sizes),))
            return f"{x}.reposition({self.number('INT64')}, size={shape[0]}).new()[:]"
        if not shape or math.prod(shape) > MOST_ENTRIES:
            return None
        rows, columns = shape
        op = self.operator("binary", BINARY[:7] + POSITIONAL[::3])
        if self.chance(0.4):
            return f"{self.operand((rows, 1))}.kronecker({self.operand((1, columns))}, {op})"
        left, right = self.variable((rows,)), self.variable((columns,))
        return f"{left}.outer({right}, {self.operator('binary', BINARY[:7], left, right)})"

    def diagonal(self, shape):
        if len(shape) == 1:
            return f"{self.operand(shape * 2)}.diag()[:]"
        return f"{self.variable(shape[:1])}.diag()[:, :]" if shape[0] == shape[1] else None

    def expression(self, shape):
        return self.pick(*self.kinds)(shape) or self.expression(shape)

    # Each of these adds a statement.

    def update(self, shape):
        self.add(*self.updating(shape))

    def loop(self, shape):
        self.is_looping = True
        try:
            body, rounds = [self.updating(shape) for _ in range(self.pick(1, 2, 3))], self.pick(2, 3, 5)
        finally:
            self.is_looping = False
        for line, target in body * rounds:
            self.add(line, target)
        self.lines[-len(body) * rounds :] = [f"for _ in range({rounds}): {'; '.join(line for line, _ in body)}"]

    def updating(self, shape):
        is_filled = math.prod(shape) <= MOST_ENTRIES and self.chance(0.15)
        source, target = self.value(may_be_empty=True) if is_filled else self.expression(shape), self.variable(shape)
        return f"{target}({self.options(shape)}) << {source}", target

    def new(self, shape):
        source, dtype = self.expression(shape), self.pick(None, *self.palette)
        mask = f", mask={self.mask(shape)}" if shape and self.chance(0.4) else ""
        self.declare(shape, dtype, f"{source}.{'dup' if source.isalnum() else 'new'}({dtype!r}{mask})")

    def assign(self, shape):
        need(shape and all(shape))
        counts = [self.pick(None, min(self.sizes), extent, self.random.randint(1, extent)) for extent in shape]
        counts = [(count and min(count, extent)) or None for count, extent in zip(counts, shape)]
        keys = ", ".join(
            str(self.random.randrange(-extent, extent)) if count is None else self.index(extent, count, repeats=False)
            for extent, count in zip(shape, counts)
        )
        part = tuple(count for count in counts if count is not None)
        source = (
            self.operand(part) if math.prod(part) > MOST_ENTRIES or (part and self.chance(0.6)) else self.value(True)
        )
        target, line = self.variable(shape), tuple(extent for extent, count in zip(shape, counts) if count)
        form = self.pick("plain", "whole mask", "line mask" if len(part) == 1 else "plain", "part mask", "delete")
        spellings = {
            "plain": lambda: f"{target}[{keys}] = {source}",
            "whole mask": lambda: f"{target}({self.options(shape)})[{keys}] << {source}",
            "line mask": lambda: f"{target}({self.options(line)})[{keys}] << {source}",
            "part mask": lambda: f"{target}[{keys}]({self.options(part)}) << {source}",
            "delete": lambda: f"del {target}[{keys}]",
        }
        self.add(spellings[form](), target)

    def other(self, shape):
        name, offset = self.variable(shape), self.random.randint(-2, 2)
        choices = [f"{name}.clear()", f"see({name}.nvals)", f"{name}.wait()", f"see({name})"]
        choices += [f"{name} {self.pick('+=', '-=', '*=')} {self.operand(shape)}"] * 2
        choices += [f"see({name}.isequal({self.operand(shape)}))"]
        if shape:
            sizes = ", ".join(str(max(0, extent + self.random.randint(-2, 2))) for extent in shape)
            choices += [f"see({name}.diag({offset}))", f"t = {name}.dup(); t.resize({sizes}); see(t)"]
        self.add(self.pick(*choices), name)

    def drop(self, shape):
        need(len(self.shapes) > 2)
        name = self.pick(*list(self.shapes)[:-1])
        self.add(f"del {name}")
        del self.shapes[name]


def write(seed, statements=10):
    writer = Writer(seed)
    kinds = [writer.update] * 5 + [
        writer.loop,
        writer.new,
        writer.new,
        writer.assign,
        writer.assign,
        writer.other,
        writer.drop,
    ]
    while statements:
        shape = tuple(writer.pick(*writer.sizes) for _ in range(writer.pick(*writer.ranks)))
        statements -= writer.attempt(writer.pick(*kinds), shape)
    # What is dropped before the last look may be overwritten, or never stored.
    dropped = [name for name in list(writer.shapes)[:-1] if writer.chance(0.25)]
    shown = [name for name in writer.shapes if name not in dropped]
    return [*writer.lines, *(f"del {name}" for name in dropped), *(f"see({name})" for name in shown)]
