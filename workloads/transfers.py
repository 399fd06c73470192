"""The layers on the edges between a back end's memory space and the host's, and their workloads."""

from collections.abc import Sequence

from memory import TensorInfo, WorkingMemory
from memory.frozen import frozen
from workloads.layers.base import Layer, expect
from workloads.workload import NativeWorkload, Workload


@frozen
class Transfer(Layer):
    inward: bool
    """From the host to the back end."""

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        return expect(inputs, 1)


class MemCopy(Transfer):
    """The same elements, in the other space."""


class MemImport(Transfer):
    """The same bytes, used from the other space where they lie."""

    is_always_shared = True

    def output_offset(self, inputs: Sequence[TensorInfo]) -> int:
        return 0


class MemSync(MemImport):
    """Makes a back end's writes visible, before the host imports them."""


class CopyWorkload(Workload):
    @property
    def kernel(self) -> str:
        return "copy"

    def execute(self, memory: WorkingMemory) -> None:
        (source,), (target,) = self.arrays(memory)
        target[...] = source


class ImportWorkload(NativeWorkload):
    calls = ()

    @property
    def kernel(self) -> str:
        return "in place"


class SyncWorkload(Workload):
    @property
    def kernel(self) -> str:
        return "sync"

    def execute(self, memory: WorkingMemory) -> None:
        (handle,) = self.descriptor.inputs
        handle.root.manager.sync(memory.view(handle))
