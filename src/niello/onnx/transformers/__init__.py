"""The one helper of ONNX Runtime's tools that libraries need in order to run a model."""
