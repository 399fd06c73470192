"""Elementwise arithmetic, comparisons and logic."""

import functools
from typing import Literal

import numpy as np

from memory import is_float
from memory.dtypes import FLOAT32, FLOAT64
from pipeline.formats.onnx.operators.common import in_float32, is_narrow_float
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from workloads.layers import Cast, Elementwise, Reduce
from workloads.nodes import Tensor


def _unary(since: int, **rows: str) -> None:
    def register(name: str, row: str) -> None:
        operator(name, since)(lambda x: ops.elementwise(row, x))

    for name, row in rows.items():
        register(name, row)


def _binary(since: int, **rows: str) -> None:
    def register(name: str, row: str) -> None:
        operator(name, since)(lambda a, b: ops.elementwise(row, a, b))

    for name, row in rows.items():
        register(name, row)


_unary(1, Abs="absolute", Neg="negative", Not="invert", Floor="floor", Ceil="ceil")
_unary(1, Sqrt="sqrt", Exp="exp", Tanh="tanh", Sigmoid="sigmoid")
_unary(7, Sin="sin", Cos="cos", Tan="tan", Asin="arcsin", Acos="arccos", Atan="arctan")
_unary(9, Sinh="sinh", Cosh="cosh", Asinh="arcsinh", Acosh="arccosh", Atanh="arctanh")
_unary(9, Erf="erf", Sign="sign")
_unary(11, Round="rint")
_unary(18, BitwiseNot="invert")
_unary(29, Expm1="expm1", Log1p="log1p")
_binary(1, Add="add", Sub="subtract", Mul="multiply", Div="divide", Equal="equal", Less="less")
_binary(1, And="bitwise_and", Or="bitwise_or", Xor="bitwise_xor")
_binary(12, LessOrEqual="less_equal")
_binary(18, BitwiseAnd="bitwise_and", BitwiseOr="bitwise_or", BitwiseXor="bitwise_xor")


@operator("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@operator("GreaterOrEqual", 12)
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@operator("Log")
@in_float32
def log(x: Tensor) -> Tensor:
    """Of a sum of exponentials, as in log-softmax, it keeps what the sum rounds off beside 1."""
    match _before_casts(x):
        case Tensor(layer=Reduce("sum", axes), sources=[terms]) if _before_casts(
            terms
        ).layer == Elementwise("exp"):
            is_one = ops.equal(terms, 1)
            ones, rest = (
                ops.reduce("sum", part, axes, keepdims=True).astype(x.dtype)
                for part in (is_one.astype(terms.dtype), ops.where(is_one, 0, terms))
            )
            return ops.where(ones > 0, ops.elementwise("log1p", ones - 1 + rest), ops.log(rest))
    return ops.log(x)


def _before_casts(x: Tensor) -> Tensor:
    while isinstance(x.layer, Cast) and is_float(x.sources[0].dtype):
        x = x.sources[0]
    return x


@operator("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator("Pow")
@in_float32
def power(base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.is_constant and exponent.size == 1 and exponent.ndim <= base.ndim
    if known and (count := exponent.value.item()) in (1, 2, 3):
        return functools.reduce(Tensor.__mul__, [base] * int(count))
    if is_float(exponent.dtype) and not is_float(base.dtype):
        return (base.astype(FLOAT64) ** exponent.astype(FLOAT64)).astype(base.dtype)
    return base ** exponent.astype(base.dtype)


@operator("Mod", 10)
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    return ops.elementwise("fmod" if fmod else "remainder", a, b)


@operator("BitShift", 11)
def bit_shift(x: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return ops.elementwise(f"{direction.lower()}_shift", x, count)


@operator("Max")
def maximum(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(ops.maximum, others, first)


@operator("Min")
def minimum(first: Tensor, *others: Tensor) -> Tensor:
    return functools.reduce(ops.minimum, others, first)


@operator("Sum")
def total(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first)


@operator("Mean")
@in_float32
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first) / (1 + len(others))


@operator("Clip")
def clip_to_attributes(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    return ops.clip(x, min, max)


@operator("Clip", 11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return ops.clip(x, low and ops.reshape(low, ()), high and ops.reshape(high, ()))


@operator("Where", 9)
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ops.where(condition, a, b)


@operator("IsNaN", 9)
def is_nan(x: Tensor) -> Tensor:
    return ops.elementwise("not_equal", x, x)


@operator("IsInf", 10)
def is_inf(x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    x = x.astype(FLOAT32) if is_narrow_float(x) else x  # some narrow types have no infinity
    low, high = (-np.inf if detect_negative else np.nan), (np.inf if detect_positive else np.nan)
    return ops.equal(x, low) | ops.equal(x, high)
