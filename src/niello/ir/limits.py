"""How large and how deep a model may be. docs/limits.md states these."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from niello.errors import ShapeError, UnsupportedError

MOST_AXES = 32
MOST_ELEMENTS = 2**59  # So that no count of bytes overflows.
MOST_OPERATIONS = 1_000_000
DEEPEST = 48

Body = TypeVar("Body")


def check_inlining(root: Body, contents: Callable[[Body], tuple[int, Iterable[Body]]]) -> None:
    """Refuse a program that would be too large or too deep with its functions inlined, without inlining them.

    `contents` gives a body's number of operations, and each body that they call or hold. Cycles are left to the caller.
    """
    measured: dict[int, tuple[int, int]] = {}

    def measure(body: Body, depth: int) -> tuple[int, int]:
        """Its operations, and the levels below it."""
        if id(body) not in measured and depth <= DEEPEST:
            measured[id(body)] = 0, 0
            own, callees = contents(body)
            inner = [measure(callee, depth + 1) for callee in callees]
            measured[id(body)] = own + sum(count for count, _ in inner), max((1 + k for _, k in inner), default=0)
        count, levels = measured.get(id(body), (0, 0))
        if depth + levels > DEEPEST:
            raise UnsupportedError(f"functions, branches and loops nest past the limit of {DEEPEST} levels")
        check_operations(count)
        return count, levels

    measure(root, 0)


def check_operations(count: int) -> None:
    if count > MOST_OPERATIONS:
        raise UnsupportedError(f"inlined and unrolled, the model is past the limit of {MOST_OPERATIONS} operations")


def check_shape(shape: Sequence[object]) -> None:
    """Sizes that are not known yet count as 1, and so does 0, since strides must fit too."""
    if len(shape) > MOST_AXES:
        raise UnsupportedError(f"a tensor of {len(shape)} axes is past the limit of {MOST_AXES}")
    if math.prod(extent for extent in shape if isinstance(extent, int) and extent) > MOST_ELEMENTS:
        raise ShapeError(f"a tensor of shape {list(shape)} is over the limit of 2^59 elements")
