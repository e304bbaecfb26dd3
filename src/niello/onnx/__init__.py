"""The ONNX front end: reads a model and spells its operators with the shared composites."""

from niello.onnx.session import InferenceSession

__all__ = ["InferenceSession"]
