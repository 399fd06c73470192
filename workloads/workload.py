"""Workloads: one layer, bound to one back end and to its tensors."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from memory import InvalidArgumentError, TensorHandle, TensorInfo, WorkingMemory
from memory.allocation import address_of, allocate
from memory.dtypes import DataType
from workloads.errors import ExecutionError
from workloads.layers import Layer
from workloads.layers.base import listing
from workloads.nodes import next_guid


@dataclass(frozen=True)
class WorkloadInfo:
    """The tensors of a workload, described."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    constant: tuple[bool, ...]
    """For each input, whether its value is known at load."""


@dataclass(frozen=True)
class QueueDescriptor:
    """A layer and the handles that it reads and writes. Only a valid one can be made."""

    layer: Layer
    inputs: tuple[TensorHandle, ...]
    outputs: tuple[TensorHandle, ...]
    name: str = ""

    def __post_init__(self) -> None:
        subject = f"{self.layer.kind} {self.name!r}"
        try:
            expected = tuple(self.layer.infer(self.info.inputs))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{subject}: {error}") from None
        if expected != self.info.outputs:
            raise InvalidArgumentError(
                f"{subject}: expected outputs {listing(expected)}, got {listing(self.info.outputs)}"
            )

    @property
    def info(self) -> WorkloadInfo:
        return WorkloadInfo(
            tuple(handle.info for handle in self.inputs),
            tuple(handle.info for handle in self.outputs),
            tuple(handle.constant is not None for handle in self.inputs),
        )


class Workload(ABC):
    """It keeps nothing of a run, so any number of runs may execute it at once."""

    is_async = False
    """Whether `execute` returns an awaitable, for the caller's event loop."""

    def __init__(self, descriptor: QueueDescriptor) -> None:
        self.descriptor = descriptor
        self.name = descriptor.name
        self.guid = next_guid()

    @property
    def kernel(self) -> str:
        """How it computes, for `explain`."""
        return "python"

    def post_allocation_configure(self) -> None:  # noqa: B027
        """Called once, when the handles have their addresses and before any run."""

    @abstractmethod
    def execute(self, memory: WorkingMemory) -> Awaitable[None] | None:
        """Computes the outputs of one run, whose tensors are `memory.view(handle)`."""


class TypedWorkload(Workload):
    """A workload whose inputs and outputs all have the same type, one of `data_types`."""

    data_types: ClassVar[Sequence[DataType]]

    def __init__(self, descriptor: QueueDescriptor) -> None:
        tensors = descriptor.info.inputs + descriptor.info.outputs
        found = {tensor.dtype for tensor in tensors}
        if len(found) > 1 or not found <= set(self.data_types):
            allowed = " or ".join(map(str, self.data_types))
            raise InvalidArgumentError(
                f"{descriptor.name!r}: expected tensors all of {allowed}, got {listing(tensors)}"
            )
        super().__init__(descriptor)


FAULTS = {1: "an index is out of range"}
"""What a kernel can return, besides zero."""
INDEX_OUT_OF_RANGE = 1

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)


@dataclass
class NativeCall:
    """`entry(arguments, begin, end, bases, scratch)` does units `begin` to `end` of some work."""

    units: int
    nanoseconds: float
    """A rough time for all of it, on one core."""
    grain: int = 1
    """The work may be cut at multiples of this many units."""
    scratch: int = 0
    """Bytes that each executing thread needs to itself."""
    startup: float = 0
    """Nanoseconds of work that each cut repeats."""
    entry: int = 0
    arguments: int = 0
    """This and `entry` are addresses, set by `post_allocation_configure`."""


class NativeWorkload(Workload):
    """A workload that the scheduler runs without the GIL, by making its calls in turn."""

    calls: Sequence[NativeCall]

    def execute(self, memory: WorkingMemory) -> None:
        bases = np.array(memory.bases(), np.int64)
        for call in self.calls:
            scratch = allocate(call.scratch)
            table, room = address_of(bases), address_of(scratch)
            if fault := _KERNEL(call.entry)(call.arguments, 0, call.units, table, room):
                raise ExecutionError(f"node {self.name!r} failed: {FAULTS[fault]}")
