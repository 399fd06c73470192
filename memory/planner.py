"""Places buffers in one arena, safely for steps that run concurrently.

A plan made for one serial order would race in a dataflow engine. Here two buffers share bytes only
if every step that uses the one is an ancestor of every step that writes the other.
"""

import bisect
import functools
import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from memory.allocation import ALIGNMENT, round_up


@dataclass(frozen=True)
class Lifetime:
    nbytes: int
    writers: Collection[int]
    readers: Collection[int]


@dataclass(frozen=True)
class MemoryPlan:
    offsets: tuple[int, ...]
    nbytes: int


def plan_memory(buffers: Sequence[Lifetime], predecessors: Sequence[Collection[int]]) -> MemoryPlan:
    """Largest first, each in the lowest gap that fits. Steps come after their predecessors."""
    ancestors: list[int] = []  # sets of steps, as bits
    for direct in predecessors:
        ancestors.append(_union(ancestors[step] | 1 << step for step in direct))
    users = [_union(1 << step for step in (*each.writers, *each.readers)) for each in buffers]
    not_before = [_union(~ancestors[step] for step in each.writers) for each in buffers]

    offsets = [0] * len(buffers)
    placed: list[tuple[int, int, int]] = []
    for index in sorted(range(len(buffers)), key=lambda index: -buffers[index].nbytes):
        size, offset = round_up(buffers[index].nbytes, ALIGNMENT), 0
        for start, end, other in placed:
            if start >= offset + size:
                break
            if (
                end > offset
                and users[other] & not_before[index]
                and users[index] & not_before[other]
            ):
                offset = end
        offsets[index] = offset
        bisect.insort(placed, (offset, offset + size, index))
    return MemoryPlan(tuple(offsets), max((end for _, end, _ in placed), default=0))


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)
