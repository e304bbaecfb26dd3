"""Niello: a JIT compiler and runtime for tensor graphs."""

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
