"""Sequences of tensors, as exporters use them inside a graph. They are resolved while planning."""

from collections.abc import Iterable

from memory import TensorInfo
from pipeline.formats.onnx.operators.common import ints, scalar
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from pipeline.graph.ops.shaping import axis_index
from workloads.errors import UnsupportedError
from workloads.layers.base import require
from workloads.nodes import Tensor


class _Sequence(Tensor):
    """To the rest of the graph an empty constant, so that nothing is computed for it."""

    __slots__ = ("items",)

    def __init__(self, items: Iterable[Tensor]) -> None:
        super().__init__(TensorInfo((0,)))
        self.items = list(items)


def _items(sequence: Tensor) -> list[Tensor]:
    if not isinstance(sequence, _Sequence):
        raise UnsupportedError(
            "expected a sequence that was made since the last shape or branch that depends on data"
        )
    return sequence.items


def _position(position: Tensor, length: int, last: int) -> int:
    index = int(scalar(position))
    require(-length <= index <= last, f"position {index} is outside a sequence of {length}")
    return index + length if index < 0 else index


@operator("SequenceEmpty", 11)
def sequence_empty(*, dtype: int = 1) -> Tensor:
    return _Sequence(())


@operator("SequenceConstruct", 11)
def sequence_construct(first: Tensor, *others: Tensor) -> Tensor:
    return _Sequence((first, *others))


@operator("SplitToSequence", 11)
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: bool = True
) -> Tensor:
    if split and split.ndim:
        return _Sequence(ops.split(x, ints(split), axis))
    step = scalar(split) if split else 1
    require(step > 0, f"cannot split into parts of {step}")
    starts = range(0, x.shape[axis_index(axis, x.ndim)], step)
    parts = [ops.sliced(x, {axis: slice(start, start + step)}) for start in starts]
    return _Sequence(parts if split or keepdims else (ops.squeeze(part, axis) for part in parts))


@operator("SequenceAt", 11)
def sequence_at(sequence: Tensor, position: Tensor) -> Tensor:
    items = _items(sequence)
    return items[_position(position, len(items), len(items) - 1)]


@operator("SequenceInsert", 11)
def sequence_insert(sequence: Tensor, x: Tensor, position: Tensor | None = None) -> Tensor:
    items = _items(sequence)
    at = _position(position, len(items), len(items)) if position else len(items)
    return _Sequence((*items[:at], x, *items[at:]))


@operator("SequenceErase", 11)
def sequence_erase(sequence: Tensor, position: Tensor | None = None) -> Tensor:
    items = _items(sequence)
    at = _position(position or ops.constant(-1), len(items), len(items) - 1)
    return _Sequence((*items[:at], *items[at + 1 :]))


@operator("SequenceLength", 11)
def sequence_length(sequence: Tensor) -> Tensor:
    return ops.constant(len(_items(sequence)), "int64")


@operator("ConcatFromSequence", 11)
def concat_from_sequence(sequence: Tensor, *, axis: int, new_axis: bool = False) -> Tensor:
    return (ops.stack if new_axis else ops.concat)(_items(sequence), axis)
