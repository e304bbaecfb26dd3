"""Winograd's minimal filtering, which gives two outputs of three taps from four products, along one axis or two.

With patches this small, an output is computed from the pixels of its own window alone, and whole numbers stay exact.
Larger ones save more, but mix in pixels from beyond the window, which then cancel only up to rounding.
"""

from __future__ import annotations

import math

from niello.compiler.backends.cpu import tiling
from niello.ir import dims
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import FLOAT32, Array
from niello.ir.node import Node
from niello.ir.primitives import Conv, DirectConv
from niello.runtime.devices.cpu.target import CpuTarget

TAPS = 3
PATCH = 2  # A patch has so many outputs along an axis, as far apart as the taps are.
SIDE = PATCH + TAPS - 1  # And so many pixels and products.

_USUAL_PIXELS = 784  # Stands in for an image of free sizes.
_SLOWEST_WORTHWHILE = 0.85


def axes(conv: Conv) -> list[int]:
    """The spatial axes that are transformed. The taps of the others count as further channels."""
    return [axis for axis, steps in enumerate(zip(conv.window, conv.strides)) if steps == (TAPS, 1)][-2:]


def grid(conv: Conv, positions: Shape) -> list[Dim]:
    """How many patches lie along each axis."""
    counts = list(positions)
    for axis in axes(conv):
        extent, gap = positions[axis], conv.dilations[axis]
        rest = dims.minimum(extent % (PATCH * gap), gap)
        counts[axis] = extent // (PATCH * gap) * gap + rest if gap > 1 else dims.ceil_div(extent, PATCH)
    return counts


def tile_vectors(node: Node, target: CpuTarget) -> int:
    """Wider tiles would push the transformed filter out of the cache."""
    vectors = tiling.panel_width(target, node.dtype, node.shape[-1]) // target.lanes(4)
    return 2 if vectors == 4 else vectors


def pays(node: Node, target: CpuTarget) -> bool:
    """Whether it is a convolution that this method can run, and is likely to run faster."""
    match node:
        case Node(DirectConv()):
            return False
        case Node(Conv() as conv, [image, filter_]) if node.dtype == FLOAT32 and filter_.shape[0] == 1 and axes(conv):
            if all(isinstance(n, int) and n >= target.lanes(4) for n in (image.shape[-1], node.shape[-1])):
                # The channels of several taps must not share a vector.
                is_aligned = image.shape[-1] % target.lanes(4) == 0 or math.prod(conv.window) == TAPS ** len(axes(conv))
                return is_aligned and _relative_time(node, conv, target) < _SLOWEST_WORTHWHILE
    return False


def has_blind_taps(conv: Conv, filter_: Array) -> bool:
    """Whether a zero leaves out a pixel of a window that is otherwise read. This method would not quite ignore it."""
    is_zero, along = filter_.reshape(*conv.window, -1) == 0, tuple(axes(conv))
    return bool((is_zero.any(along) & ~is_zero.all(along)).any())


def _relative_time(node: Node, conv: Conv, target: CpuTarget) -> float:
    """Roughly, against a direct convolution, for one image."""
    usual = round(_USUAL_PIXELS ** (1 / len(conv.window)))
    sides = [side if isinstance(side, int) else usual for side in node.shape[1:-2]]
    rank, (depth, outputs) = len(axes(conv)), dims.concrete(node.inputs[1].shape[1:])
    patches = max(math.prod(dims.concrete(grid(conv, tuple(sides)))), 1)
    width = tile_vectors(node, target) * (lanes := target.lanes(4))
    # Transforming one vector takes about as long as this many FMAs.
    filter_cost, input_cost, output_cost = 5, 5, 6
    per_product = (1 + filter_cost / min(patches, 48)) * _waste(outputs, width)
    channels = depth // TAPS**rank
    per_product += input_cost * _waste(channels, lanes) / outputs + output_cost * _waste(outputs, lanes) / channels
    # A direct convolution skips most of the taps that lie in the padding.
    taps = math.prod(max(TAPS - _padding(conv, axis) / max(sides[axis], 1), 1) for axis in axes(conv))
    taps *= _waste(outputs, tiling.panel_width(target, FLOAT32, outputs))
    return float(SIDE**rank * patches * per_product / max(taps * math.prod(sides), 1))


def _waste(outputs: int, width: int) -> float:
    return math.ceil(outputs / width) * width / outputs


def _padding(conv: Conv, axis: int) -> int:
    """Less what shares a tile with the image's pixels, which is most along the last axis."""
    total = conv.before[axis] + conv.after[axis]
    return max(total - (8 if axis == len(conv.window) - 1 else 2), 0) if isinstance(total, int) else 0
