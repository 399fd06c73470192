"""Deciding how a picture becomes a model's input: by the options and the model's metadata."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from memory import InvalidArgumentError, TensorInfo
from pipeline.cli.arrays import Step
from pipeline.cli.shapes import describe
from pipeline.cli.terminal import note
from pipeline.graph.program import Metadata
from pipeline.stream.preprocessing import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Fit,
    Preprocessor,
    picture_layouts,
)
from pipeline.stream.sources import read_frames

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class PictureOptions:
    mean: str | None
    std: str | None
    bgr: bool
    layout: str | None
    fit: Fit

    def steps(
        self, source: str, wanted: Mapping[str, TensorInfo], metadata: Metadata
    ) -> Iterator[Step]:
        (name, info), *others = wanted.items()
        if others:
            raise InvalidArgumentError(
                f"a picture fills one input: give the others of {describe(wanted)} with --input"
            )
        prepare = None
        for picture, timestamp in read_frames(source):
            # Not before the first frame: a source that cannot be read is the first thing to say.
            prepare = prepare or self._preprocessor(name, info, metadata)
            yield {name: prepare(picture)}, timestamp

    def _preprocessor(self, name: str, info: TensorInfo, metadata: Metadata) -> Preprocessor:
        """Says in a note what it chose."""
        layout = self._layout(name, info)
        mean, std, reason = self._normalisation(name, info, metadata)
        scaling = f"mean {_written(mean)}, std {_written(std)} ({reason})"
        if reason is None:
            info = TensorInfo(info.shape, info.dtype)
            pixels = f"pixels less {_written(mean)}" if any(mean) else "pixels as they are"
            scaling = f"{pixels} (assumed: see --mean and --std)"
        chosen = Preprocessor(info, layout, mean, std, self.bgr, self.fit)
        colours = "grey" if chosen.channels == 1 else "BGR" if self.bgr else "RGB"
        width, height = (chosen.extent(axis, 0) for axis in "wh")
        size = f"{self.fit} to {width or 'free'}×{height or 'free'}"
        resizing = size if width or height else "not resized (--shape sets a size)"
        note(f"input {name!r}: {colours}, {layout}, {resizing}, {scaling}")
        return chosen

    def _layout(self, name: str, info: TensorInfo) -> str:
        match [self.layout.lower()] if self.layout else picture_layouts(info):
            case [only]:
                return only
            case []:
                raise InvalidArgumentError(
                    f"input {name!r} is {info}, which is not a picture: give an .npy or .npz file"
                )
            case several:
                raise InvalidArgumentError(
                    f"input {name!r} is {info}: choose --layout {' or --layout '.join(several)}"
                )

    def _normalisation(
        self, name: str, info: TensorInfo, metadata: Metadata
    ) -> tuple[Numbers, Numbers, str | None]:
        """Mean, std and where they are from; from nowhere, they give the stored bytes directly."""
        takes_pixels = info.dtype.kind in "iu" and not info.quantization
        in_file = bool(metadata.mean and metadata.std) and not takes_pixels
        mean, std = (metadata.mean, metadata.std) if in_file else ((0.0,), (1.0,))
        if self.mean is not None or self.std is not None:
            if self.mean is not None:
                mean = _parse("--mean", self.mean, IMAGENET_MEAN, self.bgr)
            if self.std is not None:
                std = _parse("--std", self.std, IMAGENET_STD, self.bgr)
            if all(0 < value < 1 for value in std):
                raise InvalidArgumentError(
                    "--mean and --std are for pixels of 0 to 255, not 0 to 1: try --mean "
                    f"{_written(mean, 255)} --std {_written(std, 255)}"
                )
            return mean, std, "as given"
        if in_file:
            return mean, std, "from the model's metadata"
        if takes_pixels or info.dtype.itemsize == 1:
            return (128.0 if info.dtype == np.int8 else 0.0,), std, None
        raise InvalidArgumentError(
            f"the model does not say how to scale pixels for {name!r}: give --mean imagenet --std "
            "imagenet (most PyTorch models), --mean 127.5 --std 127.5 (-1 to 1), --std 255 "
            "(0 to 1), --std 1 (0 to 255), or your own"
        )


def _parse(option: str, text: str, imagenet: Numbers, bgr: bool) -> Numbers:
    if text.lower() == "imagenet":
        return imagenet[::-1] if bgr else imagenet
    try:
        return tuple(map(float, text.strip("()[]").replace(",", " ").split()))
    except ValueError as error:
        raise InvalidArgumentError(
            f"{option} {text}: expected a number, one for each channel as in 1,2,3, or imagenet"
        ) from error


def _written(values: Numbers, factor: float = 1) -> str:
    return ",".join(f"{value * factor:g}" for value in values)
