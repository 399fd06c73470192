"""The types of operators' options, and how each is read from a field of an options table."""

from collections.abc import Callable
from typing import Any, Literal, NewType, TypeAlias

from pipeline.formats.tflite.flatbuffer import Table
from pipeline.formats.tflite.schema import entry
from pipeline.graph import ops
from workloads.nodes import Tensor

Activation: TypeAlias = Callable[[Tensor], Tensor]
Padding: TypeAlias = Literal["same", "valid"]
Code = NewType("Code", int)
"""The value of any other enumeration."""
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]


def unchanged(x: Tensor) -> Tensor:
    return x


def relu_n1_to_1(x: Tensor) -> Tensor:
    return ops.clip(x, -1, 1)


def _sign_bit(x: Tensor) -> Tensor:
    return (x < 0).astype(x.dtype)


ACTIVATIONS = (unchanged, ops.relu, relu_n1_to_1, ops.relu6, ops.tanh, _sign_bit)
PADDINGS: tuple[Padding, ...] = ("same", "valid")

READERS: dict[Any, Callable[[Table, int, Any], Any]] = {
    int: lambda table, field, default: table.scalar(field, "i", default),
    float: lambda table, field, default: table.scalar(field, "f", default),
    bool: lambda table, field, default: table.scalar(field, "?", bool(default)),
    Code: lambda table, field, default: table.scalar(field, "b", default),
    Ints: lambda table, field, _: table.numbers(field),
    Floats: lambda table, field, _: table.numbers(field, "f"),
    Padding: lambda table, field, _: entry(PADDINGS, table.scalar(field, "b"), "padding"),
    Activation: lambda table, field, _: entry(ACTIVATIONS, table.scalar(field, "b"), "activation"),
}
