"""Layers that decide which edges of a graph carry a value."""

from collections.abc import Awaitable, Callable, Sequence

from memory import TensorInfo
from memory.dtypes import BOOL
from memory.frozen import frozen
from workloads.layers.base import Layer, expect, listing, require
from workloads.layers.elementwise import Where


@frozen
class Switch(Layer):
    """Passes input 0 to output 0 if the scalar input 1 is false, and to output 1 if it is true.

    The other output is dead, and nothing that depends on it runs.
    """

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        x, condition = expect(inputs, 2)
        require(condition == TensorInfo((), BOOL), f"expected a bool scalar, got {condition}")
        return [x, x]

    def output_offset(self, inputs: Sequence[TensorInfo]) -> int:
        return 0


@frozen
class Merge(Where):
    """Joins the branches of a `Switch`. Inputs: its condition, the true branch, the false one."""

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        branches = expect(inputs, 3)[1:]
        require(branches[0] == branches[1], f"expected branches alike, got {listing(branches)}")
        return super().infer(inputs)


@frozen
class Debug(Layer):
    """Hands copies of its inputs to `deliver`, or without one logs a line about input 0.

    Its output is a token that nothing reads.
    """

    deliver: Callable[..., Awaitable[None] | None] | None = None
    is_async: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require(inputs, "expected an input")
        return [TensorInfo((), BOOL)]
