"""Records statements. Every round of a user's loop comes this way, so it makes few calls and few objects."""

from __future__ import annotations

import math
from typing import Any

from niello.engine.lazy import Lazy, empty, has_entries, hold, record, recordings, release
from niello.errors import ArgumentError
from niello.graphblas.core import arrays, journal
from niello.graphblas.core.expressions import Deferred, Expression
from niello.graphblas.core.masks import Mask
from niello.graphblas.core.operand import KIND_NAMES, LITERALS, Operand, describe, scalar_operand
from niello.graphblas.core.recipes.base import FILL, Recipe, Style, copy
from niello.graphblas.exceptions import DimensionMismatch


class Unfinished:
    """The left side of a statement."""

    __slots__ = ()

    def __bool__(self) -> bool:
        raise ArgumentError("this waits for <<, and has no value to test or compare")

    def __eq__(self, other: object) -> bool:
        return bool(self)


class Updater(Unfinished):
    """`output(mask, accum, replace)`, which waits for `<<`, perhaps after an index."""

    __slots__ = ("_mask", "_output", "_style")
    _output: Any
    _mask: Mask | None
    _style: Style

    def __lshift__(self, source: Any) -> None:
        output, mask, style = self._output, self._mask, self._style
        shape, kind = output.shape, type(source)
        operands: tuple[Lazy, ...]
        if kind is Expression and source.shape == shape:
            recipe, given = source._recipe, source._operands
            if len(given) == 2:
                operands = (given[0]._lazy, given[1]._lazy)
            else:
                operands = (given[0]._lazy,) if len(given) == 1 else tuple([x._lazy for x in given])
        elif kind in LITERALS and -(2**63) <= source < 2**63 and len(shape) == 1:
            recipe, operands = FILL, (LITERALS[kind][0](source),)
        else:
            recipe, source = self._classify(source)
            if recipe is None:
                return
            operands = (source._lazy,)
        operation = recipe.operations.get(style) or recipe.operation(len(operands), style)
        old = output._lazy
        if style.reads_output:
            operands += (old,)
        elif recipe.takes_output:
            operands += (empty(shape, old.dtype),)
        if mask is not None:
            parent = mask.parent._lazy
            if parent.shape != shape:
                raise mask_mismatch(mask, shape)
            operands += (parent,)
        if recordings:
            journal.note_write(output)
        output._lazy = record(operation, operands, shape, old.dtype)
        if old.holders > 1:  # As `release` does, less a call.
            old.holders -= 1
        else:
            release(old)

    update = __lshift__

    def _classify(self, source: Any) -> tuple[Recipe | None, Any]:
        """The recipe and the operand for any other source, or no recipe if the statement is done with."""
        output, mask = self._output, self._mask
        if isinstance(source, Operand) and source.shape == output.shape:
            if isinstance(source, Deferred):
                self << source._expression()
            elif mask is None and not self._style.accum and source.dtype is output.dtype and not source._is_transposed:
                output._become(hold(source._lazy))
            else:
                return copy(source._is_transposed), source
            return None, None
        if isinstance(source, Operand) and source.shape:
            error = DimensionMismatch if source.ndim == output.ndim else ArgumentError
            raise error(f"{describe(source)} cannot be written to {describe(output)}")
        scalar = scalar_operand(source, "what is written", may_be_empty=True)
        if output.ndim == 2 and (mask is None or mask.complement) and has_entries(scalar._lazy):
            arrays.require_room(math.prod(output.shape))
        return FILL, scalar

    def __getitem__(self, keys: Any) -> Any:
        if not self._output.shape:
            raise ArgumentError("a Scalar has no indices")
        return self._output[keys]._through(self, masks_part=False)

    def __setitem__(self, keys: Any, source: Any) -> None:
        self[keys] << source

    def __delitem__(self, keys: Any) -> None:
        self[keys] << Operand.kinds[0](self._output.dtype)

    __iter__ = None  # Python would otherwise iterate by indexing.


class InputMaskedUpdater(Updater):
    """Its mask has the shape of what is extracted from, and not of the output."""

    __slots__ = ()

    def __lshift__(self, source: Any) -> None:
        if not hasattr(type(source), "_mask_of_part"):
            raise ArgumentError("`input_mask` goes only with extracting")
        self._output._update(source, source._mask_of_part(self._mask), self._style.accum, self._style.replace)

    update = __lshift__

    def __getitem__(self, keys: Any) -> Any:
        raise ArgumentError("`input_mask` goes only with extracting")


def mask_mismatch(mask: Mask, shape: tuple[int, ...]) -> Exception:
    if not shape:
        return ArgumentError("a Scalar takes no mask")
    if len(shape) != mask.parent.ndim:
        return ArgumentError(f"the mask is {describe(mask.parent)}, but must be a {KIND_NAMES[len(shape)]}")
    return DimensionMismatch(f"the mask has shape {mask.parent.shape}, but what it masks has shape {shape}")
