"""Where ONNX Runtime defines its classes, and so where some programs name them."""

from niello.onnx.session import InferenceSession
from niello.onnx.values import IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
