"""Times from a frame, and from a video file, to outputs."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median

import anyio
import cv2
import numpy as np

import pipeline
from benchmarks.case import Feeds
from benchmarks.engines import Session, litert, openvino
from benchmarks.measuring import interleaved, settle
from benchmarks.streaming.subjects import (
    PHOTOGRAPHS,
    VIDEO,
    Subject,
    convert_first,
    from_bgr,
    nv12_1080p,
    resize_first,
)
from memory import Array, TensorInfo

PEERS = {"LiteRT": litert, "OpenVINO": openvino}
RECIPES = {"convert first": convert_first, "resize first": resize_first}
Times = dict[str, float]
"""In seconds: ours, and then the best of each baseline."""


def level_errors(size: int) -> dict[str, Array]:
    """From OpenCV's conversion and INTER_LINEAR, for each photograph as 1080p NV12."""
    info, image = TensorInfo((size, size, 3), "uint8"), pipeline.ImageInput(pixel_format="nv12")
    frames = [nv12_1080p(photograph) for photograph in PHOTOGRAPHS]
    expected = np.array([convert_first(frame, (size, size)) for frame in frames], int)
    return {
        "pipeline": np.abs(expected - [pipeline.preprocess(x, info, image) for x in frames]),
        "resize first": np.abs(expected - [resize_first(x, (size, size)) for x in frames]),
    }


def preprocessing(subject: Subject, threads: int, seconds: float) -> Times:
    cv2.setNumThreads(threads)
    frame, graph = nv12_1080p(), pipeline.Graph()
    [sample] = subject.case.samples[0].values()
    graph.output("y", graph.input("x", sample.shape, sample.dtype))
    scaling = 127.5 if sample.dtype.kind == "f" else None
    image = pipeline.ImageInput(pixel_format="nv12", mean=scaling, std=scaling)
    calls = {
        "pipeline": partial(pipeline.load(graph, image=image, threads=threads).run_sync, frame)
    }
    calls |= {name: partial(subject.feeder(recipe), frame) for name, recipe in RECIPES.items()}
    return interleaved(calls, seconds)


def frame_to_outputs(subject: Subject, threads: int, seconds: float) -> Times:
    cv2.setNumThreads(threads)
    frame = nv12_1080p()
    calls: dict[str, Callable[[], object]] = {
        "pipeline": partial(subject.load(threads).run_sync, frame)
    }
    with ExitStack() as loaded:
        for peer, session in _peers(loaded, subject, threads):
            for name, recipe in RECIPES.items():
                calls[f"{name}/{peer}"] = partial(
                    _prepare_and_run, subject.feeder(recipe), session, frame
                )
        return _best(interleaved(calls, seconds))


def _peers(loaded: ExitStack, subject: Subject, threads: int) -> Iterator[tuple[str, Session]]:
    for peer, load in PEERS.items():
        try:
            yield peer, loaded.enter_context(load(subject.case, threads))
        except RuntimeError:
            print(f"{subject.name}: {peer} cannot load it")


def _prepare_and_run(feeds: Callable[[Array], Feeds], session: Session, frame: Array) -> None:
    session.bind(feeds(frame))()


def _best(times: Times) -> Times:
    groups = dict.fromkeys(name.partition("/")[0] for name in times)
    return {
        group: min(t for name, t in times.items() if name.startswith(group)) for group in groups
    }


def video_to_results(subject: Subject, frames: int, rounds: int = 3) -> Times:
    """For each frame. The baseline is the best of each peer on one thread and on two."""
    cv2.setNumThreads(1)
    calls = {"pipeline": partial(anyio.run, _stream, subject.load(), frames)}
    with ExitStack() as loaded:
        for threads in (1, 2):
            for peer, session in _peers(loaded, subject, threads):
                loop = partial(_threaded_loop, subject.feeder(from_bgr), session, frames)
                calls[f"threaded OpenCV/{peer} {threads}"] = loop
        taken: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(rounds):
            for name, call in calls.items():
                settle()
                start = time.perf_counter()
                call()
                taken[name].append((time.perf_counter() - start) / frames)
    return _best({name: median(times) for name, times in taken.items()})


async def _stream(model: pipeline.Model, frames: int) -> None:
    async with model.stream(VIDEO) as results:
        for _ in range(frames):
            await anext(results)


def _threaded_loop(feeds: Callable[[Array], Feeds], session: Session, frames: int) -> None:
    """One thread decodes and prepares frames, while this one runs the model."""
    ready: queue.Queue[Feeds] = queue.Queue(8)

    def read() -> None:
        for frame in _captured(frames):
            ready.put(feeds(frame))

    reader = threading.Thread(target=read)
    reader.start()
    for _ in range(frames):
        session.run(ready.get(timeout=60))
    reader.join()


def _captured(frames: int) -> Iterator[Array]:
    capture = cv2.VideoCapture(str(VIDEO))
    yield from (capture.read()[1] for _ in range(frames))
    capture.release()
