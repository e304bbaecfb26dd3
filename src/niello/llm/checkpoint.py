"""What a reader gives: a decoder's architecture, and its tensors under GGUF's names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from niello.ir.dtypes import Array
from niello.llm.architecture import Architecture

if TYPE_CHECKING:
    from niello.llm.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class StoredTensor:
    """`kind` is GGUF's name for its type. `read` gives the bytes of some rows, as [rows, bytes]; a vector has one."""

    label: str  # Its name in the file.
    shape: tuple[int, ...]
    kind: str
    read: Callable[[int, int], Array]


class Checkpoint(Protocol):
    """Queries and keys are in the order that pairs the two halves of a head."""

    @property
    def files(self) -> Sequence[Path]:
        """The one with the architecture comes first."""

    @property
    def architecture(self) -> Architecture: ...

    @property
    def tensors(self) -> Mapping[str, StoredTensor]: ...

    def tokenizer(self) -> Tokenizer:
        """It is read now, so a checkpoint whose tokenizer is absent or unknown still takes tokens."""
