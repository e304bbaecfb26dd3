"""The ONNX front end. `import niello.onnx as onnxruntime` serves a program that runs models."""

from niello.onnx import capi
from niello.onnx.header import ModelMetadata, NodeArg
from niello.onnx.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from niello.onnx.session import PROVIDER, InferenceSession
from niello.onnx.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
]

__version__ = "1.32.0"  # Of the ONNX Runtime whose interface this follows, which is what libraries ask it for.


def get_available_providers() -> list[str]:
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def _nothing_to_set(*arguments: object, **options: object) -> None:
    """Niello sends no telemetry, keeps no log, and loads no vendor's libraries."""


disable_telemetry_events = enable_telemetry_events = _nothing_to_set
set_default_logger_severity = set_default_logger_verbosity = preload_dlls = _nothing_to_set
