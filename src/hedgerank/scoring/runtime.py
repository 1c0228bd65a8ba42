"""The one place that loads ONNX Runtime, which sends telemetry unless told otherwise first."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def open_session(graph: bytes | str | Path, threads: int = 1) -> onnxruntime.InferenceSession:
    """A CPU session for a graph in memory or on disk. Many threads may run it at once."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
