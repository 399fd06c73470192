"""From elementwise nodes to the steps of an expression."""

from collections.abc import Sequence

import numpy as np

from memory import is_float
from memory.dtypes import FLOAT32, INT32, DataType
from workloads.cpu.kernels.epilogue import Expression, Step
from workloads.cpu.layers import FlipSign
from workloads.layers import Cast, Dequantize, Elementwise, Quantize, Requantize, Where
from workloads.nodes import Node, Tensor


def expression_of(nodes: Sequence[Node], inputs: Sequence[Tensor]) -> Expression:
    """`nodes` are in order, and read only `inputs` and each other."""
    steps: list[Step] = []
    values = {tensor: index for index, tensor in enumerate(inputs)}

    def step(operator: str, dtype: DataType, *operands: int) -> int:
        steps.append(Step(operator, operands, dtype))
        return len(inputs) + len(steps) - 1

    for node in nodes:
        dtype, operands = node.output.dtype, [values[tensor] for tensor in node.inputs]
        match node.layer:
            case Elementwise("maximum" | "minimum" as name) if _is_plain_bound(node.inputs[1]):
                result = step("at_least" if name == "maximum" else "at_most", dtype, *operands)
            case Elementwise(name):
                result = step(name, dtype, *operands)
            case Quantize():
                scaled = step("divide", FLOAT32, *operands[:2])
                result = step("saturate", dtype, step("round", INT32, scaled), operands[2])
            case Requantize():
                scaled = step("multiply", FLOAT32, step("cast", FLOAT32, operands[0]), operands[1])
                rounding = "round_small" if _cannot_overflow(*node.inputs[:2]) else "round"
                result = step("saturate", dtype, step(rounding, INT32, scaled), operands[2])
            case layer:
                name = next(name for kind, name in _NAMES.items() if isinstance(layer, kind))
                result = step(name, dtype, *operands)
        values[node.output] = result
    return Expression(tuple(steps))


_NAMES = {Where: "where", Cast: "cast", Dequantize: "dequantize", FlipSign: "flip_sign"}


def _is_plain_bound(bound: Tensor) -> bool:
    return bound.is_constant and not (is_float(bound.dtype) and np.isnan(bound.value).any())


def _cannot_overflow(sums: Tensor, multiplier: Tensor) -> bool:
    return sums.dtype == INT32 and multiplier.is_constant and np.abs(multiplier.value).max() < 0.5
