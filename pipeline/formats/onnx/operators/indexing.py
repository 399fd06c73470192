"""Operators that pick or place elements by index."""

from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from workloads.nodes import Tensor


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take(x, indices, axis)
