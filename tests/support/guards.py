"""Puts each buffer between two unreadable pages, so that a kernel that strays ends the process.

A buffer can touch only one of the two, so there is a run for each `side`.
"""

import contextlib
import ctypes
import mmap
from unittest.mock import patch

import numpy as np

from memory import TensorHandle
from memory.allocation import ALIGNMENT, address_of, round_up
from memory.handles import ARENA
from memory.planner import MemoryPlan
from pipeline.runtime import job, plan

SIDES = ("start", "end")
_PAGE = mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def guarded(array, side):
    """A copy of `array` whose start or end is that of readable memory."""
    array = np.asarray(array)
    (offset,), nbytes = _spread([array.nbytes], side)
    pages = _pages(nbytes)
    _open_only(pages, [(offset, array.nbytes)])
    copy = pages[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextlib.contextmanager
def guard_pages(side):
    """For the inputs, outputs, constants, arena tensors and scratch areas of models made inside."""
    make_job, run_here, address = job.Job.__init__, job.Job.run_here, TensorHandle.address.fget

    def guarded_address(handle):
        if handle.constant is not None and handle._address is None:
            handle.constant = guarded(handle.constant, side)  # no sooner, as some are filled late
        return address(handle)

    def spread_out(buffers, predecessors):
        return MemoryPlan(*_spread([each.nbytes for each in buffers], side))

    def make_guarded_job(self, planned, **options):
        make_job(self, planned, **options)
        roots = {handle.root for access in planned.accesses() for handle in access.writes}
        placed = [(root.address, root.info.nbytes) for root in roots if root.constant is None]
        _open_only(self._arena, [(at.offset, n) for at, n in placed if at.base == ARENA])
        size = max((step.call.scratch for step in planned.steps if step.call), default=0)
        size = round_up(size, ALIGNMENT)
        offsets, nbytes = _spread([size] * (planned.seats + 1), side)
        self.guarded_scratch = _pages(nbytes)
        _open_only(self.guarded_scratch, [(offset, size) for offset in offsets])
        self.record.scratch = address_of(self.guarded_scratch) + offsets[0]
        self.record.scratch_bytes = offsets[1] - offsets[0]

    def run_guarded(self, given, patience, out=None):
        given = {name: guarded(x, side) for name, x in given.items()}
        out = {name: guarded(y, side) for name, y in self.new_results().items()} | (out or {})
        return run_here(self, given, patience, out)

    with (
        patch.object(plan, "plan_memory", spread_out),
        patch.object(job, "allocate", _pages),
        patch.object(job.Job, "__init__", make_guarded_job),
        patch.object(job.Job, "run_here", run_guarded),
        patch.object(TensorHandle, "address", property(guarded_address)),
    ):
        yield


def _spread(sizes, side):
    """Each buffer's offset, with a page of nothing before and after it, and the bytes in all."""
    offsets, position = [], _PAGE
    for size in sizes:
        offsets.append(position + (-size % _PAGE if side == "end" else 0))
        position += round_up(size, _PAGE) + _PAGE
    return tuple(offsets), position


def _pages(nbytes):
    return np.frombuffer(mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE), np.uint8)


def _open_only(pages, spans):
    start = address_of(pages)
    assert _mprotect(start, len(pages), 0) == 0
    for offset, size in spans:
        if size:
            first = offset - offset % _PAGE
            access = mmap.PROT_READ | mmap.PROT_WRITE
            assert _mprotect(start + first, offset + size - first, access) == 0
