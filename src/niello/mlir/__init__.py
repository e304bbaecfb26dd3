"""A user's own MLIR, with the user's own transform schedule, as a function of NumPy arrays."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from niello.compiler.mlir_modules import compiling
from niello.errors import ArgumentError
from niello.mlir import schedules
from niello.mlir.arguments import memref_array, memref_descriptor, packed_arguments
from niello.mlir.function import Function
from niello.mlir.model import read_text
from niello.runtime.devices.cpu import target

__all__ = ["jit", "memref_array", "memref_descriptor", "packed_arguments", "schedules"]

Text = str | os.PathLike[str] | Callable[..., Any]


def jit(
    source: Text, schedule: Text | None = None, *, pipeline: str | None = None, entry: str | None = None
) -> Function:
    """Compile one function of a `linalg` or `tosa` module.

    `source` and `schedule` are each text, a path, or a Python function that builds it in the compiler's process. The
    default schedule tiles, fuses and vectorises, and "" leaves plain loops. `pipeline` replaces the passes that lead
    from the scheduled module to the LLVM dialect. `entry` names the function, if there is a choice.
    """
    for name, option in (("pipeline", pipeline), ("entry", entry)):
        if not isinstance(option, str | None):
            raise ArgumentError(f"{name} must be a string, not a {type(option).__name__}")
    filename = os.fspath(source) if isinstance(source, os.PathLike) else "<module>"
    texts = _text(source, "payload"), None if schedule is None else _text(schedule, "schedule")
    return Function(compiling.Request(texts[0], filename, entry, texts[1], pipeline, target.current()))


def _text(given: Any, what: Any) -> str:
    if isinstance(given, str):
        return given
    if isinstance(given, os.PathLike):
        return read_text(Path(given))
    if callable(given):
        return compiling.built_by(given, what)
    if hasattr(given, "operation"):  # A module that the caller built with MLIR's bindings.
        return str(given.operation.get_asm(enable_debug_info=True))
    raise ArgumentError(f"a {what} is text, a path or a function that builds it, not a {type(given).__name__}")
