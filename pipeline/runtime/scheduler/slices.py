"""Lets an event loop's thread take a core from a busy worker as soon as it wakes."""

import ctypes
import os
import platform
import struct
import sys

_SLICE_NANOSECONDS = 4_000_000
"""Longer than Linux's own, which is at most 3 ms."""
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_ATTRIBUTES = struct.Struct("IIQiIQQQ")


def ask_for_long_slices() -> None:
    """From Linux 6.12, a waking thread pre-empts one that has longer slices, whose share of the
    CPU stays the same. Earlier kernels ignore the request, and a refusal does no harm.
    """
    number = _SCHED_SETATTR.get(platform.machine())
    if sys.platform != "linux" or not number or sys.maxsize < 1 << 32:
        return
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        niceness = os.getpriority(os.PRIO_PROCESS, 0)
        wanted = _ATTRIBUTES.pack(
            _ATTRIBUTES.size, os.SCHED_OTHER, 0, niceness, 0, _SLICE_NANOSECONDS, 0, 0
        )
        this_thread = no_flags = ctypes.c_long(0)
        ctypes.CDLL(None).syscall(ctypes.c_long(number), this_thread, wanted, no_flags)
