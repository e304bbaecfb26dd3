"""What the host and the shaders agree on.

A tensor has the same bytes as on the host. Its buffer is padded to a multiple of 256 bytes, which shaders may use.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from niello.ir.dims import Dim

ENTRY_POINT = "main"
PADDING = 256

# A binding's source is an operand's number or one of these.
WORDS = -1
FAULTS = -2
SCRATCH = -3
LOOP_FAULTS = -4  # The fault record, for a shader whose only fault can be the driver's limit on loops.

LOOP_LIMIT = -1  # In place of a check's number: the driver cut a loop short.


@dataclass(frozen=True)
class Dispatch:
    """One run of one of a kernel's shaders. The Dims are in the signature's sizes."""

    shader: int
    groups: Dim
    words: tuple[Dim, ...]
    bindings: tuple[tuple[int, bool], ...]  # Each one's source, and whether the shader may write to it.
    work: Dim  # An estimate, in multiply-adds.
    # What it needs of the adapter.
    threads: int
    shared_bytes: int
    features: tuple[str, ...] = ()


class Word(IntEnum):
    """The int32 numbers that the host gives a dispatch."""

    ZERO = 0
    STEP = 1  # Names the step in a fault.
    FIRST_GROUP = 2  # A long dispatch runs in pieces.
    END_GROUP = 3  # The grid may have a few more.
    OTHERS = 4


class Fault(IntEnum):
    """The int32 words in which the first thread to meet a fault describes it."""

    IS_SET = 0
    STEP = 1
    CHECK = 2
    EXTENT = 3
    INDEX = 4  # Two words.
    END = 6
