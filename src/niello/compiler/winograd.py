"""Winograd's minimal filtering, which gives m outputs of a three-tap filter from m + 2 products.

It multiplies the filter and the inputs as polynomials at m + 2 points. In two dimensions, a patch of 4 x 4 outputs
then takes 36 products in place of 144, and one of 2 x 2 takes 16 in place of 36.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from niello.ir import dims
from niello.ir.dtypes import FLOAT32, Array
from niello.ir.node import Node
from niello.ir.primitives import Conv
from niello.runtime.target import Target

TAPS = 3

# Infinity is the last point of each. These are exact in binary, and round less than the usual 1 and 2 do.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}

# Stands in for a free height or width.
_USUAL_SIDE = 28
_SLOWEST_WORTHWHILE = 0.85


class Transforms(NamedTuple):
    """outputs = `of_products` @ ((`of_filter` @ taps) * (`of_inputs` @ inputs))"""

    of_inputs: Array
    of_filter: Array
    of_products: Array


def transforms(patch: int) -> Transforms:
    points = POINTS[patch]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    others = [[x for x in points if x != point] for point in points]
    polynomials = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    # Lagrange's divisors go with the outputs, which are transformed least often.
    divisors = [math.prod(point - x for x in roots) for point, roots in zip(points, others)] + [1]
    return Transforms(np.array(polynomials), powers(TAPS), powers(patch).T / divisors)


def pays(node: Node, target: Target) -> bool:
    """Whether it is a convolution that this method can run, and is likely to run faster."""
    match node:
        case Node(Conv((3, 3), (1, 1), (1, 1)), [image, filter_]) if node.dtype == FLOAT32 and filter_.shape[0] == 1:
            if all(isinstance(n, int) and n and n % target.lanes(4) == 0 for n in (image.shape[-1], node.shape[-1])):
                return min(relative_time(node, patch) for patch in POINTS) < _SLOWEST_WORTHWHILE
    return False


def relative_time(conv: Node, patch: int) -> float:
    """Roughly, against a direct convolution, for one image."""
    height, width = (side if isinstance(side, int) else _USUAL_SIDE for side in conv.shape[1:3])
    channels, outputs = dims.concrete((conv.inputs[0].shape[-1], conv.shape[-1]))
    patches = math.ceil(height / patch) * math.ceil(width / patch)
    # Transforming one vector takes about as long as this many FMAs (measured on Zen 2).
    filter_cost, input_cost, output_cost = 5, 10, 10
    per_product = 1 + filter_cost / min(patches, 48) + input_cost / outputs + output_cost / channels
    return (patch + 2) ** 2 * patches * per_product / max(TAPS**2 * height * width, 1)
