"""The LSTM with 8-bit weights and activations and a 16-bit cell, rounded as LiteRT rounds it.

Computing it in floats would not do: a rounding that falls the other way is fed back, and grows.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from memory import Array
from memory.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8
from memory.frozen import frozen
from pipeline.graph.ops.arithmetic import clip, maximum, sqrt
from pipeline.graph.ops.fixed_point import (
    ONE,
    rescaled,
    saturated,
    shifted,
    sigmoid_table,
    tanh_table,
)
from pipeline.graph.ops.recurrent import Cell
from pipeline.graph.ops.reductions import reduce
from pipeline.graph.ops.shaping import split, take
from workloads.layers import Convolution
from workloads.layers.base import require
from workloads.nodes import Operand, Tensor, apply, as_tensor, constant, elementwise

_GATE_BITS = 3
"""A gate's sum has this many whole bits when its activation is looked up."""
_GATE_SCALE = np.float32(2 ** (_GATE_BITS - 15))
_CANDIDATE, _OUTPUT_GATE = 2, 3


class Scaled(NamedTuple):
    """Integers without a zero point, with one scale or, if stacked by gate, one for each gate."""

    values: Operand
    scale: float | Sequence[float]

    @property
    def tensor(self) -> Tensor:
        return as_tensor(self.values)

    @property
    def scales(self) -> Array:
        return np.broadcast_to(np.asarray(self.scale, FLOAT32), 4)


