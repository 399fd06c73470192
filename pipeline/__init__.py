"""An asyncio dataflow inference engine for TFLite and ONNX models."""

import importlib
from types import ModuleType

from memory import InvalidArgumentError, PipelineError, Quantization, TensorInfo
from pipeline.errors import ModelError
from pipeline.graph import ops
from pipeline.graph.builder import Graph
from pipeline.runtime.debugging import DebugEvent
from pipeline.runtime.loading import load, load_async
from pipeline.runtime.model import Model
from pipeline.runtime.state import State
from workloads.errors import CompileError, ExecutionError, UnsupportedError
from workloads.nodes import Tensor

__all__ = [
    "CompileError",
    "DebugEvent",
    "ExecutionError",
    "Graph",
    "InvalidArgumentError",
    "Model",
    "ModelError",
    "PipelineError",
    "Quantization",
    "State",
    "Tensor",
    "TensorInfo",
    "UnsupportedError",
    "load",
    "load_async",
    "ops",
]


def __getattr__(name: str) -> ModuleType:
    if name != "onnx_backend":  # it imports `onnx`, which is slow
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return importlib.import_module("pipeline.onnx_backend")
