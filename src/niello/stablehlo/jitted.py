"""A JAX function that Niello runs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from niello.engine.model import Model
from niello.errors import ArgumentError
from niello.runtime.devices import Device
from niello.stablehlo import reader
from niello.stablehlo.source import InMemory

_NAMED_KINDS = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD


class _Compiled(NamedTuple):
    model: Model
    inputs: list[tuple[str, np.dtype[Any]]]
    result_tree: Any


class Jitted:
    """It is traced and compiled once for each structure, shapes and types of its arguments."""

    def __init__(self, function: Callable[..., Any], static: set[int | str], device: Device) -> None:
        functools.update_wrapper(self, function, updated=())
        self._jax = reader.require_jax()
        self._function, self._device = function, device
        self._static = _by_position_and_name(function, static) if static else static
        self._compiled: dict[object, _Compiled] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        (model, inputs, result_tree), leaves = self._find(args, kwargs)
        feeds = {name: self._to_array(leaf, dtype) for (name, dtype), leaf in zip(inputs, leaves)}
        return result_tree.unflatten(model.run(feeds).values())

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def model(self, *args: Any, **kwargs: Any) -> Model:
        """The model for such arguments. Its inputs are their leaves, in order."""
        return self._find(args, kwargs)[0].model

    def _find(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[_Compiled, list[Any]]:
        fixed: dict[int | str, Any] = {}
        if self._static:
            fixed = {key: x for key, x in (*enumerate(args), *kwargs.items()) if key in self._static}
            args = [None if k in fixed else x for k, x in enumerate(args)]
            kwargs = {name: x for name, x in kwargs.items() if name not in fixed}
        leaves, tree = self._jax.tree_util.tree_flatten((args, kwargs))
        key = tree, self._jax.config.x64_enabled, *map(_kind, leaves), *((k, type(x), x) for k, x in fixed.items())
        try:
            compiled = self._compiled.get(key)
        except TypeError as error:
            raise ArgumentError(f"a static argument must be hashable: {error}") from None
        if compiled is None:
            compiled = self._compiled[key] = self._compile(args, kwargs, fixed)
        return compiled, leaves

    def _compile(self, args: Sequence[Any], kwargs: dict[str, Any], fixed: dict[int | str, Any]) -> _Compiled:
        def traced(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            named = {name: x for name, x in fixed.items() if isinstance(name, str)}
            return self._function(*(fixed.get(k, x) for k, x in enumerate(args)), **kwargs, **named)

        lowered = self._jax.jit(traced, keep_unused=True).trace(args, kwargs).lower(lowering_platforms=("cpu",))
        model = Model(InMemory(reader.read(lowered.compiler_ir("stablehlo"))), self._device)
        return _Compiled(model, [(info.name, info.dtype) for info in model.inputs], lowered.out_tree)

    def _to_array(self, leaf: Any, dtype: np.dtype[Any]) -> Any:
        """JAX narrows 64-bit arguments unless it is told otherwise, so `dtype` may not be the leaf's."""
        if type(leaf) is not np.ndarray and not isinstance(getattr(leaf, "dtype", dtype), np.dtype):
            leaf = self._jax.random.key_data(leaf)
        return np.asarray(leaf, dtype)


def _kind(leaf: Any) -> object:
    """All that tracing sees of an argument."""
    if hasattr(leaf, "dtype"):
        return leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)
    return type(leaf)


def _by_position_and_name(function: Callable[..., Any], static: set[int | str]) -> set[int | str]:
    """An argument is static however it is passed."""
    if any(isinstance(key, int) and key < 0 for key in static):
        raise ArgumentError("static_argnums may not be negative")
    names = [name for name, x in inspect.signature(function).parameters.items() if x.kind in _NAMED_KINDS]
    pairs: list[set[int | str]] = [{position, name} for position, name in enumerate(names)]
    return static.union(*(pair for pair in pairs if pair & static))
