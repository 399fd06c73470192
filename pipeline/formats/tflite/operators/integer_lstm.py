"""The LSTM with 8-bit weights and activations and a 16-bit cell, rounded as LiteRT rounds it.

Computing it in floats would not do: a rounding that falls the other way is fed back, and grows.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from memory import Array, TensorInfo
from memory.dtypes import FLOAT32, INT8, INT16, INT32, INT64
from pipeline.formats.tflite.operators.fixed_point import (
    ONE,
    rescaled,
    saturated,
    shifted,
    sigmoid_table,
    tanh_table,
)
from pipeline.formats.tflite.operators.lstm import Gates, stacked
from pipeline.formats.tflite.registry import Call
from pipeline.graph import ops
from workloads.errors import UnsupportedError
from workloads.layers import Convolution
from workloads.layers.base import require
from workloads.nodes import Tensor, apply

_GATE_BITS = 3
"""A gate's sum has this many whole bits when its activation is looked up."""
_GATE_SCALE = np.float32(2 ** (_GATE_BITS - 15))
_OUTPUT_GATE = 3


class IntegerCell:
    def __init__(
        self, gates: Gates[Tensor], call: Call, cell_clip: float, projection_clip: float
    ) -> None:
        x, hidden, cell = call.inputs[0], *call.outputs[-2:]
        if not x or (x.dtype, hidden.dtype, cell.dtype) != (INT8, INT8, INT16):
            raise UnsupportedError("an integer LSTM needs int8 activations and an int16 cell")
        if len(call.intermediates) != 5:
            raise UnsupportedError("an integer LSTM needs the scales of 5 intermediate tensors")
        self._gates, self._declared = gates, Gates.of(call.inputs[1:])
        self._x, self._hidden, self._cell, self._unprojected = (
            x,
            hidden,
            cell,
            call.intermediates[4],
        )
        self._cell_bits = 15 + round(math.log2(_scale(cell)))
        require(0 <= self._cell_bits <= 6, f"the cell's scale, {_scale(cell)}, is out of range")
        self._cell_clip = int(np.clip(cell_clip / _scale(cell), 0, ONE))
        self._projection_clip = int(np.clip(projection_clip / _scale(hidden), 0, 127))
        self._normalised = any(gates.gains)
        sums = call.intermediates[:4]
        self._sum_scales = [_scale(t) if self._normalised else _GATE_SCALE for t in sums]
        self._bias = stacked(gates.biases)
        self._recurrent_weights = stacked(gates.recurrent_weights)

    def drive(self, x: Tensor) -> Tensor:
        bias = None if self._normalised else self._bias
        sums = _product(x, self._x, stacked(self._gates.weights), bias)
        factors = self._factors(self._declared.weights, self._x)
        return saturated(rescaled(sums, factors), INT16).astype(INT32)

    def step(self, drive: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        recurrent = _product(hidden, self._hidden, self._recurrent_weights)
        factors = self._factors(self._declared.recurrent_weights, self._hidden)
        sums = ops.split(saturated(rescaled(recurrent, factors) + drive, INT16), 4, -1)
        cell = cell.astype(INT32)
        forget = self._gate(1, sums, cell)
        admit = ONE - forget if self._gates.coupled else self._gate(0, sums, cell)
        news = shifted(admit * self._gate(2, sums, cell), 15 + self._cell_bits)
        cell = saturated(shifted(forget * cell, 15) + news, INT16)
        cell = ops.clip(cell, -self._cell_clip, self._cell_clip) if self._cell_clip else cell
        shown = self._gate(_OUTPUT_GATE, sums, cell) * ops.take(self._tables[2], cell)
        shown = _narrowed(shown, np.float32(2**-30 / _scale(self._unprojected)), self._unprojected)
        return self._projected(shown), cell.astype(INT16)

    @cached_property
    def _tables(self) -> list[Tensor]:
        tables = (sigmoid_table(), tanh_table(_GATE_BITS), tanh_table(self._cell_bits))
        return [ops.constant(table) for table in tables]

    def _factors(self, weights: Sequence[TensorInfo | None], x: TensorInfo) -> Array:
        """What takes each row's sum of products to the scale of its gate."""
        pairs = zip(weights, self._sum_scales, strict=True)
        return np.repeat(
            [_scale(w) * _scale(x) / scale for w, scale in pairs], self._bias.size // 4
        )

    def _gate(self, index: int, sums: Sequence[Tensor], cell: Tensor) -> Tensor:
        total = sums[index]
        if peephole := self._gates.peepholes[index]:
            scale = _scale(self._cell) * _scale(self._declared.peepholes[index])
            seen = rescaled(peephole.astype(INT32) * cell, scale / self._sum_scales[index])
            total = saturated(total + seen, INT16)
        if gain := self._gates.gains[index]:
            scaled = _standardised(total) * gain.astype(INT32) + ops.split(self._bias, 4)[index]
            factor = _scale(self._declared.gains[index]) / _GATE_SCALE
            total = saturated(rescaled(shifted(scaled, 10), factor), INT16)
        return ops.take(self._tables[index == 2], total)

    def _projected(self, x: Tensor) -> Tensor:
        if not self._gates.projection:
            return x
        sums = _product(x, self._unprojected, self._gates.projection, self._gates.projection_bias)
        factor = (
            _scale(self._declared.projection) * _scale(self._unprojected) / _scale(self._hidden)
        )
        x = _narrowed(sums, factor, self._hidden)
        return (
            ops.clip(x, -self._projection_clip, self._projection_clip)
            if self._projection_clip
            else x
        )


def _scale(info: TensorInfo | None) -> np.float32:
    return np.float32(info.quantization.scales[0] if info and info.quantization else 1)


def _zero_point(info: TensorInfo) -> int:
    return info.quantization.zero_points[0] if info.quantization else 0


def _product(x: Tensor, info: TensorInfo, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    bias = bias or ops.constant(np.zeros(weights.shape[0], INT32))
    return apply(Convolution(zero_point=_zero_point(info)), x, weights, bias)


def _standardised(x: Tensor) -> Tensor:
    """Zero mean and unit variance, with 10 fractional bits."""
    x, count = x.astype(INT64), x.shape[-1]
    mean = ops.reduce("sum", x, -1, keepdims=True) * 2**10 / count
    squares = ops.reduce("sum", x * x, -1, keepdims=True) * (2**20 // count)
    deviation = ops.sqrt(ops.maximum((squares - mean * mean) / 2**20, 1).astype(FLOAT32))
    return ops.elementwise("rint", (x * 2**10 - mean).astype(FLOAT32) / deviation).astype(INT32)


def _narrowed(x: Tensor, factor: np.float32, info: TensorInfo) -> Tensor:
    return saturated(rescaled(x, factor) + _zero_point(info), INT8).astype(INT8)
