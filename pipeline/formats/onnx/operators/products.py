"""Matrix products."""

from memory import is_float
from memory.dtypes import FLOAT64
from pipeline.formats.onnx.operators.common import in_float32, plus, times
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from workloads.layers.base import require
from workloads.layers.numerical import Determinant
from workloads.nodes import Tensor, apply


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
    require(a.ndim and b.ndim == 2, f"expected rows and a matrix, got {a.shape} and {b.shape}")
    x = ops.moveaxis(a, -1, -2) if transA and a.ndim > 1 else a
    weights = b if transB else ops.transpose(b)
    c = c if beta else None
    if not is_float(x.dtype) and (alpha % 1 or beta % 1):
        product = ops.linear(x, weights).astype(FLOAT64)
        return plus(product * alpha, c and c.astype(FLOAT64) * beta).astype(x.dtype)
    if c and c.is_constant and alpha == 1 and c.shape == (1,) * (c.ndim - 1) + weights.shape[:1]:
        return ops.linear(x, weights, ops.reshape(times(c, beta), [-1]))
    return plus(times(ops.linear(x, weights), alpha), c and times(c, beta))


@operator("Det", 11)
def determinant(x: Tensor) -> Tensor:
    return apply(Determinant(), x)
