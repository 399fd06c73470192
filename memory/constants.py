"""Memory for packed weights, which all runs and all plans of a model share."""

import threading
import weakref
from collections.abc import Hashable

import numpy as np

from memory.allocation import ALIGNMENT, HUGE_PAGE, allocate, round_up
from memory.dtypes import Array
from memory.handles import TensorHandle

_FIRST_SLAB = 1 << 17
_SAMPLE_BYTES = 256


class ConstantStore:
    """Lays arrays end to end in the order that they are read, and keeps one copy of each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free: Array = np.empty(0, np.uint8)
        self._next_slab = _FIRST_SLAB
        self._stored: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def store(self, value: Array) -> TensorHandle:
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        sample = data[:: len(data) // _SAMPLE_BYTES | 1].tobytes()
        with self._lock:
            key = (value.shape, value.dtype, hash(sample))
            stored = self._stored.get(key)
            if stored is None or not np.array_equal(stored.reshape(-1).view(np.uint8), data):
                room = self._take(len(data))
                room[:] = data
                stored = self._stored[key] = room.view(value.dtype).reshape(value.shape)
        return TensorHandle.of_constant(stored)

    def _take(self, nbytes: int) -> Array:
        if nbytes > len(self._free):
            # Pages cost nothing until they are written, so a slab's unused end is free.
            self._free = allocate(max(nbytes, self._next_slab))
            self._next_slab = 32 * HUGE_PAGE
        room, self._free = self._free[:nbytes], self._free[round_up(nbytes, ALIGNMENT) :]
        return room
