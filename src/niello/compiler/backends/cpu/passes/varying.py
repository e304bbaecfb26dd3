"""Readies the products whose operands both arrive as data, as all of those in training do."""

from __future__ import annotations

import numpy as np

from niello.compiler.backends.cpu import tiling
from niello.compiler.loops.lowering import Variables
from niello.compiler.loops.products import is_divided
from niello.compiler.passes.rewrite import Rule, derive
from niello.ir import dims, folding, scalar
from niello.ir.dims import Variable
from niello.ir.dtypes import FLOAT32, FLOAT64
from niello.ir.node import Node
from niello.ir.primitives import (
    Constant,
    Contract,
    Conv,
    Copy,
    OuterSums,
    Pad,
    Reduce,
    Reshape,
    Slice,
    Transpose,
    Unpack,
    View,
    Windows,
)
from niello.runtime.devices.cpu.target import CpuTarget

_PLAIN_VIEWS = Reshape | Slice | Transpose | Windows
_TYPICAL_SIZE = 64
_FEW = 8  # Of rows, or of steps of a depth.
# A long depth is cut into runs until there are about so many blocks of the result to share among threads.
_BLOCKS, _BLOCK_SIDE, _SHORTEST_RUN = 24, 256, 1024
# A product's own kernel packs a matrix again for each block of rows, unless it is small.
_ROWS_IN_A_BLOCK, _SMALL_MATRIX = 256, 1 << 16


def varying_rules(target: CpuTarget) -> list[Rule]:
    def pack_in_the_step(node: Node) -> Node | None:
        if not tiling.runs_on_tiles(node) or not _has_varying_matrix(node):
            return None
        left, right = node.inputs
        *batch, depth, columns = right.shape
        rows = dims.product(node.shape[:-2]) if isinstance(node.op, Conv) else node.shape[-2]
        if not isinstance(columns, int) or dims.at_most(rows, _FEW) or dims.at_most(depth, 1):
            return None
        is_reused = not dims.at_most(rows, _ROWS_IN_A_BLOCK) and not dims.at_most(depth * columns, _SMALL_MATRIX)
        if (
            isinstance(node.op, Contract)
            and _is_dense_along(right, -1)
            and not (is_reused and dims.product(batch) == 1)
        ):
            return None
        return node.with_inputs([left, Node.of(Unpack(columns), derive(node, Copy(), panels_of(right, target)))])

    return [sum_outer_products, transpose_sums_apart, pack_in_the_step, put_groups_last_in_the_step]


def panels_of(matrices: Node, target: CpuTarget) -> Node:
    """What `Unpack.pack` makes of a constant."""
    *batch, depth, columns = matrices.shape
    width, first = tiling.panel_width(target, matrices.dtype, columns), len(batch)
    if spare := -columns % width:
        none, zero = (0,) * matrices.rank, folding.constant(np.zeros((), matrices.dtype))
        matrices = derive(matrices, Pad(none, (*none[1:], spare)), matrices, zero)
    split = derive(matrices, Reshape((*batch, depth, (columns + spare) // width, width)), matrices)
    return derive(matrices, Transpose((*range(first), first + 1, first, first + 2)), split)


def sum_outer_products(node: Node) -> Node | None:
    """Where the left operand is stored transposed, no row of it can be read in place, but each column can."""
    if type(node.op) is not Contract or not _has_varying_matrix(node):
        return None
    (left, right), (*batch, rows, columns) = node.inputs, node.shape
    depth = left.shape[-1]
    is_long_row = node.rank == 2 and rows == 1 and not dims.at_most(depth, 4 * _SHORTEST_RUN)
    if dims.at_most(depth, _FEW) or not (is_long_row or _is_dense_along(left, -2)):
        return None
    if columns != 1 and not _is_dense_along(right, -1):
        if is_long_row or isinstance(_stored(right).op, View):
            return None
        right = derive(node, Copy(), right)
    blocks = dims.product([*batch, *(dims.ceil_div(n, _BLOCK_SIDE) for n in (rows, columns) if isinstance(n, int))])
    wanted = dims.ceil_div(_BLOCKS, max(blocks, 1)) if isinstance(blocks, int) else 1
    runs = dims.maximum(dims.minimum(depth // _SHORTEST_RUN, wanted), 1) if wanted != 1 else 1
    sums = derive(node, OuterSums(runs), left, right)
    return derive(node, Reshape(node.shape), sums if runs == 1 else derive(node, Reduce(scalar.ADD, (0,)), sums))


def transpose_sums_apart(node: Node) -> Node | None:
    """A filter's gradient is put in the caller's order by a kernel of its own, which moves whole squares."""
    if not isinstance(node.op, Transpose) or node.op.permutation[-1] == node.rank - 1:
        return None
    source = node.inputs[0]
    while isinstance(source.op, Reshape | Reduce):
        source = source.inputs[0]
    return node.with_inputs([derive(node, Copy(), node.inputs[0])]) if isinstance(source.op, OuterSums) else None


def put_groups_last_in_the_step(node: Node) -> Node | None:
    """A depthwise convolution is vectorised across its groups."""
    if not isinstance(node.op, Conv) or tiling.runs_on_tiles(node) or not _has_varying_matrix(node):
        return None
    image, filter_ = node.inputs
    source, swap = _stored(filter_), Transpose((1, 0, 2))
    if (filter_.shape[0] == 1 and not tiling.slides(node)) or isinstance(source.op, Copy):
        return None
    return node.with_inputs([image, derive(node, swap, derive(node, Copy(), derive(node, swap, filter_)))])


def _stored(node: Node) -> Node:
    while isinstance(node.op, _PLAIN_VIEWS):
        node = node.inputs[0]
    return node


def _has_varying_matrix(product: Node) -> bool:
    return product.dtype in (FLOAT32, FLOAT64) and not isinstance(_stored(product.inputs[1]).op, Constant | View)


def _is_dense_along(node: Node, axis: int) -> bool:
    """Whether its first two elements along the axis are neighbours in memory, once fusion has made its copies."""
    variables = index = Variables().new(node.shape)
    if node.size == 0 or variables[axis] == 0:
        return False
    while isinstance(node.op, _PLAIN_VIEWS) and not (isinstance(node.op, Transpose) and is_divided(index)):
        index, node = node.op.source_index(index, node.inputs[0].shape), node.inputs[0]
    if isinstance(_stored(node).op, View):
        return False
    offset = dims.flatten(index, node.shape)
    first = dict.fromkeys(dims.free(offset), _TYPICAL_SIZE) | {x.name: 0 for x in variables if isinstance(x, Variable)}
    second = first | {x.name: 1 for x in [variables[axis]] if isinstance(x, Variable)}
    return dims.evaluate(offset, second) - dims.evaluate(offset, first) == 1
