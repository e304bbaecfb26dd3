"""Records statements. This is the path that every round of a user's loop takes, so it makes few calls."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from niello.engine import lazy
from niello.errors import ArgumentError
from niello.graphblas.core import arrays
from niello.graphblas.core.operand import KIND_NAMES, describe
from niello.graphblas.core.recipes.base import FILL, Recipe
from niello.graphblas.dtypes import DataType
from niello.graphblas.exceptions import DimensionMismatch

if TYPE_CHECKING:
    from niello.graphblas.core.masks import Mask


def record(
    recipe: Recipe,
    operands: tuple[lazy.Lazy, ...],
    old: lazy.Lazy,
    dtype: DataType,
    mask: Mask | None = None,
    accum: Any = None,
    replace: bool = False,
) -> lazy.Lazy:
    """The value of an output after one statement. The caller's hold on `old` is given up."""
    key = (dtype, type(mask), accum, replace)
    operation = recipe.operations.get(key)
    if operation is None:
        operation = recipe.operations[key] = recipe.operation(len(operands), dtype, mask, accum, replace)
    shape = old.shape
    if accum is not None or (mask is not None and not replace):
        operands += (old,)
    elif recipe.takes_output:
        operands += (lazy.empty(shape, old.dtype),)
    if mask is not None:
        parent = mask.parent._lazy
        if parent.shape != shape:
            raise mask_mismatch(mask, shape)
        operands += (parent,)
    if recipe is FILL and len(shape) == 2 and (mask is None or mask.complement):
        arrays.require_room(math.prod(shape))
    result = lazy.record(operation, operands, shape, old.dtype)
    lazy.release(old)
    return result


def mask_mismatch(mask: Mask, shape: tuple[int, ...]) -> Exception:
    if len(shape) != mask.parent.ndim:
        wanted = f"a {KIND_NAMES[len(shape)]}" if shape else "left out, as the output is a Scalar"
        return ArgumentError(f"the mask is {describe(mask.parent)}, but must be {wanted}")
    return DimensionMismatch(f"the mask has shape {mask.parent.shape}, but what it masks has shape {shape}")
