"""The workload that delivers an intermediate tensor."""

from collections.abc import Awaitable

from memory import WorkingMemory
from workloads.layers import Debug
from workloads.workload import QueueDescriptor, Workload


class DebugWorkload(Workload):
    def __init__(self, descriptor: QueueDescriptor) -> None:
        super().__init__(descriptor)
        assert isinstance(descriptor.layer, Debug)
        self._deliver, self.is_async = descriptor.layer.deliver, descriptor.layer.is_async

    @property
    def kernel(self) -> str:
        return "callback"

    def execute(self, memory: WorkingMemory) -> Awaitable[None] | None:
        return self._deliver(memory.view(self.descriptor.inputs[0]).copy())
