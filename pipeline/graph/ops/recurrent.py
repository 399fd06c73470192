"""Recurrent cells, written out step by step so that they run on the ordinary kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from pipeline.graph.ops.arithmetic import clip, sigmoid, tanh
from pipeline.graph.ops.reductions import linear, standardize
from pipeline.graph.ops.shaping import split
from workloads.nodes import Operand, Tensor

Activation: TypeAlias = Callable[[Tensor], Tensor]

_LAYER_NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class LstmCell:
    """One LSTM step. Anything stacked by gate is in the order input, forget, candidate, output."""

    input_weights: Operand
    """[4 * cells, features]"""
    recurrent_weights: Operand
    """[4 * cells, outputs]"""
    bias: Tensor
    """[4 * cells]"""
    peepholes: Tensor | None = None
    """[4 * cells]. The candidate's quarter is ignored."""
    layer_norm: Tensor | None = None
    """[4 * cells]: gains on each gate's standardised sum, before its bias."""
    projection: Operand | None = None
    """[outputs, cells]"""
    projection_bias: Operand | None = None
    coupled: bool = False
    """The input gate is 1 - forget (CIFG), and its own quarters are ignored."""
    cell_clip: float | None = None
    projection_clip: float | None = None
    gate_activation: Activation = sigmoid
    candidate_activation: Activation = tanh
    output_activation: Activation = tanh

    def drive(self, x: Tensor) -> Tensor:
        """The inputs' share of the gates. Taken for all steps at once, it is one large product."""
        return linear(x, self.input_weights, self.bias if self.layer_norm is None else None)

    def step(self, drive: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The next (hidden, cell), from one step's slice of `drive`."""
        sums = split(linear(hidden, self.recurrent_weights) + drive, 4, -1)

        def gate(index: int, state: Tensor | None) -> Tensor:
            total = sums[index]
            if self.peepholes is not None and state is not None:
                total = total + split(self.peepholes, 4)[index] * state
            if self.layer_norm is not None:
                total = standardize(total, -1, _LAYER_NORM_EPSILON)
                total = total * split(self.layer_norm, 4)[index] + split(self.bias, 4)[index]
            return total

        forget = self.gate_activation(gate(1, cell))
        admit = 1 - forget if self.coupled else self.gate_activation(gate(0, cell))
        cell = forget * cell + admit * self.candidate_activation(gate(2, None))
        cell = _within(cell, self.cell_clip)
        hidden = self.gate_activation(gate(3, cell)) * self.output_activation(cell)
        if self.projection is not None:
            hidden = linear(hidden, self.projection, self.projection_bias)
            hidden = _within(hidden, self.projection_clip)
        return hidden, cell


def _within(x: Tensor, bound: float | None) -> Tensor:
    return x if bound is None else clip(x, -bound, bound)
