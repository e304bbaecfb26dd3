"""StableHLO, and JAX functions by way of it. Needs the `jax` extra, which is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from niello.engine.model import Model, compile_model
from niello.errors import ArgumentError
from niello.runtime import devices
from niello.stablehlo.jitted import Jitted
from niello.stablehlo.source import InText

__all__ = ["jit", "load"]


def load(text: str | bytes, *, device: str = "cpu", threads: int | None = None) -> Model:
    """Compile the function `main` of a module, given as text, bytecode or a portable artifact.

    The model's inputs are named `arg0`, `arg1` and so on, and its outputs `result0`, `result1` and so on.
    """
    if not isinstance(text, str | bytes):
        raise ArgumentError(f"a StableHLO module is text or bytes, not a {type(text).__name__}")
    return compile_model(lambda: InText(text), device, threads)


def jit(
    function: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    device: str = "cpu",
    threads: int | None = None,
) -> Jitted:
    """Like `jax.jit`, but Niello runs the function. Pytrees go in, and pytrees of NumPy arrays come out."""
    if not callable(function):
        raise ArgumentError(f"jit takes a function, not a {type(function).__name__}")
    numbers = [static_argnums] if isinstance(static_argnums, int) else static_argnums
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames
    return Jitted(function, {*numbers, *names}, devices.create(device, threads))
