"""Tensor handles: created without memory, placed by a plan, resolved by each run."""

import weakref
from typing import NamedTuple

import numpy as np

from memory.allocation import address_of
from memory.dtypes import Array
from memory.errors import InvalidArgumentError, PipelineError
from memory.manager import HOST, MemoryManager
from memory.tensor_info import TensorInfo

SHARED = 0
"""The base of memory that all runs share, such as weights. It is zero: offsets are absolute."""
ARENA = 1
"""The base of a run's intermediate tensors. Then come its inputs, outputs and other spaces."""


class Address(NamedTuple):
    """A place as every run sees it: an index into the run's table of bases, and bytes past it."""

    base: int
    offset: int


class TensorHandle:
    """Names a tensor's bytes without owning them, so that concurrent runs share one handle."""

    def __init__(self, info: TensorInfo, manager: MemoryManager = HOST) -> None:
        self.info, self.manager = info, manager
        self.constant: Array | None = None
        self.is_dropped = False
        self.parent: TensorHandle | None = None
        self._offset_in_parent = 0
        self._address: Address | None = None

    @classmethod
    def of_constant(cls, value: Array) -> "TensorHandle":
        handle = cls(TensorInfo.of(value))
        handle.constant = value
        return handle

    @classmethod
    def unmanaged(cls, info: TensorInfo, manager: MemoryManager = HOST) -> "TensorHandle":
        """Outside any plan, with memory of its own at once: `constant`, which all runs share."""
        handle, block = cls(info, manager), manager.acquire(max(info.nbytes, 1))
        weakref.finalize(handle, manager.release, block)
        handle.constant = block[: info.nbytes].view(info.dtype).reshape(info.shape)
        return handle

    def sub_tensor(self, info: TensorInfo, offset: int = 0) -> "TensorHandle":
        """A handle on the bytes of this one that start at `offset`."""
        if offset < 0 or offset + info.nbytes > self.info.nbytes:
            raise InvalidArgumentError(f"{info} at byte {offset} does not fit inside {self.info}")
        handle = TensorHandle(info, self.manager)
        handle.parent = self.root
        handle._offset_in_parent = self._offset_in_parent + offset
        return handle

    @property
    def root(self) -> "TensorHandle":
        return self.parent or self

    def place(self, address: Address) -> None:
        if self._address or self.parent or self.constant is not None:
            raise PipelineError(f"the handle of {self.info} already has its memory")
        self._address = address

    @property
    def address(self) -> Address:
        if self.parent:
            base, offset = self.parent.address
            return Address(base, offset + self._offset_in_parent)
        if self.constant is not None and self._address is None:
            # Only now, since most constants are repacked and never read where they lie.
            self.constant = np.require(self.constant, requirements=["C", "A"])
            self._address = Address(SHARED, address_of(self.constant))
        if self._address is None:
            raise PipelineError(f"the handle of {self.info} has no memory until it is planned")
        return self._address

    def drop_unless_addressed(self) -> None:
        """Lets go of a constant that native code was never pointed at."""
        if self.constant is not None and self._address is None:
            self.constant, self.is_dropped = None, True


class WorkingMemory:
    """One run's buffers, indexed by base. Workloads are re-entrant because they get only this."""

    def __init__(self, *buffers: Array) -> None:
        """Takes the arena, then a C-contiguous array for each further base."""
        self._buffers = dict(enumerate(buffers, ARENA))

    def bases(self) -> list[int]:
        return [0, *map(address_of, self._buffers.values())]

    def view(self, handle: TensorHandle) -> Array:
        if handle.constant is not None:
            return handle.constant
        base, offset = handle.address
        data = self._buffers[base].reshape(-1).view(np.uint8)[offset : offset + handle.info.nbytes]
        return data.view(handle.info.dtype).reshape(handle.info.shape)
