"""Where libraries look for ONNX Runtime's errors and classes."""

from niello.onnx.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
