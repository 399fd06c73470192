"""Operators that reduce along axes."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from memory import is_float
from pipeline.formats.onnx.operators.common import Ints, in_float32, ints
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from workloads.nodes import Tensor

Reduction: TypeAlias = Callable[[Tensor, Ints], Tensor]
"""Reduces the given axes, which may be none, and keeps them with extent 1."""


def summed(x: Tensor, axes: Ints) -> Tensor:
    return ops.reduce("sum", x, axes, keepdims=True)


def _on_floats(reduction: Reduction) -> Reduction:
    def reduce(x: Tensor, axes: Ints) -> Tensor:
        return reduction(x if is_float(x.dtype) else x.astype(np.float64), axes).astype(x.dtype)

    return reduce


def _extreme(which: Literal["max", "min"]) -> Reduction:
    def reduce(x: Tensor, axes: Ints) -> Tensor:
        numbers = x.astype(np.uint8) if x.dtype == bool else x
        return ops.reduce(which, numbers, axes, keepdims=True).astype(x.dtype)

    return reduce


def _log_sum_exp(x: Tensor, axes: Ints) -> Tensor:
    largest = ops.reduce("max", x, axes, keepdims=True)
    shift = ops.where(abs(largest) < np.inf, largest, 0)
    return ops.log(summed(ops.exp(x - shift), axes)) + shift


def _register_reduction(name: str, reduction: Reduction, axes_input_since: int = 18) -> None:
    @operator(name)
    @in_float32
    def by_attribute(x: Tensor, *, axes: Ints = (), keepdims: bool = True) -> Tensor:
        axes = axes or tuple(range(x.ndim))
        reduced = reduction(x, axes)
        return reduced if keepdims else ops.squeeze(reduced, axes)

    @operator(name, axes_input_since)
    @in_float32
    def by_input(
        x: Tensor,
        axes: Tensor | None = None,
        *,
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
    ) -> Tensor:
        if noop_with_empty_axes and not ints(axes):
            return reduction(x, ())
        return by_attribute(x, axes=ints(axes), keepdims=keepdims)


_register_reduction("ReduceSum", summed, axes_input_since=13)
_register_reduction("ReduceMean", lambda x, axes: ops.mean(x, axes, keepdims=True))
_register_reduction("ReduceMax", _extreme("max"))
_register_reduction("ReduceMin", _extreme("min"))
_register_reduction("ReduceProd", lambda x, axes: ops.reduce("prod", x, axes, keepdims=True))
_register_reduction("ReduceSumSquare", lambda x, axes: summed(x * x, axes))
_register_reduction("ReduceL1", lambda x, axes: summed(abs(x), axes))
_register_reduction("ReduceL2", _on_floats(lambda x, axes: ops.sqrt(summed(x * x, axes))))
_register_reduction("ReduceLogSum", _on_floats(lambda x, axes: ops.log(summed(x, axes))))
_register_reduction("ReduceLogSumExp", _on_floats(_log_sum_exp))


def _register_arg_reduction(name: str, extreme: Literal["max", "min"]) -> None:
    @operator(name)
    def arg_reduce(
        x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Tensor:
        if not select_last_index:
            return ops.arg_reduce(extreme, x, axis, keepdims=keepdims)
        from_end = ops.arg_reduce(extreme, ops.flip(x, axis), axis, keepdims=keepdims)
        return x.shape[axis] - 1 - from_end


_register_arg_reduction("ArgMax", "max")
_register_arg_reduction("ArgMin", "min")
