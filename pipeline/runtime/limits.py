"""The memory limit, and what is counted against it."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from memory import Array, InvalidArgumentError, Shape, pool
from memory.allocation import resident_bytes
from memory.ceiling import MemoryLimitError, ceiling
from pipeline.runtime.plan import Plan
from workloads.errors import LimitError
from workloads.limits import MOST_RUN_BYTES


class MemoryUsage(NamedTuple):
    """Of all the models in this process, in bytes."""

    weights: int
    """As read from files, folded and packed."""
    arenas: int
    """Leased and idle, each with room for one run's outputs."""
    limit: int | None

    @property
    def total(self) -> int:
        return self.weights + self.arenas


class MemoryNeed(NamedTuple):
    """What each concurrent run of one plan takes besides the weights, in bytes."""

    shapes: Mapping[str, Shape]
    arena: int
    outputs: int

    @property
    def total(self) -> int:
        return self.arena + self.outputs


def memory_usage() -> MemoryUsage:
    return MemoryUsage(ceiling.weight_bytes, pool.arena_bytes(), ceiling.limit)


def set_memory_limit(nbytes: int | None) -> None:
    """Bounds the weights and arenas of all models in this process. None lifts the limit.

    Idle arenas and plans are given back to stay under it, and runs wait for each other's memory.
    What cannot fit even alone raises `MemoryLimitError`.
    """
    if nbytes is not None and (not isinstance(nbytes, int | np.integer) or nbytes < 1):
        raise InvalidArgumentError(f"expected a positive number of bytes or None, got {nbytes!r}")
    ceiling.limit = None if nbytes is None else int(nbytes)
    with contextlib.suppress(MemoryLimitError):  # the next run says so
        pool.require_room(0)
    pool.fit_under_ceiling()


def need_of(plan: Plan) -> MemoryNeed:
    shapes = {name: info.shape for name, info in plan.inputs.items()}
    outputs = sum(info.nbytes for info in plan.outputs.values())
    return MemoryNeed(shapes, resident_bytes(plan.arena_bytes), outputs)


def count_weights(arrays: Iterable[Array | None]) -> None:
    for array in arrays:
        if isinstance(array, np.ndarray):
            ceiling.count(array)


def admit(plan: Plan) -> None:
    """Counts the constants that a new plan reads where they lie. Raises if it could never run."""
    descriptors = (workload.descriptor for workload in plan.workloads.values())
    count_weights(handle.root.constant for each in descriptors for handle in each.inputs)
    if (need := need_of(plan).total) > MOST_RUN_BYTES:
        raise LimitError(f"a run would take {need:,} bytes, over the limit of {MOST_RUN_BYTES:,}")
    if ceiling.limit is not None:
        pool.require_room(need)
        pool.fit_under_ceiling()
