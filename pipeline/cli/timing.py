"""Timing a call."""

import time
from collections.abc import Callable


def durations(call: Callable[[], object], seconds: float) -> list[float]:
    """How long each call took, over at least one and about `seconds` in all."""
    clock = time.perf_counter
    taken: list[float] = []
    deadline = clock() + seconds
    while True:
        start = clock()
        call()
        end = clock()
        taken.append(end - start)
        if end >= deadline:
            return taken


def format_duration(seconds: float) -> str:
    unit, size = next(
        (pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= pair[1]), ("µs", 1e-6)
    )
    value = seconds / size
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"
