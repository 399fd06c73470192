"""Cuts a plan's steps into the tasks that the scheduler hands out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memory import TensorHandle
from memory.ancestry import Ancestry
from memory.frozen import frozen
from workloads.workload import NativeCall, Workload

# In nanoseconds, by the workloads' own rough estimates.
_SMALLEST_SHARED_RUN = 25_000
_WAIT_FOR_EACH_LANE = 100
_SMALLEST_CHUNK = 600
_USUAL_CHUNK = 50_000
_LONGEST_CHUNK = 2_000_000  # what cancelling or a more urgent run may have to wait for
_LONGEST_UNSHARED = 30_000
_CHUNKS_PER_SEAT = 4
_MOST_REPEATED = 0.02


@frozen
class Step:
    """One native call of a workload, or with no call the whole of a Python workload."""

    workload: Workload
    call: NativeCall | None
    after: frozenset[int]
    guards: Sequence[tuple[TensorHandle, bool]]


class Phase(NamedTuple):
    steps: range
    chunks: int


@dataclass
class Task:
    phases: list[Phase]
    after: set[int] = field(default_factory=set)

    @property
    def steps(self) -> range:
        return range(self.phases[0].steps.start, self.phases[-1].steps.stop)


def seats_for(steps: Sequence[Step], threads: int) -> int:
    """Waking a worker costs a tiny run more than it saves, and each one lengthens every phase."""
    total = sum(step.call.nanoseconds for step in steps if step.call)
    if total < _SMALLEST_SHARED_RUN:
        return 1
    return min(threads, max(2, int(math.sqrt(total / len(steps) / _WAIT_FOR_EACH_LANE))))


def cut_into_tasks(steps: Sequence[Step], seats: int) -> list[Task]:
    """Steps follow each other in one task, unless another worker could be doing something else.

    Sharing out each step keeps all seats as busy as branches would, and a fixed order lets memory
    be reused most. So only Python steps, and long ones that cannot be shared, stand alone.
    """
    tasks: list[Task] = []
    task_of: list[int] = []
    ancestry = Ancestry()
    feeding_python = {index for step in steps if not step.call for index in step.after}
    is_open, room = False, 0.0
    for index, step in enumerate(steps):
        chunks = _chunks(step.call, seats) if step.call else 1
        time = step.call.nanoseconds if step.call and chunks == 1 else math.inf
        is_alone = not step.call or (seats > 1 and chunks == 1 and time > _LONGEST_UNSHARED)
        after = {task_of[other] for other in step.after}
        if is_alone or not is_open or not all(ancestry.leads_to(t, len(tasks) - 1) for t in after):
            ancestry.add(after)
            tasks.append(Task([], after))
            is_open, room = not is_alone, -1
        phases = tasks[-1].phases
        if time <= room:
            phases[-1] = Phase(range(phases[-1].steps.start, index + 1), 1)
        else:
            phases.append(Phase(range(index, index + 1), chunks))
            room = _LONGEST_CHUNK
        room -= time
        task_of.append(len(tasks) - 1)
        # What follows would hold up the Python step that waits for this one.
        is_open = is_open and index not in feeding_python
    return tasks


def _chunks(call: NativeCall, seats: int) -> int:
    time = call.nanoseconds
    # Several for each seat if it is long, so that a worker that is late or slow holds nobody up.
    usual = max(_USUAL_CHUNK, call.startup / _MOST_REPEATED)
    each = max(1, min(_CHUNKS_PER_SEAT * (seats > 1), int(time / seats / usual)))
    each = max(each, int(time / seats / _LONGEST_CHUNK))
    chunks = max(1, min(seats * each, int(time / _SMALLEST_CHUNK), -(-call.units // call.grain)))
    return chunks - chunks % seats or chunks


def predecessors(tasks: Sequence[Task]) -> list[set[int]]:
    """For each step, those that the scheduler finishes directly before it."""
    return [
        {step - 1} if step > task.steps.start else {tasks[other].steps[-1] for other in task.after}
        for task in tasks
        for step in task.steps
    ]
