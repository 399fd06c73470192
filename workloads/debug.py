"""The workload that delivers an intermediate tensor."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from memory import TensorInfo, WorkingMemory
from workloads.layers import Debug
from workloads.layers.base import expect
from workloads.workload import QueueDescriptor, Workload


@dataclass(frozen=True)
class BoundedDebug(Debug):
    """Delivers only as many entries along `axis` as its second input says."""

    axis: int = 0

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return super().infer(expect(inputs, 2)[:1])


class DebugWorkload(Workload):
    def __init__(self, descriptor: QueueDescriptor) -> None:
        super().__init__(descriptor)
        assert isinstance(descriptor.layer, Debug)
        self._layer, self.is_async = descriptor.layer, descriptor.layer.is_async

    @property
    def kernel(self) -> str:
        return "callback"

    def execute(self, memory: WorkingMemory) -> Awaitable[None] | None:
        array, *extent = map(memory.view, self.descriptor.inputs)
        if isinstance(self._layer, BoundedDebug):
            array = array.take(range(extent[0].item()), self._layer.axis)
        return self._layer.deliver(array.copy())
