"""Niello: a JIT compiler and runtime for tensor graphs."""

import importlib
import typing

from niello.engine.model import Model, TensorInfo
from niello.errors import CompileError, DeviceError, FormatError, NielloError, ShapeError, UnsupportedError
from niello.loading import load
from niello.reports.traces import trace
from niello.runtime.devices import register_device

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "DeviceError",
    "FormatError",
    "Model",
    "NielloError",
    "ShapeError",
    "TensorInfo",
    "UnsupportedError",
    "load",
    "register_device",
    "trace",
]

_SUBPACKAGES = ("algorithms", "graphblas", "mlir", "onnx", "ray", "stablehlo", "torch", "tuning", "webnn")

if not typing.TYPE_CHECKING:  # A type checker would take any name for one of them.

    def __getattr__(name):
        """They are slow to import, so that waits for their first use."""
        if name in _SUBPACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
