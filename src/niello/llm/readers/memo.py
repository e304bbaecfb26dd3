"""Keeps in the disk cache what a reader takes long to work out."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from niello.runtime.storage import cache

T = TypeVar("T")


def remembered(file: Path, parts: Sequence[bytes], make: Callable[[], T]) -> T:
    """What `make` returns, which must depend only on these `parts` of the `file`."""
    key = cache.key(cache.source_digest("llm"), *(hashlib.sha256(part).digest() for part in parts))
    value: T | None = cache.load("plans", key)
    if value is None:
        value = make()
        with cache.deriving_from([file]):
            cache.store("plans", key, value)
    return value
