"""LiteRT's 16-bit arithmetic, to the bit, for where exact results would be several steps from it.

A number "with n whole bits" is an int16 that counts units of 2^(n - 15).
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from memory import Array
from memory.dtypes import INT16, INT32, INT64, DataType
from pipeline.graph.ops.arithmetic import clip, maximum, minimum, where
from pipeline.graph.ops.reductions import reduce
from pipeline.graph.ops.shaping import take
from workloads.nodes import Tensor, constant, elementwise

ONE = 32767
"""As near to 1 as a number without whole bits gets."""


def rescaled(x: Tensor, factors: ArrayLike) -> Tensor:
    """x * factors, by a 31-bit fraction and then a power of two, with a rounding after each."""
    fractions, exponents = np.frexp(np.asarray(factors, np.float64))
    multipliers = np.floor(fractions * 2**31 + 0.5).astype(INT64) << np.maximum(exponents, 0)
    high = elementwise("right_shift", x.astype(INT64) * multipliers + 2**30, 31)
    return shifted(high.astype(INT32), np.clip(-exponents, 0, 31))


def shifted(x: Tensor, bits: Array | int) -> Tensor:
    """x / 2^bits, with halves rounded away from zero."""
    half = np.left_shift(1, bits, dtype=INT64) >> 1
    return elementwise("right_shift", where(x < 0, x + np.maximum(half - 1, 0), x + half), bits)


def saturated(x: Tensor, dtype: DataType) -> Tensor:
    return clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max)


def softmax(x: Tensor, scale: float, beta: float) -> Tensor:
    """From int16 in steps of `scale` to no whole bits, by tables of e^x and of 1 / (1 + x)."""
    last = 2**16 - 1
    behind = maximum(last + rescaled(constant(-np.arange(last + 1)), scale * beta * last / 10), 0)
    exponentials = take(_interpolated(np.exp, -10, 0), behind)
    x = x.astype(INT32)
    powers = take(exponentials, reduce("max", x, -1, keepdims=True) - x)
    total = reduce("sum", powers, -1, keepdims=True)
    top_bit = reduce("sum", (total >= 2 ** np.arange(1, 31)).astype(INT32), -1, keepdims=True)
    mantissa = (elementwise("left_shift", total, 30 - top_bit) - 2**30 + 2**13) // 2**14
    share = take(_interpolated(lambda x: 1 / (1 + x), 0, 1), minimum(mantissa, last))
    halves = elementwise("right_shift", powers * share, top_bit - 1)
    return minimum(elementwise("right_shift", halves + 1, 1), ONE).astype(INT16)


def logistic(x: Tensor, scale: float) -> Tensor:
    return take(np.minimum((_sigmoid_lines(scale, 9) + 2**9) >> 10, ONE).astype(INT16), x)


def tanh(x: Tensor, scale: float) -> Tensor:
    """2 sigmoid(2x) - 1."""
    return take(((_sigmoid_lines(scale, 8) - 2**23 + 2**7) >> 8).astype(INT16), x)


def _sigmoid_lines(scale: float, bits: int) -> Array:
    """For each int16, a point on lines through sigmoid(i / 24), which are 2^`bits` units long."""
    fraction, exponent = math.frexp(scale * 3 * 2**12)
    stored = np.arange(2**16).astype(INT16)
    units = np.floor(stored * math.ldexp(int(fraction * 2**15), exponent - 15) + 0.5)
    knots = np.rint(2**16 / (1 + np.exp(-np.arange(256) / 24)))
    upper = np.interp(abs(units) / 2**bits, np.arange(256), knots, right=2**16 - 1) * 2**bits
    return np.asarray(np.where(units >= 0, upper, (1 << (16 + bits)) - 1 - upper), INT32)


def _interpolated(function: Callable[[Array], Array], low: float, high: float) -> Array:
    """65536 values on 512 straight lines, each line's start moved by half its error midway."""
    exact = function(np.linspace(low, high, 1025)) * 2**15
    knots, middles = np.floor(exact[::2] + 0.5), np.floor(exact[1::2] + 0.5)
    errors = np.floor((knots[:-1] + exact[2::2]) / 2 + 0.5) - middles
    knots[:-1] -= _halved(errors.astype(INT32), 1)
    ends = np.minimum(knots, ONE).astype(INT32)
    rises = (np.diff(ends)[:, None] * np.arange(128, dtype=INT32) + 64) >> 7
    return np.ravel(ends[:-1, None] + rises)


@functools.cache
def sigmoid_table() -> Array:
    """An LSTM's. Indexed by a number with 3 whole bits, so the negative ones count from the end."""
    upper = np.minimum(2 * _reciprocal(_decay(3)), ONE)
    return _table(1 << 14, upper, ONE - upper)


@functools.cache
def tanh_table(whole_bits: int) -> Array:
    upper = np.clip(4 * (_reciprocal(_decay(whole_bits + 1)) - _fixed(1, 2)), -ONE - 1, ONE)
    return _table(0, upper, -upper)


def _table(at_zero: int, positive: Array, negative: Array) -> Array:
    return np.concatenate([[at_zero], positive[:-1], negative[::-1]]).astype(np.int32)


def _fixed(value: float, whole_bits: int = 0) -> int:
    return round(value * 2.0 ** (15 - whole_bits))


def _times(a: Array, b: Array | int) -> Array:
    return np.asarray((np.multiply(a, b) + (1 << 14)) >> 15)


def _halved(x: Array, times: int) -> Array:
    magnitude = (abs(x) + (1 << (times - 1))) >> times
    return np.where(x < 0, -magnitude, magnitude)


def _decay(whole_bits: int) -> Array:
    """e^-x for x of 1 to 32768 units: a Taylor series, times a power for each whole quarter."""
    magnitude = np.arange(1, ONE + 2, dtype=np.int32)
    quarters, rest = np.divmod(magnitude - 1, _fixed(1 / 4, whole_bits))
    x = _fixed(1 / 8) - ((rest + 1) << whole_bits)
    square = _times(x, x)
    higher = _times(_halved(_times(square, square), 2) + _times(square, x), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    result: Array = np.minimum(centre + _times(x + _halved(higher + square, 1), centre), ONE)
    for bit in range(whole_bits + 2):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, _times(result, factor), result)
    return result


def _reciprocal(x: Array) -> Array:
    """2 / (1 + x) with 2 whole bits, by Newton's method."""
    half = (x + ONE + 1) >> 1
    estimate = _fixed(48 / 17, 2) + _times(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        estimate = estimate + 4 * _times(estimate, _fixed(1, 2) - _times(half, estimate))
    return estimate
