"""Writes random GraphBLAS programs as Python source, which any library with python-graphblas's spelling can run.

Values are small multiples of a quarter, so sums are exact in any order, and `any` is used only where all its operands
are equal. The results of two libraries must therefore be the same to the last bit.
"""

import random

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
POSITIONAL_SEMIRINGS = ["ss.min_secondi", "ss.max_firstj1", "ss.plus_firsti", "ss.min_secondj"]
BY_POSITION = ["tril", "triu", "diag", "offdiag", "rowle", "rowgt", "colle", "colgt"]
BY_VALUE = ["valueeq", "valuene", "valuelt", "valuege"]


class Writer:
    """`shapes` and `types` describe the program's variables. A shape is (), (size,) or (rows, columns)."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sizes = self.random.choice([[4, 4], [5, 3], [1, 6], [9, 2], [7, 7], [0, 3], [19, 5], [90, 2]])
        self.palette = self.random.sample(TYPES, 2) + self.random.sample(COMMON_TYPES, 2)
        self.shapes, self.types, self.lines = {}, {}, []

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
        name = f"{'svM'[len(shape)]}{len(self.shapes)}"
        self.shapes[name], self.types[name] = shape, dtype
        self.lines.append(f"{name} = {source}")
        return name

    def fresh(self, shape):
        """A new variable: empty, sparse, nearly full, full, or with one value throughout."""
        dtype = self.pick(*self.palette)
        if not shape:
            return self.declare(shape, dtype, f"Scalar.from_value({self.number(dtype)}, '{dtype}')")
        kind, sizes = ("Vector", "Matrix")[len(shape) - 1], ", ".join(map(str, shape))
        cells = [(i, j)[: len(shape)] for i in range(shape[0]) for j in range(shape[1] if shape[1:] else 1)]
        form = self.pick("empty", "sparse", "sparse", "crowded", "pattern", "dense", "constant")
        if form == "empty" or not cells:
            return self.declare(shape, dtype, f"{kind}('{dtype}', {sizes})")
        if form == "constant":
            return self.declare(shape, dtype, f"{kind}.from_scalar({self.number(dtype)}, {sizes}, '{dtype}')")
        if form == "dense":
            values = [self.number(dtype) for _ in cells]
            return self.declare(shape, dtype, f"{kind}.from_dense(np.reshape({values}, {shape}), dtype='{dtype}')")
        kept = self.random.sample(cells, max(1, round(len(cells) * (0.8 if form == "crowded" else 0.3))))
        values = self.number(dtype) if form == "pattern" else [self.number(dtype) for _ in kept]
        indices = ", ".join(str(list(axis)) for axis in zip(*kept))
        limits = f"size={sizes}" if kind == "Vector" else "nrows={}, ncols={}".format(*shape)
        return self.declare(shape, dtype, f"{kind}.from_coo({indices}, {values}, '{dtype}', {limits})")

    def variable(self, shape):
        """Mostly an old one, so that outputs, masks and operands alias."""
        old = [name for name, own in self.shapes.items() if own == shape]
        return self.pick(*old) if self.chance(len(old) / (len(old) + 0.7)) else self.fresh(shape)

    def operand(self, shape):
        return f"{self.variable(shape[::-1])}.T" if len(shape) == 2 and self.chance(0.25) else self.variable(shape)

    def literal(self):
        return repr(self.number(self.pick("BOOL", "INT64", "FP64")))

    def value(self):
        return self.variable(()) if self.chance(0.3) else self.literal()

    def operator(self, namespace, names, *operands):
        """Typed at times, and always where `plus` would meet bools."""
        name = self.pick(*names)
        all_bool = all(self.types[operand.removesuffix(".T")] == "BOOL" for operand in operands)
        must_type = bool(operands) and all_bool
        typed = (must_type or self.chance(0.2)) and not name.startswith("ss.")
        return f"{namespace}.{name}" + (f"['{self.pick(*NUMBERS)}']" if typed else "")

    def index(self, extent, count, repeats):
        """An index that picks `count` positions of an axis."""
        if count == extent and self.chance(0.4):
            return self.pick(":", "::-1")
        if 0 < count <= extent and self.chance(0.4):
            step = self.pick(1, 2) if 2 * count <= extent else 1
            start = self.random.randint(0, extent - (count - 1) * step - 1)
            return f"{start}:{start + (count - 1) * step + 1}:{step}"
        if count == 0:
            return "0:0"
        positions = self.random.choices(range(extent), k=count) if repeats else self.random.sample(range(extent), count)
        return str([position - extent if self.chance(0.1) else position for position in positions])

    def mask(self, shape):
        return f"{self.pick('', '~')}{self.variable(shape)}.{self.pick('S', 'V')}"

    def options(self, mask_shape):
        parts = []
        if mask_shape and self.chance(0.55):
            parts.append(f"mask={self.mask(mask_shape)}")
            parts += ["replace=True"] * self.chance(0.4)
        if self.chance(0.4):
            parts.append(f"accum={self.operator('binary', ACCUMULATORS)}")
        return ", ".join(parts)

    # Each of these gives an expression of the shape, or None if it cannot.

    def elementwise(self, shape):
        left, right = self.operand(shape), self.operand(shape)
        if len(shape) == 2 and self.chance(0.15):
            left, right = self.pick((left, self.variable(shape[1:])), (self.variable(shape[:1]), right))
            op = self.operator("binary", ["plus", "times", "min", "minus"], left, right)
        else:
            op = self.operator("binary", BINARY + POSITIONAL[:2] * bool(shape))
        return self.pick(
            f"{left}.ewise_add({right}, {op})",
            f"{left}.ewise_mult({right}, {op})",
            f"{left}.ewise_union({right}, {op}, {self.literal()}, {self.literal()})",
            f"{op}({left} {self.pick('&', '|')} {right})",
        )

    def infix(self, shape):
        left, right = self.operand(shape), self.pick(self.operand(shape), self.literal())
        symbols = ["+", "-", "*", "<", ">="] + ["==", "!="] * bool(shape)
        return f"({self.pick(*symbols).join(self.pick((left, right), (right, left)))})"

    def apply(self, shape):
        x, binary = self.operand(shape), self.operator("binary", BINARY)
        return self.pick(
            f"{x}.apply({self.operator('unary', UNARY if shape else UNARY[:5])})",
            f"{x}.apply({binary}, {self.pick('left', 'right')}={self.literal()})",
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
        if len(shape) == 1 and self.chance(0.5):
            method, left, right = "vxm", self.operand((depth,)), self.operand((depth, *shape))
        else:
            method = ("inner", "mxv", "mxm")[len(shape)]
            left, right = self.operand((*shape[:1], depth)), self.operand((depth, *shape[1:]))
        op = self.operator("semiring", POSITIONAL_SEMIRINGS if self.chance(0.1) else SEMIRINGS, left, right)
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
        return f"{x}.{method}({self.operator('monoid', MONOIDS, x)}{never_empty})"

    def extract(self, shape):
        counts = list(shape)
        while len(counts) < 2 and (not counts or self.chance(0.4)):
            counts.insert(self.random.randint(0, len(counts)), None)
        source = tuple(self.pick(*self.sizes) or 2 for _ in counts)
        keys = [
            str(self.random.randrange(-extent, extent)) if count is None else self.index(extent, count, repeats=True)
            for extent, count in zip(source, counts)
        ]
        return f"{self.operand(source)}[{', '.join(keys)}]"

    def structure(self, shape):
        if len(shape) == 1:
            # Written straight into an output, python-graphblas's leaves the old entries around the shifted part.
            x = self.variable((self.pick(*self.sizes),))
            return f"{x}.reposition({self.number('INT64')}, size={shape[0]}).new()[:]"
        if not shape:
            return None
        rows, columns = shape
        op = self.operator("binary", BINARY[:7] + POSITIONAL[::3])
        if self.chance(0.4):
            return f"{self.operand((rows, 1))}.kronecker({self.operand((1, columns))}, {op})"
        left, right = self.variable((rows,)), self.variable((columns,))
        return f"{left}.outer({right}, {self.operator('binary', BINARY[:7], left, right)})"

    def expression(self, shape):
        kinds = [self.elementwise, self.infix, self.apply, self.select, self.reduction, self.extract, self.structure]
        return self.pick(*kinds, self.product, self.product, self.operand)(shape) or self.expression(shape)

    # Each of these adds a statement.

    def update(self, shape):
        source = self.value() if self.chance(0.15) else self.expression(shape)
        self.lines.append(f"{self.variable(shape)}({self.options(shape)}) << {source}")

    def new(self, shape):
        source, dtype = self.expression(shape), self.pick(*self.palette)
        mask = f", mask={self.mask(shape)}" if shape and self.chance(0.4) else ""
        if source.isalnum():
            self.declare(shape, dtype, f"{source}.dup('{dtype}'{mask})")
        elif self.chance(0.5):
            self.declare(shape, dtype, f"{source}.new('{dtype}'{mask})")
        else:
            self.lines.append(f"seen.append({source}.new({mask[2:]}))")

    def assign(self, shape):
        if not shape or 0 in shape:
            return
        counts = [None if self.chance(0.3) else self.random.randint(1, extent) for extent in shape]
        keys = ", ".join(
            str(self.random.randrange(-extent, extent)) if count is None else self.index(extent, count, repeats=False)
            for extent, count in zip(shape, counts)
        )
        part = tuple(count for count in counts if count is not None)
        source = self.operand(part) if part and self.chance(0.6) else self.value()
        target, line = self.variable(shape), tuple(extent for extent, count in zip(shape, counts) if count)
        form = self.pick("plain", "whole mask", "line mask" if len(part) == 1 else "plain", "part mask", "delete")
        self.lines.append(
            {
                "plain": lambda: f"{target}[{keys}] = {source}",
                "whole mask": lambda: f"{target}({self.options(shape)})[{keys}] << {source}",
                "line mask": lambda: f"{target}({self.options(line)})[{keys}] << {source}",
                "part mask": lambda: f"{target}[{keys}]({self.options(part)}) << {source}",
                "delete": lambda: f"del {target}[{keys}]",
            }[form]()
        )

    def other(self, shape):
        name, offset = self.variable(shape), self.random.randint(-2, 2)
        choices = [f"{name}.clear()", f"seen.append({name}.nvals)", f"{name}.wait()", f"seen.append({name}.dup())"]
        choices += [f"{name} {self.pick('+=', '-=', '*=')} {self.operand(shape)}"]
        choices += [f"seen.append({name}.isequal({self.operand(shape)}))"]
        if shape:
            sizes = ", ".join(str(max(0, extent + self.random.randint(-2, 2))) for extent in shape)
            choices += [f"seen.append({name}.diag({offset}))", f"t = {name}.dup(); t.resize({sizes}); seen.append(t)"]
        self.lines.append(self.pick(*choices))


def program(seed, statements):
    """Lines of source. They expect NumPy as `np`, the library's public names, and a list `seen` for observations."""
    writer = Writer(seed)
    for _ in range(statements):
        shape = tuple(writer.pick(*writer.sizes) for _ in range(writer.pick(0, 1, 1, 1, 2, 2, 2)))
        writer.pick(writer.update, writer.update, writer.update, writer.new, writer.assign, writer.other)(shape)
    return [*writer.lines, f"seen += [{', '.join(writer.shapes)}]"]
