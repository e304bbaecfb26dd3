"""The functions that Niello's own schedules are built with, for use in a schedule function.

That function runs in the compiler's process. Each name here finds its namesake in `compiler.emit.schedules` when
it is called, so that importing this module does not load MLIR into the caller's.
"""

import importlib
from collections.abc import Callable
from typing import Any

__all__ = [
    "canonicalize",
    "fuse",
    "fuse_into",
    "fuse_siblings",
    "keep_in_registers",
    "match",
    "pack",
    "patterns",
    "peel",
    "split",
    "tile",
    "unroll",
    "vectorize",
]


def _deferred(name: str) -> Callable[..., Any]:
    def builder(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module("niello.compiler.emit.schedules"), name)(*args, **kwargs)

    builder.__name__ = builder.__qualname__ = name
    return builder


canonicalize = _deferred("canonicalize")
fuse = _deferred("fuse")
fuse_into = _deferred("fuse_into")
fuse_siblings = _deferred("fuse_siblings")
keep_in_registers = _deferred("keep_in_registers")
match = _deferred("match")
pack = _deferred("pack")
patterns = _deferred("patterns")
peel = _deferred("peel")
split = _deferred("split")
tile = _deferred("tile")
unroll = _deferred("unroll")
vectorize = _deferred("vectorize")
