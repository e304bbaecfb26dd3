"""Where libraries look for ONNX Runtime's errors."""
