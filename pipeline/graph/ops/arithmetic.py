"""Elementwise arithmetic and activations."""

import math

from workloads.layers import Where
from workloads.nodes import Operand, Tensor, alike, apply, as_tensor, elementwise


def maximum(a: Operand, b: Operand) -> Tensor:
    return elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise("minimum", a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    return elementwise("equal", a, b)


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    return apply(Where(), as_tensor(condition), *alike(a, b))


def sqrt(x: Tensor) -> Tensor:
    return elementwise("sqrt", x)


def rsqrt(x: Tensor) -> Tensor:
    return 1 / sqrt(x)


def floor(x: Tensor) -> Tensor:
    return elementwise("floor", x)


def exp(x: Tensor) -> Tensor:
    return elementwise("exp", x)


def log(x: Tensor) -> Tensor:
    return elementwise("log", x)


def tanh(x: Tensor) -> Tensor:
    return elementwise("tanh", x)


def sigmoid(x: Tensor) -> Tensor:
    return elementwise("sigmoid", x)


def clip(x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


def relu6(x: Tensor) -> Tensor:
    return clip(x, 0, 6)


def leaky_relu(x: Tensor, slope: Operand = 0.01) -> Tensor:
    """With a tensor of slopes, this is PReLU."""
    return where(x < 0, x * slope, x)


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x < 0, elementwise("expm1", x) * alpha, x)


def hard_sigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return clip(x * slope + offset, 0, 1)


def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


def softplus(x: Tensor) -> Tensor:
    return relu(x) + elementwise("log1p", exp(-abs(x)))


def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    if approximate:
        # (tanh(u) + 1) / 2 as sigmoid(2u), which keeps its digits where tanh nears -1.
        return x * sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
    return x * 0.5 * (elementwise("erf", x * math.sqrt(0.5)) + 1)
