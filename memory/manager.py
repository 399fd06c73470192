"""Memory spaces. Each has a manager, which the back ends that work in it share."""

from memory.allocation import allocate
from memory.dtypes import Array


class MemoryManager:
    """Supplies the blocks of one memory space. The plan decides which tensor lies where in them."""

    name = "private"
    """For `explain`."""
    imports = False
    """Whether workloads of this space can use host memory where it lies."""
    exports = False
    """Whether the host can read this space's memory where it lies, after `sync`."""

    def acquire(self, nbytes: int) -> Array:
        """A uint8 array on a 64-byte boundary: one for each arena, and each unmanaged handle."""
        return allocate(nbytes)

    def release(self, block: Array) -> None:
        """Called once for each block, when nothing can use it any more."""

    def sync(self, tensor: Array) -> None:
        """Makes what was written to an exported tensor visible to the host."""


HOST = MemoryManager()
"""The space of the caller's arrays, and of the built-in back ends."""
HOST.name, HOST.imports, HOST.exports = "arena", True, True
