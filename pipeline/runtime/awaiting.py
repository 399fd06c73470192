"""Runs a plan from asyncio or trio. The loop is woken once, when the run ends."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread

from memory import Array
from memory.pool import ArenaPool
from pipeline.runtime.completion import Inbox, current_inbox
from pipeline.runtime.job import Job

Result = TypeVar("Result")


async def run_on_workers(
    jobs: ArenaPool[Job], given: Mapping[str, Array], patience: int, *, has_async_nodes: bool
) -> dict[str, Array]:
    inbox = current_inbox()
    if not has_async_nodes:
        return await _run(inbox, jobs, given, patience, None)
    async with anyio.from_thread.BlockingPortal() as portal:
        try:
            return await _run(inbox, jobs, given, patience, portal)
        except Exception as error:
            failure = error  # raised outside, where it is not wrapped in a group
            await portal.stop(cancel_remaining=True)
    raise failure


async def _run(
    inbox: Inbox,
    jobs: ArenaPool[Job],
    given: Mapping[str, Array],
    patience: int,
    portal: anyio.from_thread.BlockingPortal | None,
) -> dict[str, Array]:
    job = jobs.try_acquire() or await _wait_for_job(inbox, jobs)
    try:
        job.bind(given, patience)
    except BaseException:
        jobs.release(job)
        raise
    job.await_on_loop = portal.call if portal else None
    outcome: list[dict[str, Array] | Exception] = []
    done = anyio.Event()

    def on_done() -> None:
        try:
            outcome.append(job.results())
        except Exception as error:
            outcome.append(error)
        jobs.release(job)
        inbox.wake(done.set)

    inbox.submit(job, on_done)
    try:
        await done.wait()
    except BaseException:
        if not outcome:  # otherwise the job may be another run's by now
            job.cancel()
        raise
    if isinstance(outcome[0], Exception):
        raise outcome.pop()  # type: ignore[misc]
    return outcome[0]


async def _wait_for_job(inbox: Inbox, jobs: ArenaPool[Job]) -> Job:
    turn, ready = jobs.reserve(), anyio.Event()
    turn.add_done_callback(lambda _: inbox.wake(ready.set))
    try:
        await ready.wait()
    except BaseException:
        jobs.abandon(turn)
        raise
    return turn.result()


async def off_loop(function: Callable[..., Result], *arguments: object) -> Result:
    """If the task is cancelled, the work still finishes, and is there for the next caller."""
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
