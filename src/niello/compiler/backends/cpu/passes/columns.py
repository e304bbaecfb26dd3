"""Shares a sum over many rows among threads, as for a bias's gradient or the statistics of a batch."""

from __future__ import annotations

import numpy as np

from niello.compiler.passes.rewrite import derive
from niello.ir import dims, dtypes, folding, scalar
from niello.ir.node import Node
from niello.ir.primitives import Copy, OuterSums, Pad, Reduce, Reshape

_LARGEST_WHOLE = 1 << 15
_RUN = 128  # Rows.
_ENOUGH_PARTS = 16


def sum_columns_in_parts(node: Node) -> Node | None:
    """The parts follow from the shape alone, so the rounding does not depend on the number of threads."""
    if not isinstance(node.op, Reduce) or node.op.function is not scalar.ADD or not dtypes.is_float(node.dtype):
        return None
    (x,), axes = node.inputs, node.op.axes
    leading = [axis for axis, extent in enumerate(x.shape) if extent != 1]
    is_summed = isinstance(x.op, OuterSums) or (isinstance(x.op, Copy) and isinstance(x.inputs[0].op, Reduce))
    if len(leading) < 2 or axes[0] != leading[0] or dims.at_most(x.size, _LARGEST_WHOLE) or is_summed:
        return None
    if len(axes) > 1:
        kept = 1
        while axes[kept + 1 :] and dims.at_most(dims.product(x.shape[axis] for axis in axes[:kept]), _ENOUGH_PARTS - 1):
            kept += 1
        parts = derive(node, Reduce(scalar.ADD, axes[kept:]), x)
        return derive(node, Reduce(scalar.ADD, axes[:kept]), derive(node, Copy(), parts))
    (axis,) = axes
    if dims.at_most(rows := x.shape[axis], 2 * _RUN):
        return None
    if (spare := dims.round_up(rows, _RUN) - rows) != 0:
        after = tuple(spare if other == axis else 0 for other in range(x.rank))
        x = derive(node, Pad((0,) * x.rank, after), x, folding.constant(np.zeros((), x.dtype)))
    runs = derive(node, Reshape((dims.ceil_div(rows, _RUN), _RUN, *x.shape[axis + 1 :])), x)
    parts = derive(node, Copy(), derive(node, Reduce(scalar.ADD, (1,)), runs))
    return derive(node, Reshape(node.shape), derive(node, Reduce(scalar.ADD, (0,)), parts))
