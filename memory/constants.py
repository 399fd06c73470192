"""Memory for packed weights, which all runs and all plans of a model share."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import cast

import numpy as np

from memory.allocation import ALIGNMENT, HUGE_PAGE, address_of, allocate, resident_bytes, round_up
from memory.ceiling import ceiling
from memory.dtypes import Array, DataType
from memory.handles import TensorHandle

_FIRST_SLAB = 1 << 17
_SAMPLE_BYTES = 256


class ConstantStore:
    """Lays arrays end to end in the order that they are read, and keeps one copy of each."""

    def __init__(self, weight_type: DataType | None = None) -> None:
        self.weight_type = weight_type
        """What float32 weights are to be rounded to, if anything."""
        self._lock = threading.Lock()
        # Weakly, so that the slab being filled goes with the last plan that reads it.
        self._block: Callable[[], Array | None] = lambda: None
        self._start = self._size = self._used = 0
        self._stored: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
        self._derived: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def derived(self, source: Array, recipe: Hashable, make: Callable[[], Array]) -> TensorHandle:
        """Stores `make()`, unless an earlier plan had it from the same memory by that recipe."""
        key = (address_of(source), source.shape, source.strides, source.dtype, recipe)
        if (stored := self._derived.get(key)) is not None:
            return TensorHandle.of_constant(stored)
        handle = self.store(make())
        self._derived[key] = cast(Array, handle.constant)
        # Once the source is freed, its address may be another array's.
        owner = source.base if isinstance(source.base, np.ndarray) else source
        weakref.finalize(owner, self._derived.pop, key, None).atexit = False
        return handle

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
        block = self._block()
        if block is None or self._used + nbytes > self._size:
            # Pages cost nothing until they are written, so a slab's unused end is free.
            slab = allocate(max(nbytes, _FIRST_SLAB if block is None else 32 * HUGE_PAGE))
            block = cast(Array, slab.base)
            self._block, self._start = weakref.ref(block), address_of(slab) - address_of(block)
            self._size, self._used = len(slab), 0
        room = block[self._start + self._used :][:nbytes]
        self._used += round_up(nbytes, ALIGNMENT)
        ceiling.count(block, min(resident_bytes(self._size), round_up(self._used, HUGE_PAGE)))
        return room
