"""Winograd's minimal filtering, which gives 2 x 2 outputs of a 3 x 3 filter from 16 products in place of 36.

With patches this small, an output is computed from the pixels of its own window alone, and whole numbers stay exact.
Larger ones save more, but mix in pixels from beyond the window, which then cancel only up to rounding.
"""

from __future__ import annotations

import math

from niello.ir import dims
from niello.ir.dtypes import FLOAT32, Array
from niello.ir.node import Node
from niello.ir.primitives import Conv, DirectConv
from niello.runtime.devices.cpu.target import CpuTarget

TAPS = 3
PATCH = 2  # The side of the squares that the output is computed in.
SIDE = PATCH + TAPS - 1  # Of the pixels that a patch reads, and of its products.
TILE_VECTORS = 2  # Wider tiles would push the transformed filter out of the cache.

# Stands in for a free height or width.
_USUAL_SIDE = 28
_SLOWEST_WORTHWHILE = 0.85


def pays(node: Node, target: CpuTarget) -> bool:
    """Whether it is a convolution that this method can run, and is likely to run faster."""
    match node:
        case Node(DirectConv()):
            return False
        case Node(Conv((3, 3), (1, 1), (1, 1)), [image, filter_]) if node.dtype == FLOAT32 and filter_.shape[0] == 1:
            if all(isinstance(n, int) and n and n % target.lanes(4) == 0 for n in (image.shape[-1], node.shape[-1])):
                return _relative_time(node) < _SLOWEST_WORTHWHILE
    return False


def has_blind_taps(filter_: Array) -> bool:
    """Whether a zero leaves out a pixel of a window that is otherwise read. This method would not quite ignore it."""
    is_zero = filter_.reshape(TAPS**2, -1) == 0
    return bool((is_zero.any(0) & ~is_zero.all(0)).any())


def _relative_time(conv: Node) -> float:
    """Roughly, against a direct convolution, for one image."""
    height, width = (side if isinstance(side, int) else _USUAL_SIDE for side in conv.shape[1:3])
    channels, outputs = dims.concrete((conv.inputs[0].shape[-1], conv.shape[-1]))
    patches = max(math.ceil(height / PATCH) * math.ceil(width / PATCH), 1)
    # Transforming one vector takes about as long as this many FMAs (measured on Zen 2).
    filter_cost, input_cost, output_cost = 5, 10, 10
    per_product = 1 + filter_cost / min(patches, 48) + input_cost / outputs + output_cost / channels
    return SIDE**2 * patches * per_product / max(TAPS**2 * height * width, 1)
