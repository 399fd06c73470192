"""Layers that only this back end makes, when it fuses."""

from collections.abc import Sequence
from dataclasses import dataclass

from memory import TensorInfo
from memory.dtypes import INT8, UINT8, DataType
from workloads.cpu.kernels.epilogue import Expression
from workloads.layers import Layer, Pointwise
from workloads.layers.movement import View


@dataclass(frozen=True)
class Fused(Layer):
    """An optional `head` layer and an elementwise expression after it, as one kernel.

    The first `head_inputs` inputs are the head's, and the rest are the expression's operands.
    """

    head: Layer | None
    head_inputs: int
    expression: Expression
    views: tuple[View | None, ...]
    """How each input is read: an operand in the output's shape, a table as None."""
    output: TensorInfo

    @property
    def kind(self) -> str:
        names = [self.head.kind] if self.head else []
        return "+".join(names + [step.operator for step in self.expression.steps]) or "Copy"

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return [self.output]


@dataclass(frozen=True)
class FlipSign(Pointwise):
    """int8 as uint8 by adding 128, or back."""

    def result_type(self, inputs: Sequence[TensorInfo]) -> DataType:
        return UINT8 if inputs[0].dtype == INT8 else INT8


@dataclass(frozen=True)
class LookUp(Layer):
    """Maps each byte of input 0 through input 1, a table of 256 bytes."""

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return [TensorInfo(inputs[0].shape, inputs[1].dtype)]