@frozen
class QLstmCell(Cell):
    """As `LstmCell`, on int8 inputs and hidden state and an int16 cell."""

    input_weights: Scaled
    recurrent_weights: Scaled
    bias: Operand
    """int32, on the scale of the input's products, or with layer norm of its gains / 1024."""
    input: tuple[float, int]
    """The input's scale and zero point."""
    hidden: tuple[float, int]
    cell_scale: float
    """A power of two, from 2⁻¹⁵ to 2⁻⁹."""
    peepholes: Scaled | None = None
    layer_norm: Scaled | None = None
    gate_scales: Sequence[float] = (2**-12,) * 4
    """With layer norm: of each gate's int16 sum, before it is normalised."""
    projection: Scaled | None = None
    projection_bias: Operand | None = None
    unprojected: tuple[float, int] | None = None
    """The scale and zero point of the projection's input. By default, the hidden state's."""
    coupled: bool = False
    cell_clip: float | None = None
    projection_clip: float | None = None

    def __post_init__(self) -> None:
        fits = self.cell_scale > 0 and 0 <= self._cell_bits <= 6
        require(fits, f"the cell's scale, {self.cell_scale}, is out of range")

    def drive(self, x: Tensor) -> Tensor:
        require(x.dtype == INT8, f"expected an int8 input, got {x.info}")
        sums = _product(x, self.input, self.input_weights, None if self.layer_norm else self._bias)
        factors = self._factors(self.input_weights, self.input)
        return saturated(rescaled(sums, factors), INT16).astype(INT32)

    def step(self, drive: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        fits = (hidden.dtype, cell.dtype) == (INT8, INT16)
        require(fits, f"expected int8 and int16 states, got {hidden.info} and {cell.info}")
        recurrent = _product(hidden, self.hidden, self.recurrent_weights)
        factors = self._factors(self.recurrent_weights, self.hidden)
        sums = split(saturated(rescaled(recurrent, factors) + drive, INT16), 4, -1)
        cell = cell.astype(INT32)
        forget = self._gate(1, sums, cell)
        admit = ONE - forget if self.coupled else self._gate(0, sums, cell)
        news = shifted(admit * self._gate(_CANDIDATE, sums, cell), 15 + self._cell_bits)
        cell = saturated(shifted(forget * cell, 15) + news, INT16)
        cell = _within(cell, self.cell_clip, self.cell_scale, ONE)
        shown = self._gate(_OUTPUT_GATE, sums, cell) * take(self._tables[2], cell)
        scale, zero_point = self.unprojected or self.hidden
        shown = _narrowed(shown, np.float32(2**-30 / np.float32(scale)), zero_point)
        return self._projected(shown), cell.astype(INT16)

    @property
    def _cell_bits(self) -> int:
        return 15 + round(math.log2(self.cell_scale))

    @cached_property
    def _bias(self) -> Tensor:
        return as_tensor(self.bias, INT32)

    @cached_property
    def _sum_scales(self) -> Array:
        return np.array(self.gate_scales if self.layer_norm else [_GATE_SCALE] * 4, FLOAT32)

    @cached_property
    def _tables(self) -> list[Tensor]:
        tables = (sigmoid_table(), tanh_table(_GATE_BITS), tanh_table(self._cell_bits))
        return [constant(table) for table in tables]

    def _factors(self, weights: Scaled, x: tuple[float, int]) -> Array:
        """What takes each row's sum of products to the scale of its gate."""
        return np.repeat(weights.scales * np.float32(x[0]) / self._sum_scales, self._bias.size // 4)

    def _gate(self, index: int, sums: Sequence[Tensor], cell: Tensor) -> Tensor:
        total = sums[index]
        if self.peepholes and index != _CANDIDATE:
            scale = np.float32(self.cell_scale) * self.peepholes.scales[index]
            seen = split(self.peepholes.tensor.astype(INT32), 4)[index] * cell
            total = saturated(total + rescaled(seen, scale / self._sum_scales[index]), INT16)
        if self.layer_norm:
            gain = split(self.layer_norm.tensor.astype(INT32), 4)[index]
            scaled = _standardised(total) * gain + split(self._bias, 4)[index]
            factor = self.layer_norm.scales[index] / _GATE_SCALE
            total = saturated(rescaled(shifted(scaled, 10), factor), INT16)
        return take(self._tables[index == _CANDIDATE], total)

    def _projected(self, x: Tensor) -> Tensor:
        if not self.projection:
            return x
        given, (scale, zero_point) = self.unprojected or self.hidden, self.hidden
        sums = _product(x, given, self.projection, self.projection_bias)
        factor = self.projection.scales[0] * np.float32(given[0]) / np.float32(scale)
        return _within(_narrowed(sums, factor, zero_point), self.projection_clip, scale, 127)


class QuantizedLstmCell(Cell):
    """The plain LSTM on uint8, whose input and hidden state have scale 1/128 and zero point 128.

    The cell is int16 with scale 2⁻¹¹. All weights share `scale` and `zero_point`, and the int32
    bias has the scale `scale` / 128.
    """

    def __init__(
        self,
        input_weights: Operand,
        recurrent_weights: Operand,
        bias: Operand,
        scale: float,
        zero_point: int,
    ) -> None:
        own, recurrent = (
            Scaled(as_tensor(weights, UINT8).astype(INT16) - zero_point, scale)
            for weights in (input_weights, recurrent_weights)
        )
        self._signed = QLstmCell(own, recurrent, bias, (1 / 128, 0), (1 / 128, 0), 2**-11)

    def drive(self, x: Tensor) -> Tensor:
        return self._signed.drive(_centred(x))

    def step(self, drive: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = self._signed.step(drive, _centred(hidden), cell)
        return hidden.astype(UINT8) ^ 128, cell


def _centred(x: Tensor) -> Tensor:
    require(x.dtype == UINT8, f"expected uint8, got {x.info}")
    return (x ^ 128).astype(INT8)


def _within(x: Tensor, bound: float | None, scale: float, most: int) -> Tensor:
    steps = int(np.clip((bound or 0) / np.float32(scale), 0, most))
    return clip(x, -steps, steps) if steps else x


def _product(
    x: Tensor, quantization: tuple[float, int], weights: Scaled, bias: Operand | None = None
) -> Tensor:
    rows = weights.tensor
    offsets = as_tensor(np.zeros(rows.shape[0]) if bias is None else bias, INT32)
    return apply(Convolution(zero_point=quantization[1]), x, rows, offsets)


def _standardised(x: Tensor) -> Tensor:
    """Zero mean and unit variance, with 10 fractional bits."""
    x, count = x.astype(INT64), x.shape[-1]
    mean = reduce("sum", x, -1, keepdims=True) * 2**10 / count
    squares = reduce("sum", x * x, -1, keepdims=True) * (2**20 // count)
    deviation = sqrt(maximum((squares - mean * mean) / 2**20, 1).astype(FLOAT32))
    return elementwise("rint", (x * 2**10 - mean).astype(FLOAT32) / deviation).astype(INT32)


def _narrowed(x: Tensor, factor: np.float32, zero_point: int) -> Tensor:
    return saturated(rescaled(x, factor) + zero_point, INT8).astype(INT8)
