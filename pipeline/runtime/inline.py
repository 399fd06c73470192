"""A whole run on the calling thread, for a Python workload that runs another model.

Handing that model's Python steps to the pool could hang: its threads may all be waiting likewise.
"""

import threading
from collections.abc import Awaitable, Callable, Mapping

import numpy as np

from memory import Array, WorkingMemory
from pipeline.runtime.plan import Plan
from workloads.errors import ExecutionError


class _Thread(threading.local):
    is_of_pool = False


this_thread = _Thread()


def would_take_threads(plan: Plan) -> bool:
    """Those with `async def` nodes are left out, since the calling thread may have a loop."""
    return plan.has_python_steps and not any(each.is_async for each in plan.workloads.values())


def fits(plan: Plan, given: Mapping[str, object]) -> bool:
    return all(
        type(x := given.get(name)) is np.ndarray
        and (x.shape, x.dtype) == (info.shape, info.dtype)
        and x.flags.c_contiguous
        and x.flags.aligned
        for name, info in plan.inputs.items()
    )


def execute_inline(
    plan: Plan, buffers: list[Array], wait_for: Callable[[Awaitable[None]], None]
) -> None:
    memory = WorkingMemory(*buffers)
    for workload, guards in {step.workload: step.guards for step in plan.steps}.items():
        if all(memory.view(condition).item() == value for condition, value in guards):
            try:
                workload.perform(memory, wait_for)
            except Exception as cause:
                raise failure(workload.name, cause) from cause


def failure(node: str, cause: BaseException) -> ExecutionError:
    error = ExecutionError(f"node {node!r} failed: {cause!r}")
    error.__cause__ = cause
    return error
