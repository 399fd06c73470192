"""Pictures and video frames as upright 8-bit RGB."""

import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.stream.errors import SourceError, from_extra

with from_extra("camera"):
    from PIL import Image, ImageOps, UnidentifiedImageError


class Frame(NamedTuple):
    picture: Image.Image
    timestamp: float | None = None
    """Seconds into a video. A still picture has none."""


def read_frames(source: str | Path) -> Generator[Frame]:
    """The one frame of a picture, or each frame of a video file, camera device or URL."""
    if is_picture(source):
        yield Frame(read_picture(source))
    else:
        yield from _decode(os.fspath(source))


def is_picture(source: str | Path) -> bool:
    """Whether `source` is a file that holds a still picture, whatever its name."""
    if not Path(source).is_file():
        return False
    try:
        with Image.open(source) as opened:
            # A camera's JPEG with an embedded preview opens as MPO, and counts as animated.
            moving = getattr(opened, "is_animated", False) and opened.format != "MPO"
            return not moving and opened.format != "MPEG"
    except UnidentifiedImageError:
        return False
    except (OSError, Image.DecompressionBombError) as error:
        raise SourceError(f"cannot read {source}: {error}") from error


def read_picture(path: str | Path) -> Image.Image:
    """Turned as its EXIF tag says, and laid on white where it is transparent."""
    try:
        with Image.open(path) as opened:
            picture = _eight_bit(ImageOps.exif_transpose(opened))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SourceError(f"cannot read the picture {path}: {error}") from error
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGB")


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey levels at 255, where they need scaling."""
    if picture.mode != "F" and not picture.mode.startswith("I"):
        return picture
    levels, white = np.asarray(picture), 1 if picture.mode == "F" else 65535
    if not 0 <= levels.min() <= levels.max() <= white:
        raise ValueError(f"expected levels of 0 to {white}, got {levels.min()} to {levels.max()}")
    return Image.fromarray(np.rint(levels * (255 / white)).astype(np.uint8))


def _decode(source: str) -> Generator[Frame]:
    with from_extra("camera"):
        import av

    shown = re.sub(r"(?<=://)[^/]*@", "", source)  # a URL may hold a password
    # FFmpeg would take the "12" of a file named 12:30.mp4 for a protocol.
    location = source if "://" in source else str(Path(source).absolute())
    try:
        with av.open(location) as container:
            # FFmpeg offers to draw any text file as a video of a terminal.
            if not container.streams.video or container.format.name == "tty":
                raise SourceError(f"{shown} holds no picture or video")
            index = None
            for index, frame in enumerate(container.decode(video=0)):
                picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
                rate = container.streams.video[0].guessed_rate or 1
                time = float(index / rate) if frame.pts is None else frame.time
                yield Frame(picture.rotate(frame.rotation, expand=True), time)
            if index is None:
                raise SourceError(f"{shown} has no frames")
    except av.FFmpegError as error:
        raise SourceError(f"cannot read {shown} as a picture or video: {error.strerror}") from None
