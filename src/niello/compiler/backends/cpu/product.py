"""A signature with a contraction or a convolution in it, seen as a batch of matrix products with an epilogue."""

from __future__ import annotations

from dataclasses import dataclass, replace

from niello.compiler.backends.cpu import tiling
from niello.compiler.loops import strides
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims, scalar, terms
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import DType
from niello.ir.primitives import Conv, StrictConv, Unpack
from niello.ir.signature import Signature
from niello.ir.terms import Convert, Literal, Load, Store, Term, Within
from niello.runtime.devices.cpu.target import CpuTarget

# Shorter runs are faster once packed into one, and the weights of a longer one would not stay in cache.
_RUN_LENGTHS = range(4, 1025)


@dataclass(frozen=True)
class Operand:
    """One side of a product. Either it can be read where it is, or `pack` copies it to scratch memory first."""

    start: Load | None  # Where the current row, or the current panel, begins.
    loops: tuple[Variable, ...]
    pack: tuple[Term, ...]


@dataclass(frozen=True)
class Taps:
    """A row that is a run of `length` words of memory for each value of the `loops`, or zeros beyond a margin."""

    loops: tuple[Variable, ...]
    length: int
    start: Load
    margins: tuple[Dim, ...]
    may_skip: bool  # The weights are finite, so those zeros add nothing.

    @property
    def count(self) -> Dim:
        return dims.product(loop.extent for loop in self.loops)

    @property
    def indices(self) -> tuple[Dim, ...]:
        return self.start.offset, *self.margins

    @property
    def steps(self) -> list[Dim]:
        """What the loops add to each of the `indices`."""
        return [sum((dims.stride(index, loop) or 0) * loop for loop in self.loops) for index in self.indices]


@dataclass(frozen=True)
class Product:
    """Column `panel * width + lane` of `row` in matrix `batch`.

    `left.pack` writes one row to the buffer "left_row", `right.pack` one panel to "right", and the `epilogue` takes
    that row of the product from "sums". With a `dot`, operands are words of several fields, and `depth` counts words.
    With `taps`, the left operand is not packed.
    """

    dtype: DType
    batch: Variable
    row: Variable
    panel: Variable
    lane: Variable
    columns: Dim
    depth: Dim
    left: Operand
    row_stride: Dim
    right: Operand
    epilogue: tuple[Term, ...]
    dot: tiling.Dot | None
    taps: Taps | None
    new_variable: strides.NewVariable

    @property
    def left_type(self) -> DType:
        """The left operand's offsets and `row_stride` count these."""
        return self.dot.left if self.dot else self.dtype

    @property
    def fields(self) -> int:
        return self.dot.fields if self.dot else 1

    @property
    def width(self) -> int:
        return dims.evaluate(self.lane.extent, {})

    @property
    def streams(self) -> list[Load]:
        """Where the epilogue reads or writes a run of memory that is each row's own."""
        everything = terms.walk(*self.epilogue)
        looked_up = {variable.name for term in everything for variable in term.binds}
        return [
            Load(term.dtype, term.buffer, term.offset)
            for term in everything
            if isinstance(term, Load | Store)
            and dims.stride(term.offset, self.lane) == 1
            and self.row.name in dims.free(term.offset)
            and not looked_up & dims.free(term.offset)
        ]


