"""Streams frames through a classifier, and shows one of its inner tensors."""

import asyncio
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import numpy as np

import pipeline
from memory import Array
from pipeline.cli.terminal import say
from pipeline.stream.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessor
from pipeline.stream.sources import Frame, read_picture

PHOTOGRAPHS = Path(__file__).parent / "photographs"
TRACED = "blocks.1.1"


def slideshow(frames_each: int = 100) -> Generator[Frame]:
    """A 30 fps film that closes in on each bundled photograph in turn."""
    pictures = map(read_picture, sorted(PHOTOGRAPHS.glob("*.jpg")))
    shots = ((picture, zoom) for picture in pictures for zoom in np.linspace(0, 0.05, frames_each))
    for index, (picture, zoom) in enumerate(shots):
        x, y = picture.width * zoom, picture.height * zoom
        yield Frame(picture.crop((x, y, picture.width - x, picture.height - y)), index / 30)


async def classify(model: pipeline.Model, frames: Iterator[Frame], labels: Sequence[str]) -> None:
    """Says what it sees whenever that changes, at most once for each second of video."""
    prepare = Preprocessor(model.inputs["image"], "nhwc", IMAGENET_MEAN, IMAGENET_STD, fit="crop")

    def fetch() -> tuple[Array, float] | None:
        frame = next(frames, None)
        return (prepare(frame.picture), frame.timestamp or 0) if frame else None

    upcoming = fetch()
    if upcoming:
        await trace(model, upcoming[0])

    say("", "    time  probability  class")
    count, shown, next_line, began = 0, None, -np.inf, time.perf_counter()
    try:
        while upcoming:
            image, timestamp = upcoming
            # The next frame is decoded while this one runs.
            outputs, upcoming = await asyncio.gather(model.run(image), asyncio.to_thread(fetch))
            count += 1
            [probabilities] = outputs["probabilities"]
            best = int(probabilities.argmax())
            if best != shown and timestamp >= next_line:
                shown, next_line = best, timestamp + 1
                say(f"{timestamp:6.1f} s  {probabilities[best]:11.0%}  {labels[best]}")
    finally:  # Ctrl-C is how a camera ends
        rate = count / (time.perf_counter() - began)
        say("", f"{count} frames at {rate:.0f} frames per second, with decoding and resizing")


async def trace(model: pipeline.Model, image: Array) -> None:
    traced: list[Array] = []
    with model.debug(lambda event: traced.append(event.array.copy()), tensors=TRACED):
        await model.run(image)
    [tensor] = traced
    say(
        f"Traced {TRACED} on the first frame: {tensor.dtype}{list(tensor.shape)}, "
        f"from {tensor.min():.2f} to {tensor.max():.2f}. Its strength across the picture:",
        *shades(np.linalg.norm(tensor[0], axis=-1)),
    )


def shades(strength: Array, ramp: str = " .:-=+*#%@") -> list[str]:
    """A map in characters, of every third row because they are tall."""
    steps = np.quantile(strength, np.linspace(0, 1, len(ramp) + 1)[1:-1] ** 0.5)
    return ["  " + "".join(ramp[i] for i in row) for row in np.digitize(strength[::3], steps)]
