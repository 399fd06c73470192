"""Runs a stage from asyncio or trio. The loop is woken once, when the run ends."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from memory.pool import ArenaPool
from pipeline.runtime.completion import Inbox, current_inbox, running_trio
from pipeline.runtime.job import Arrays, Job
from pipeline.runtime.stages import Stage

Result = TypeVar("Result")


def run_stage(stage: Stage, given: Arrays, patience: int) -> Awaitable[Arrays | None]:
    """As `Stage.run_here`, without holding up the loop."""
    if stage.plan.is_tiny:
        return _on_loop(stage, given, patience)
    if stage.has_async_nodes:
        return _with_portal(stage.async_jobs, given, patience)
    return _on_workers(stage.async_jobs, given, patience, None)


async def _on_loop(stage: Stage, given: Arrays, patience: int) -> Arrays | None:
    """Doing the work here takes the loop less time than handing it over."""
    await (running_trio() or asyncio).sleep(
        0
    )  # other tasks get their turn, and it can be cancelled
    if not (job := stage.sync_jobs.try_acquire()):
        return await _on_workers(stage.async_jobs, given, patience, None)
    try:
        return job.run_here(given, patience)
    finally:
        stage.sync_jobs.release(job)


async def _with_portal(jobs: ArenaPool[Job], given: Arrays, patience: int) -> Arrays | None:
    from anyio.from_thread import BlockingPortal

    async with BlockingPortal() as portal:
        try:
            return await _on_workers(jobs, given, patience, portal.call)
        except Exception as error:
            failure = error  # raised outside, where it is not wrapped in a group
            await portal.stop(cancel_remaining=True)
    raise failure


async def _on_workers(
    jobs: ArenaPool[Job],
    given: Arrays,
    patience: int,
    await_on_loop: Callable[[Callable[[], Awaitable[None]]], None] | None,
) -> Arrays | None:
    inbox = current_inbox()
    job = jobs.try_acquire() or await _wait_for_job(inbox, jobs)
    try:
        arrays = given, job.new_results()
    except BaseException:
        jobs.release(job)
        raise
    job.await_on_loop = await_on_loop
    outcome: list[Arrays | Exception | None] = []
    done = inbox.new_event()

    def on_done() -> None:
        try:
            outcome.append(job.outcome(arrays[1]))
        except Exception as error:
            outcome.append(error)
        job.await_on_loop = None
        jobs.release(job)
        inbox.wake(done.set)

    try:
        inbox.submit(job, *arrays, patience, on_done)
        await done.wait()
    except BaseException:
        if not outcome:  # otherwise the job may be another run's by now
            job.cancel()
        raise
    if isinstance(outcome[0], Exception):
        raise outcome.pop()  # type: ignore[misc]
    return outcome[0]


async def _wait_for_job(inbox: Inbox, jobs: ArenaPool[Job]) -> Job:
    turn, ready = jobs.reserve(), inbox.new_event()
    turn.add_done_callback(lambda _: inbox.wake(ready.set))
    try:
        await ready.wait()
    except BaseException:
        jobs.abandon(turn)
        raise
    return turn.result()


async def off_loop(function: Callable[[], Result]) -> Result:
    """If the task is cancelled, the work still finishes, and is there for the next caller."""
    from anyio.to_thread import run_sync

    return await run_sync(function, abandon_on_cancel=True)
