"""Niello: a JIT compiler and runtime for tensor graphs."""

import importlib
import typing

from niello.errors import (
    CompileError,
    ConvergenceError,
    DeviceError,
    FormatError,
    NielloError,
    ShapeError,
    UnsupportedError,
)

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "ConvergenceError",
    "DeviceError",
    "FormatError",
    "Model",
    "NielloError",
    "ShapeError",
    "Tensor",
    "TensorInfo",
    "UnsupportedError",
    "load",
    "register_device",
    "trace",
]

_SUBPACKAGES = ("algorithms", "graphblas", "llm", "mlir", "onnx", "ray", "stablehlo", "torch", "tuning", "webnn")

_HOMES = {
    "Model": "engine.model",
    "Tensor": "runtime.tensor",
    "TensorInfo": "engine.model",
    "load": "loading",
    "register_device": "runtime.devices",
    "trace": "reports.traces",
}

if typing.TYPE_CHECKING:
    from niello.engine.model import Model, TensorInfo
    from niello.loading import load
    from niello.reports.traces import trace
    from niello.runtime.devices import register_device
    from niello.runtime.tensor import Tensor
else:  # A type checker would take any name for one of them.

    def __getattr__(name):
        """These are slow to import, so that waits for their first use."""
        if name in _SUBPACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name in _HOMES:
            return globals().setdefault(name, getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *_HOMES})