def lower(signature: Signature, target: CpuTarget) -> Product:
    node = find_product(signature)
    assert node is not None
    lowering = Lowering(signature)
    new, dtype = lowering.fresh.one, node.dtype
    left, right = node.inputs
    *matrices, depth, columns = right.shape
    pixels = node.shape[:-2] if isinstance(node.op, Conv) else node.shape[-2:-1]
    width = tiling.panel_width(target, dtype, columns)
    batch, row = new(dims.product(matrices)), new(dims.product(pixels))
    panel, lane = new(dims.ceil_div(columns, width)), new(width)
    matrix, pixel, column = dims.unflatten(batch, matrices), dims.unflatten(row, pixels), panel * width + lane

    if isinstance(node.op, Conv):
        extents = (*node.op.window, node.op.group_channels(node))
        steps = lowering.variables(extents)
        element = node.op.patch(node, pixel, batch, steps[:-1], steps[-1], lowering)
        index = (*pixel, batch, column)
    else:
        extents, steps = (depth,), lowering.variables([depth])
        element = lowering(left, (*matrix, row, *steps))
        index = (*matrix, row, column)
    dot = tiling.dot_for(node, target)
    fields, element = (dot.fields, _as_field(element, dot)) if dot else (1, element)
    copy = Store(element.dtype, "left_row", dims.flatten(steps, extents), element)
    variables, pack = strides.tidy([step for step in steps if isinstance(step, Variable)], [copy], new)
    start = _contiguous_start(pack[0], variables) if depth % fields == 0 else None
    row_stride = dims.stride(start.offset, row) if start else None
    packed_left = Operand(start if row_stride is not None else None, variables, tuple(pack))

    step = new(words := dims.ceil_div(depth, fields))
    if dot is None:
        weight = lowering(right, (*matrix, step, column))
    elif isinstance(right.op, Unpack):
        weight = lowering(right.inputs[0], (*matrix, panel, step, lane))
    else:
        low, high = (lowering(right, (*matrix, 2 * step + k, column)) for k in range(2))
        high = terms.within([depth - 2 - 2 * step], high, terms.literal(0, dtype))
        weight = (low & 0xFFFF) | terms.apply(scalar.SHL, high, 16)
    copy = Store(dtype, "right", step * width + lane, weight)
    is_packed = any(isinstance(x.op, Unpack) for x in (right, *right.inputs))
    packed_right = Operand(_contiguous_start(copy, (step, lane)) if is_packed else None, (step, lane), (copy,))

    lowering.given[node] = Load(dtype, "sums", lane)
    epilogue = (lowering.store(0, index_in_output(signature, node, index)),)
    stride = words * fields if row_stride is None else row_stride
    is_scattered = isinstance(node.op, Conv) and not packed_left.start and dtype.itemsize == 4
    taps = _find_taps(packed_left, row, fields, not isinstance(node.op, StrictConv)) if is_scattered else None
    operands = packed_left, stride, packed_right
    return Product(dtype, batch, row, panel, lane, columns, words, *operands, epilogue, dot, taps, new)


def _find_taps(left: Operand, row: Variable, fields: int, may_skip: bool) -> Taps | None:
    match left:
        case Operand(_, (*loops, run), [Store(value=Within(margins=margins, inside=load, outside=Literal(value=0)))]):
            pass
        case Operand(_, (*loops, run), [Store(value=load)]):
            margins = ()
        case _:
            return None
    length, rest = divmod(dims.evaluate(run.extent, {}), fields)
    if not isinstance(load, Load) or dims.stride(load.offset, run) != 1 or rest or length not in _RUN_LENGTHS:
        return None
    taps = Taps(tuple(loops), length, replace(load, offset=load.offset - run), margins, may_skip)
    steps = [dims.stride(index, loop) for index in taps.indices for loop in loops]
    is_regular = all(step is not None and row.name not in dims.free(step) for step in steps)
    return taps if is_regular and not any(run.name in dims.free(margin) for margin in margins) else None


def _as_field(element: Term, dot: tiling.Dot) -> Term:
    """Without the widening, even inside a padding."""
    dtype = dot.left
    match element:
        case Within(inside=inside, outside=Literal(value=fill)):
            return replace(element, dtype=dtype, inside=_as_field(inside, dot), outside=terms.literal(fill, dtype))
        case Convert(operand=Convert(operand=wide)) if dot.instruction == "dpbf16ps":
            return Convert(dtype, wide, is_native=True)
        case Convert(operand=operand):
            return terms.convert(operand, dtype)
    return terms.convert(element, dtype)


def _contiguous_start(copy: Term, variables: tuple[Variable, ...]) -> Load | None:
    """Where the source of `copy` begins, if it is already laid out as the copy would be."""
    if isinstance(copy, Store) and isinstance(copy.value, Load):
        start = copy.value.offset - copy.offset
        if not dims.free(start) & {variable.name for variable in variables}:
            return Load(copy.dtype, copy.value.buffer, start)
    return None
