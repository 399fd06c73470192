"""The layer behind a statistics tap."""

from collections.abc import Sequence

from memory import TensorInfo
from memory.dtypes import FLOAT64
from memory.frozen import frozen
from workloads.layers.base import Layer, expect


@frozen
class Summarize(Layer):
    """Six numbers: the least, the greatest and the sum of the finite elements, and the counts of
    NaNs and of elements at their type's lowest and highest values, which for floats are infinite.
    """

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        expect(inputs, 1)
        return [TensorInfo((6,), FLOAT64)]
