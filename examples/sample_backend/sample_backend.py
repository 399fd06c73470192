"""A back end to start your own from. It adds float32 tensors, in a memory space of its own.

The runtime gives it the additions, and puts its Input and Output workloads on the edges that
enter and leave that space.
"""

import mmap

import numpy as np
from numpy.typing import NDArray

from pipeline.extending import (
    AllAlike,
    Backend,
    Elementwise,
    Layer,
    MemoryManager,
    QueueDescriptor,
    TypedWorkload,
    WorkingMemory,
    Workload,
    WorkloadFactory,
    WorkloadInfo,
)


class SampleMemoryManager(MemoryManager):
    """Mapped pages stand for a device's memory. It neither imports nor exports: edges copy."""

    name = "sample"

    def __init__(self) -> None:
        self.blocks: dict[int, NDArray[np.uint8]] = {}

    def acquire(self, nbytes: int) -> NDArray[np.uint8]:
        block = np.frombuffer(mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE), np.uint8)
        self.blocks[id(block)] = block
        return block

    def release(self, block: NDArray[np.uint8]) -> None:
        del self.blocks[id(block)]


class Addition(TypedWorkload):
    type_rule = AllAlike(np.float32)
    kernel = "Addition"

    def execute(self, memory: WorkingMemory) -> None:
        (a, b), (total,) = self.arrays(memory)
        np.add(a, b, out=total)


class Input(Workload):
    """From the host's memory to ours, where a driver would upload."""

    kernel = "Input"

    def execute(self, memory: WorkingMemory) -> None:
        (source,), (target,) = self.arrays(memory)
        np.copyto(target, source)


class Output(Input):
    """And back, where it would download."""

    kernel = "Output"


class SampleFactory(WorkloadFactory):
    supports_sub_tensors = False

    def __init__(self, memory_manager: MemoryManager) -> None:
        self.memory_manager = memory_manager

    def create_workload(self, descriptor: QueueDescriptor) -> Workload:
        return Addition(descriptor)

    def create_input(self, descriptor: QueueDescriptor) -> Workload:
        return Input(descriptor)

    def create_output(self, descriptor: QueueDescriptor) -> Workload:
        return Output(descriptor)


class SampleBackend(Backend):
    id = "sample"
    api_version = (1, 0)
    description = "float32 addition, in a memory space of its own"

    def __init__(self, memory_manager: MemoryManager | None = None) -> None:
        """Back ends that are given one manager share its space, and need no copies between them."""
        self.memory_manager = memory_manager or SampleMemoryManager()

    def why_unsupported(self, layer: Layer, info: WorkloadInfo) -> str | None:
        if layer != Elementwise("add"):
            return "it only adds"
        return Addition.type_rule.why_not(info.inputs, info.outputs)

    def create_factory(self) -> WorkloadFactory:
        return SampleFactory(self.memory_manager)
