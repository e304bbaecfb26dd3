"""What the host and the shaders agree on."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from niello.ir.dims import Dim
from niello.ir.dtypes import DType, kind

ENTRY_POINT = "main"

# A binding's source is an operand's number or one of these.
WORDS = -1
FAULTS = -2
SCRATCH = -3

LOOP_LIMIT = -1  # In place of a check's number: the driver cut a loop short.


@dataclass(frozen=True)
class Dispatch:
    """One run of one of a kernel's shaders. The Dims are in the signature's sizes."""

    shader: int
    groups: Dim
    words: tuple[Dim, ...]
    bindings: tuple[tuple[int, bool], ...]  # Each one's source, and whether the shader may write to it.


class Word(IntEnum):
    """The int32 numbers that the host gives a dispatch."""

    ZERO = 0
    STEP = 1  # Names the step in a fault.
    GROUPS = 2  # The grid may have a few more.
    OTHERS = 3


class Fault(IntEnum):
    """The int32 words in which the first thread to meet a fault describes it."""

    IS_SET = 0
    STEP = 1
    CHECK = 2
    EXTENT = 3
    INDEX = 4  # Two words.
    END = 6


def stored(dtype: DType) -> DType:
    """WebGPU addresses nothing narrower than 32 bits, so narrow types are widened on their way to the device."""
    return dtype if dtype.itemsize >= 4 else np.dtype({"f": "f4", "i": "i4"}.get(kind(dtype), "u4"))
