"""The models and frames that are measured, and how OpenCV prepares one for the other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

import pipeline
from benchmarks import catalogue
from benchmarks.case import Case, Feeds
from benchmarks.samples import MEDIA
from memory import Array, is_float

PHOTOGRAPHS = ("astronaut.png", "cat_chelsea.png", "coffee.png", "grace_hopper.bmp", "rocket.jpg")
VIDEO = MEDIA / "people_one_by_one.mp4"
Size = tuple[int, int]


def nv12_1080p(photograph: str = PHOTOGRAPHS[0]) -> Array:
    picture = cv2.resize(cv2.imread(str(MEDIA / photograph)), (1920, 1080))
    i420 = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)
    return np.vstack([i420[:1080], i420[1080:].reshape(2, -1).T.reshape(540, 1920)])


def convert_first(nv12: Array, size: Size) -> Array:
    """What OpenCV's users write."""
    return cv2.resize(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12), size)


def resize_first(nv12: Array, size: Size) -> Array:
    """Faster, but it halves the result's colour resolution, so it is not the same picture."""
    rows = len(nv12) // 3 * 2
    chroma = cv2.resize(nv12[rows:].reshape(rows // 2, -1, 2), (size[0] // 2, size[1] // 2))
    return cv2.cvtColorTwoPlane(cv2.resize(nv12[:rows], size), chroma, cv2.COLOR_YUV2RGB_NV12)


def from_bgr(frame: Array, size: Size) -> Array:
    return cv2.cvtColor(cv2.resize(frame, size), cv2.COLOR_BGR2RGB)


@dataclass
class Subject:
    name: str

    @cached_property
    def case(self) -> Case:
        return catalogue.select([self.name])[0].case()

    def load(self, threads: int | None = None) -> pipeline.Model:
        image = pipeline.ImageInput(pixel_format="nv12")
        return pipeline.load(self.case.path, image=image, threads=threads)

    def feeder(self, to_rgb: Callable[[Array, Size], Array]) -> Callable[[Array], Feeds]:
        """With the least arithmetic that each type of input needs."""
        [(name, sample)] = self.case.samples[0].items()
        size, is_real, is_signed = (
            sample.shape[2:0:-1],
            is_float(sample.dtype),
            sample.dtype == np.int8,
        )

        def feeds(frame: Array) -> Feeds:
            pixels = to_rgb(frame, size)[None]
            if is_real:
                return {name: pixels.astype(np.float32) * np.float32(1 / 127.5) - 1}
            return {name: (pixels ^ 128).view(np.int8) if is_signed else pixels}

        return feeds


SUBJECTS = tuple(map(Subject, ("blazeface", "vww", "mobilenet_v2_224_int8", "ssd")))
