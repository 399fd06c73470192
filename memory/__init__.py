"""Tensors' descriptions and the memory behind them. Knows nothing of operators or graphs."""

from memory.dtypes import Array, data_type, is_float
from memory.errors import InvalidArgumentError, PipelineError
from memory.handles import Address, TensorHandle, WorkingMemory
from memory.tensor_info import Quantization, Shape, TensorInfo

__all__ = [
    "Address",
    "Array",
    "InvalidArgumentError",
    "PipelineError",
    "Quantization",
    "Shape",
    "TensorHandle",
    "TensorInfo",
    "WorkingMemory",
    "data_type",
    "is_float",
]
