"""What a user's function takes and gives, and what its arguments' dynamic sizes must satisfy.

MLIR checks none of that at run time, and a matmul of operands that do not fit reads outside them. So sizes are
followed as Dims through the operations that every call runs. One that cannot be followed goes unchecked.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mlir import ir
from mlir.dialects import linalg

from niello.compiler.mlir_modules.compiling import Parameter
from niello.compiler.mlir_modules.reading import place
from niello.errors import UnsupportedError
from niello.ir import dims
from niello.ir.dims import Dim, Shape
from niello.ir.guards import Guard, Relation

Interface = tuple[tuple[Parameter, ...], tuple[Parameter, ...], tuple[tuple[Guard, str], ...]]

_ELEMENTS = {"i1", "index", "bf16", "f16", "f32", "f64", "complex<f32>", "complex<f64>"}
_ELEMENTS |= {f"{sign}i{bits}" for sign in ("", "s", "u") for bits in (8, 16, 32, 64)}
_READERS = {"memref.load", "memref.dim", "affine.load", "vector.load", "vector.transfer_read", "func.return"}
_VIEWS = {"memref.subview", "memref.cast", "memref.expand_shape", "memref.collapse_shape", "memref.transpose"}
_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    **dict.fromkeys(["arith.divui", "arith.divsi", "arith.floordivsi"], dims.floor_div),
    **dict.fromkeys(["arith.maxui", "arith.maxsi"], dims.maximum),
    **dict.fromkeys(["arith.minui", "arith.minsi"], dims.minimum),
}
_AFFINE: dict[type, Callable[[Dim, Dim], Dim]] = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineFloorDivExpr: dims.floor_div,
    ir.AffineCeilDivExpr: dims.ceil_div,
    ir.AffineModExpr: dims.mod,
}


def indexing_maps(operation: Any) -> list[ir.AffineMap]:
    """Empty unless it is a structured `linalg` operation."""
    return [entry.value for entry in linalg.get_indexing_maps(operation.operation) or ()]


def output_count(operation: Any) -> int:
    return len(operation.regions[0].blocks[0].operations[-1].operands)


def describe(payload: ir.Module, name: str) -> Interface:
    function, walker = ir.SymbolTable(payload.operation)[name], _Walker(payload, name)
    for k, argument in enumerate(function.arguments):
        _check_type(function, argument.type)
        walker.shapes[argument] = tuple(
            dims.size(f"arg{k}_{axis}") if extent < 0 else extent for axis, extent in enumerate(_declared(argument))
        )
    given = frozenset[str]().union(*(dims.free(dim) for shape in walker.shapes.values() for dim in shape))
    returned = walker.run(function.regions[0].blocks[0], is_certain=True)

    same: dict[dims.Atom, Dim] = {}
    guards = []
    for guard, where in (entry for entry in walker.guards if entry[0].free <= given):
        left, right = (dims.substitute(side, same) for side in (guard.left, guard.right))
        if not (guard := Guard(left, guard.relation, right)).is_certain():
            kept, merged = sorted((left, right), key=lambda side: (not isinstance(side, int), str(side)))
            is_plain = all(isinstance(x, int) or isinstance(dims.as_atom(x), dims.Symbol) for x in (left, right))
            if guard.relation == "==" and is_plain and (atom := dims.as_atom(merged)):
                same = {old: dims.substitute(new, {atom: kept}) for old, new in same.items()} | {atom: kept}
            else:
                guards.append((guard, where))

    def parameter(value: ir.Value, label: str) -> Parameter:
        _check_type(function, value.type)
        shape = [dims.substitute(dim, same) for dim in walker.shape(value)]
        return _parameter(
            value, tuple(x if dims.free(x) <= given else dims.size(f"{label}_{k}") for k, x in enumerate(shape))
        )

    return (
        tuple(parameter(x, f"arg{k}") for k, x in enumerate(function.arguments)),
        tuple(parameter(x, f"result{k}") for k, x in enumerate(returned)),
        tuple(
            (Guard(dims.substitute(x.left, same), x.relation, dims.substitute(x.right, same)), at) for x, at in guards
        ),
    )


def _check_type(function: Any, kind: ir.Type) -> None:
    is_array = isinstance(kind, ir.RankedTensorType | ir.MemRefType)
    is_supported = str(kind.element_type if is_array else kind) in _ELEMENTS
    if isinstance(kind, ir.RankedTensorType):
        is_supported &= kind.encoding is None
    if isinstance(kind, ir.MemRefType):
        is_supported &= isinstance(kind.layout, ir.StridedLayoutAttr) or _is_row_major(kind)
    if not is_supported:
        raise UnsupportedError(f"{place(function)}: a NumPy array cannot stand for the type {kind}")


def _is_row_major(kind: ir.MemRefType) -> bool:
    return bool(kind.affine_map == ir.AffineMap.get_identity(kind.rank))


def _parameter(value: ir.Value, shape: Shape) -> Parameter:
    kind = value.type
    if not isinstance(kind, ir.MemRefType):
        is_tensor = isinstance(kind, ir.RankedTensorType)
        return Parameter("tensor", str(kind.element_type), shape) if is_tensor else Parameter("scalar", str(kind), ())
    dense = Parameter("memref", str(kind.element_type), shape, is_written=_may_be_written(value, set()))
    if not isinstance(kind.layout, ir.StridedLayoutAttr):
        return dense
    dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
    strides = tuple(None if stride == dynamic else stride for stride in kind.layout.strides)
    return dense._replace(strides=strides, offset=0 if kind.layout.offset == dynamic else kind.layout.offset)


def _may_be_written(memref: ir.Value, followed: set[ir.Value]) -> bool:
    """The uses of those in `followed` are judged elsewhere. That ends the search in a recursive function."""
    if memref in followed:
        return False
    followed.add(memref)

    def only_reads(user: Any, position: int) -> bool:
        if user.name in _VIEWS:
            return not _may_be_written(user.result, followed)
        if indexing_maps(user):
            return position < len(user.operands) - output_count(user)
        if user.name == "bufferization.to_tensor":
            return "writable" not in user.attributes
        if user.name == "func.call":
            callee = ir.SymbolTable(_module_around(user))[user.attributes["callee"].value]
            may_give_it_back = any(isinstance(x.type, ir.MemRefType | ir.UnrankedMemRefType) for x in user.results)
            return not (callee.is_external or may_give_it_back or _may_be_written(callee.arguments[position], followed))
        return user.name in _READERS or (user.name == "memref.copy" and position == 0)

    return not all(only_reads(use.owner.operation, use.operand_number) for use in memref.uses)


def _module_around(operation: ir.Operation) -> ir.Operation:
    return operation if operation.name == "builtin.module" else _module_around(operation.parent.operation)


def _declared(value: ir.Value) -> list[int]:
    return value.type.shape if isinstance(value.type, ir.RankedTensorType | ir.MemRefType) else []


def _evaluate(expression: ir.AffineExpr, values: Sequence[Dim], first_symbol: int) -> Dim:
    if isinstance(expression, ir.AffineConstantExpr):
        return int(expression.value)
    if isinstance(expression, ir.AffineDimExpr | ir.AffineSymbolExpr):
        return values[expression.position + first_symbol * isinstance(expression, ir.AffineSymbolExpr)]
    return _AFFINE[type(expression)](*(_evaluate(x, values, first_symbol) for x in (expression.lhs, expression.rhs)))


class _Walker:
    """Interprets a function on sizes alone. What it cannot follow gets a new name."""

    def __init__(self, payload: ir.Module, entry: str) -> None:
        self.shapes: dict[ir.Value, Shape] = {}
        self.guards: list[tuple[Guard, str]] = []
        self._numbers: dict[ir.Value, Dim] = {}  # Indices, and bools as 0 or 1.
        self._functions = ir.SymbolTable(payload.operation)
        self._open = [entry]  # A call to one of these is not followed, as it would overwrite the caller's sizes.
        self._unknown = 0

    def run(self, block: ir.Block, is_certain: bool) -> list[ir.Value]:
        """Returns what the block yields. `is_certain` says that every call runs it."""
        *operations, terminator = (x.operation for x in block.operations)
        for operation in operations:
            for result in operation.results:  # A function that is called twice has other sizes the second time.
                self.shapes.pop(result, None)
                self._numbers.pop(result, None)
            for left, relation, right in self._visit(operation, is_certain):
                if is_certain:
                    self.guards.append((Guard(left, relation, right), place(operation)))
        if terminator.name.startswith("cf."):
            blocks = terminator.parent.regions[0].blocks
            terminator = next(x.operations[-1] for x in blocks if x.operations[-1].operation.name == "func.return")
        return list(terminator.operands)

    def shape(self, value: ir.Value) -> Shape:
        if value not in self.shapes:
            self.shapes[value] = tuple(self._new() if extent < 0 else extent for extent in _declared(value))
        return self.shapes[value]

    def _number(self, value: ir.Value) -> Dim:
        return self._numbers[value] if value in self._numbers else self._numbers.setdefault(value, self._new())

    def _new(self) -> Dim:
        self._unknown += 1
        return dims.size(f"?{self._unknown}")

    def _mixed(self, static: Sequence[int], dynamic: Sequence[ir.Value]) -> Shape:
        """MLIR keeps the constants of a list in an attribute, with a mark for each value among the operands."""
        values, mark = iter(dynamic), ir.ShapedType.get_dynamic_size()
        return tuple(self._number(next(values)) if entry == mark else entry for entry in static)

    def _visit(self, operation: Any, is_certain: bool) -> Iterator[tuple[Dim, Relation, Dim]]:
        """Note the sizes of its results, and yield what it needs of its operands."""
        view, operands, results = operation.opview, list(operation.operands), list(operation.results)
        if maps := indexing_maps(operation):
            yield from self._structured(maps, operands)
            self.shapes.update(zip(results, map(self.shape, operands[len(operands) - len(results) :])))
            return
        shape: Shape | None = None
        match operation.name.split(".", 1):
            case ["arith", "constant"] if isinstance(results[0].type, ir.IndexType):
                self._numbers[results[0]] = view.value.value
            case ["arith", "cmpi"] if view.predicate.value == 0:
                a, b = map(self._number, operands)
                self._numbers[results[0]] = 1 - dims.minimum(dims.maximum(a - b, b - a), 1)
            case ["arith", _] if operation.name in _ARITHMETIC and isinstance(results[0].type, ir.IndexType):
                self._numbers[results[0]] = _ARITHMETIC[operation.name](*map(self._number, operands))
            case ["affine", "apply"]:
                formula = operation.attributes["map"].value
                self._numbers[results[0]] = _evaluate(
                    formula.results[0], [*map(self._number, operands)], formula.n_dims
                )
            case ["tensor" | "memref", "dim"] if isinstance(axis := self._number(operands[1]), int):
                self._numbers[results[0]] = self.shape(operands[0])[axis]
            case ["tensor", "empty" | "generate"] | ["memref", "alloc" | "alloca"]:
                shape = self._mixed(_declared(results[0]), operands)
            case [_, "cast" | "to_tensor" | "to_buffer"] if len(self.shape(operands[0])) == len(_declared(results[0])):
                shape = self.shape(operands[0])
            case ["memref", "copy"] | ["linalg", "softmax"] | ["bufferization", "materialize_in_destination"]:
                yield from ((a, "==", b) for a, b in zip(*map(self.shape, operands)))
                shape = self.shape(operands[1]) if results else None
            case [_, "extract_slice" | "insert_slice" | "subview" as kind]:
                whole = self.shape(operands[kind == "insert_slice"])
                box = [
                    self._mixed(getattr(view, f"static_{x}"), getattr(view, x)) for x in ("offsets", "sizes", "strides")
                ]
                for start, count, step, extent in zip(*box, whole):
                    yield dims.minimum(count, 1) * (start + (count - 1) * step + 1), "<=", extent
                if kind == "insert_slice" and len(part := self.shape(operands[0])) == len(whole):
                    yield from ((a, "==", b) for a, b in zip(part, box[1]))
                shape = (
                    whole if kind == "insert_slice" else box[1] if len(_declared(results[0])) == len(whole) else None
                )
            case [_, "collapse_shape"]:
                source = self.shape(operands[0])
                shape = tuple(dims.product(source[axis.value] for axis in group) for group in view.reassociation)
            case [_, "expand_shape"]:
                shape = self._mixed(view.static_output_shape, view.output_shape)
                for extent, group in zip(self.shape(operands[0]), view.reassociation):
                    yield extent, "==", dims.product(shape[axis.value] for axis in group)
            case ["tensor", "pad"]:
                sides = self._mixed(view.static_low, view.low), self._mixed(view.static_high, view.high)
                shape = tuple(map(sum, zip(self.shape(operands[0]), *sides)))
            case ["tensor", "concat"]:
                columns = list(zip(*map(self.shape, operands)))
                yield from ((x[0], "==", y) for axis, x in enumerate(columns) if axis != view.dim.value for y in x)
                shape = tuple(sum(x) if axis == view.dim.value else x[0] for axis, x in enumerate(columns))
            case ["scf", "if"] if results:
                taken = self._number(operands[0])
                for result, *pair in zip(results, *(self.run(x.blocks[0], False) for x in operation.regions)):
                    self.shapes[result] = tuple(taken * a + (1 - taken) * b for a, b in zip(*map(self.shape, pair)))
            case ["func", "call"]:
                self._call(view.callee.value, operands, results, is_certain)
        if shape is not None:
            declared = _declared(results[0])
            yield from ((found, "==", fixed) for found, fixed in zip(shape, declared) if fixed >= 0)
            self.shapes[results[0]] = tuple(found if fixed < 0 else fixed for found, fixed in zip(shape, declared))

    def _structured(self, maps: list[ir.AffineMap], operands: list[ir.Value]) -> Iterator[tuple[Dim, Relation, Dim]]:
        uses = [pair for formula, x in zip(maps, operands) for pair in zip(formula.results, self.shape(x))]
        loops: dict[int, Dim] = {}
        for expression, extent in uses:
            if isinstance(expression, ir.AffineDimExpr):
                yield loops.setdefault(expression.position, extent), "==", extent
        extents = [loops[position] for position in range(len(loops))]
        runs = dims.minimum(dims.product(extents), 1)
        for expression, extent in uses:
            for corner in (
                () if isinstance(expression, ir.AffineDimExpr) else ([x - 1 for x in extents], [0] * len(extents))
            ):
                yield runs * (_evaluate(expression, corner, len(extents)) + 1), "<=", extent

    def _call(self, name: str, operands: list[ir.Value], results: list[ir.Value], is_certain: bool) -> None:
        callee = self._functions[name]
        if callee.is_external or name in self._open:
            return
        self._open.append(name)
        self._bind(callee.arguments, operands)
        self._bind(results, self.run(callee.entry_block, is_certain))
        self._open.pop()

    def _bind(self, names: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for name, value in zip(names, values):
            self.shapes[name], self._numbers[name] = self.shape(value), self._number(value)
