"""Stores constant operands as the CPU's kernels read them, mostly as panels of columns."""

from __future__ import annotations

import numpy as np

from niello.compiler.backends.cpu import tiling, winograd
from niello.compiler.backends.cpu.passes import integers
from niello.compiler.loops.products import is_thin
from niello.compiler.passes.rewrite import Rule, derive
from niello.ir import dims, folding
from niello.ir.dtypes import FLOAT32, Array, is_float
from niello.ir.node import Node
from niello.ir.primitives import (
    Broadcast,
    Constant,
    Contract,
    Conv,
    DirectConv,
    Pad,
    Rounded,
    StrictConv,
    Transpose,
    Unpack,
    UnpackPairs,
)
from niello.runtime.devices.cpu.target import CpuTarget
from niello.runtime.devices.host import aligned_empty

_SMALLEST_ROUNDED, _NARROWEST_ROUNDED = 32 * 32, 8


def packing_rules(target: CpuTarget, allows_bfloat16: bool = False) -> list[Rule]:
    def rule_out_shortcuts(node: Node) -> Node | None:
        """A solver does not see the filter's values. Those that arrive as data may be anything."""
        match node:
            case Node(DirectConv()) | Node(_, [_, Node(Unpack())]):
                return None
            case Node(Conv() as conv, [_, filter_]) if is_float(node.dtype) and tiling.runs_on_tiles(node):
                array = filter_.op.array if isinstance(filter_.op, Constant) else None
                if any(conv.before + conv.after) and (array is None or not np.isfinite(array).all()):
                    return derive(node, StrictConv(**vars(conv)), *node.inputs)
                if winograd.pays(node, target) and (array is None or winograd.has_blind_taps(conv, array)):
                    return derive(node, DirectConv(**vars(conv)), *node.inputs)
        return None

    def pack_as_bfloat16(node: Node) -> Node | None:
        """Not for a small matrix. It gains more than Winograd's method, which would magnify its rounding."""
        match node:
            case Node(Contract() | Conv(), [left, Node(Constant(array))]) if node.dtype == FLOAT32:
                rows, columns = array.shape[-2:]
                is_large = min(rows, columns) >= _NARROWEST_ROUNDED and rows * columns >= _SMALLEST_ROUNDED
                if is_large and tiling.runs_on_tiles(node):
                    panels = UnpackPairs.pack(array, tiling.panel_width(target, node.dtype, columns))
                    packed = Node.of(UnpackPairs(columns, rows), folding.constant(panels))
                    op = DirectConv(**vars(node.op)) if winograd.pays(node, target) else node.op
                    return derive(node, op, Node.of(Rounded(), left), packed)
        return None

    def pack_constant_matrix(node: Node) -> Node | None:
        if not tiling.runs_on_tiles(node):
            return None
        match node.inputs[1]:
            case Node(Constant(array)) | Node(Broadcast(), [Node(Constant(array))]):
                right = node.inputs[1]
                if array.shape[-2:] != right.shape[-2:] or array.size <= 1:
                    return None
                width = tiling.panel_width(target, node.dtype, array.shape[-1])
                if winograd.pays(node, target):
                    width = winograd.tile_vectors(node, target) * target.lanes(4)
                panels = Unpack.pack(array, width, aligned_empty)
                packed = Node.of(Unpack(array.shape[-1]), folding.constant(panels))
                right = right.with_inputs([packed]) if right.inputs else packed
                return node.with_inputs([node.inputs[0], right])
        return None

    def put_groups_last_in_filter(node: Node) -> Node | None:
        """A depthwise convolution is vectorised across its groups."""
        match node:
            case Node(Conv(), [image, Node(Constant(array))]) if not tiling.runs_on_tiles(node) and len(array) > 1:
                return node.with_inputs([image, _stored_swapped(array, 0)])
        return None

    def put_depth_last(node: Node) -> Node | None:
        """A product with two or three columns takes each as a dot product."""
        match node:
            case Node(Contract() | Conv(), [left, Node(Constant(array))]) if is_thin(node):
                if 1 < array.shape[-1] < array.shape[-2]:
                    return node.with_inputs([left, _stored_swapped(array, array.ndim - 2)])
        return None

    def pad_thin_image(node: Node) -> Node | None:
        """With few channels, a window's whole row fills a vector, but only if no tap needs a bounds check."""
        match node:
            case Node(Conv(window, strides, dilations, before, after), [image, filter_]) if any(before + after):
                if dims.at_most(image.shape[-1], target.lanes(node.dtype.itemsize) - 1):
                    zero = folding.constant(np.zeros((), node.dtype))
                    padded = derive(node, Pad((0, *before, 0), (0, *after, 0)), image, zero)
                    none = (0,) * len(window)
                    return derive(node, Conv(window, strides, dilations, none, none), padded, filter_)
        return None

    rounds = allows_bfloat16 and tiling.multiplies_bfloat16(target)
    methods = [rule_out_shortcuts, integers.narrowing_rule(target), *([pack_as_bfloat16] if rounds else [])]
    return [pad_thin_image, *methods, pack_constant_matrix, put_groups_last_in_filter, put_depth_last]


def _stored_swapped(array: Array, axis: int) -> Node:
    """The same values, with that axis and the next the other way round in memory."""
    swap = Transpose((*range(axis), axis + 1, axis, *range(axis + 2, array.ndim)))
    return Node.of(swap, folding.constant(np.ascontiguousarray(swap.reference(array))))
