"""Rows in, signal columns out, through ONNX Runtime."""
