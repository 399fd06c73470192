"""Matrix products."""

from memory import is_float
from memory.dtypes import FLOAT64
from pipeline.formats.onnx.operators.common import in_float32, plus, times
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from workloads.layers.base import require
from workloads.nodes import Tensor


@operator("MatMul")
@in_float32
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return ops.matmul(a, b)


@operator("Gemm", 7)
@in_float32
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    require(a.ndim == b.ndim == 2, f"expected two matrices, got {a.shape} and {b.shape}")
    x = ops.transpose(a) if transA else a
    weights = b if transB else ops.transpose(b)
    c = c if beta else None
    if not is_float(x.dtype) and (alpha % 1 or beta % 1):
        product = ops.linear(x, weights).astype(FLOAT64)
        return plus(product * alpha, c and c.astype(FLOAT64) * beta).astype(x.dtype)
    if c and alpha == 1 and c.shape in (weights.shape[:1], (1, weights.shape[0])):
        return ops.linear(x, weights, ops.reshape(times(c, beta), [-1]))
    return plus(times(ops.linear(x, weights), alpha), c and times(c, beta))
