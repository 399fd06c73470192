"""What matters over months: the age of results, resident memory, and the cost of waiting."""

import itertools
import mmap
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import anyio

import pipeline
from benchmarks.streaming.subjects import Subject, nv12_1080p
from memory import Array

_ROUNDS = 3


def camera(fps: float, seconds: float) -> Iterator[Array]:
    frame, start = nv12_1080p(), time.monotonic()
    for index in range(int(fps * seconds)):
        time.sleep(max(0, start + index / fps - time.monotonic()))
        yield frame


async def ages(model: pipeline.Model, seconds: float) -> list[float]:
    """Of each result, from a 30 fps camera to a consumer that takes five frames' time."""
    found = []
    async with model.stream(camera(30, seconds), live=True) as results:
        async for result in results:
            found.append(result.age)
            await anyio.sleep(5 / 30)
    return found


async def resident_bytes(model: pipeline.Model, video: Path, frames: int) -> dict[int, int]:
    """At each tenth of the frames. The video is opened again whenever it ends."""
    found, counter = {}, itertools.count(1)
    while True:
        async with model.stream(video) as results:
            async for result in results:
                pipeline.top_k(result)
                if (count := next(counter)) % (frames // 10) == 0:
                    pages = int(Path("/proc/self/statm").read_text().split()[1])
                    found[count] = pages * mmap.PAGESIZE
                if count == frames:
                    return found


def cpu_seconds(subject: Subject, seconds: float, *, copy: bool) -> dict[str, float]:
    """For each frame at 5 fps. The work itself is `run_sync` on one thread at the same rate, since
    any code is slower after a pause. With `copy`, it also copies the frame, as the stream does.
    """
    alone, model = subject.load(1), subject.load()

    def work(fps: float, seconds: float) -> Iterator[float]:
        for frame in camera(fps, seconds):
            alone.run_sync(frame.copy() if copy else frame)
            yield time.process_time()

    async def awaited(seconds: float) -> list[float]:
        async with model.stream(camera(5, seconds), live=True, copy=copy) as results:
            return [time.process_time() async for _ in results]

    def iterated(seconds: float) -> list[float]:
        with model.stream(camera(5, seconds), live=True, copy=copy) as results:
            return [time.process_time() for _ in results]

    ways: dict[str, Callable[[float], list[float]]] = {
        "work at 5 fps": lambda seconds: list(work(5, seconds)),
        "work back to back": lambda _: list(work(1e6, 1e-4)),
        "async for": partial(anyio.run, awaited),
        "for": iterated,
    }
    each: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(_ROUNDS):
        for name, way in ways.items():
            clocks = way(seconds / _ROUNDS)
            each[name] += [after - before for before, after in itertools.pairwise(clocks[1:])]
    return {name: fmean(times) for name, times in each.items()}
