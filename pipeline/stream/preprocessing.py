"""From a picture to a model's input, with Pillow and NumPy."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from memory import Array, InvalidArgumentError, TensorInfo, is_float
from memory.tensor_info import FREE
from pipeline.stream.errors import from_extra
from pipeline.stream.quantisation import to_stored

with from_extra("camera"):
    from PIL import Image, ImageOps

Fit: TypeAlias = Literal["stretch", "crop"]

LAYOUTS = ("nhwc", "nchw", "hwc", "chw", "nhw", "hw")
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


def picture_layouts(info: TensorInfo) -> list[str]:
    """The likeliest readings of a shape as grey or colour pictures: none, one, or a real doubt."""

    def fits(layout: str, channels: tuple[int, ...]) -> bool:
        extents = dict(zip(layout, info.shape, strict=True))
        return (
            extents.get("c", 1) in channels
            and all(extents[axis] == FREE or extents[axis] > 1 for axis in "hw")
            and (layout != "nhw" or extents["n"] in (1, FREE))
            # Two free extents alone are far more often a batch of sequences.
            and (layout != "hw" or info.is_static)
        )

    ranked = [layout for layout in LAYOUTS if len(layout) == info.ndim]
    for channels in ((3,), (1,), (FREE,)):
        if found := [layout for layout in ranked if fits(layout, channels)]:
            return [layout for layout in found if layout != "nhw" or "chw" not in found]
    return []


@dataclass(frozen=True)
class Preprocessor:
    """Resizes a picture, and gives (pixel - mean) / std in the layout and type of `info`.

    `mean` and `std` are in units of 0 to 255 and in the model's channel order. A free height or
    width takes the picture's own, and a fixed batch is filled with copies.
    """

    info: TensorInfo
    layout: str
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    fit: Fit = "stretch"

    def __post_init__(self) -> None:
        if self.layout not in LAYOUTS or len(self.layout) != self.info.ndim:
            raise InvalidArgumentError(f"{self.layout!r} is not a layout of {self.info}")
        if self.channels not in (1, 3):
            raise InvalidArgumentError(
                f"a picture has 1 or 3 channels, but {self.info} as {self.layout} has "
                f"{self.channels}"
            )
        if not is_float(self.info.dtype) and self.info.dtype.kind not in "iu":
            raise InvalidArgumentError(f"{self.info} cannot hold a picture")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.channels) or not np.isfinite(values).all():
                raise InvalidArgumentError(
                    f"{name}: expected one finite number, or one for each of the {self.channels} "
                    f"channels, got {values}"
                )
        if not all(self.std):
            raise InvalidArgumentError(f"std: expected no zeros, got {self.std}")

    def extent(self, axis: str, if_free: int) -> int:
        declared = self.info.shape[self.layout.index(axis)] if axis in self.layout else 1
        return if_free if declared == FREE else declared

    @property
    def channels(self) -> int:
        return self.extent("c", 3)

    def __call__(self, picture: Image.Image) -> Array:
        size = self.extent("w", picture.width), self.extent("h", picture.height)
        picture = picture.convert("L" if self.channels == 1 else "RGB")
        if self.fit == "crop":
            picture = ImageOps.fit(picture, size, Image.Resampling.BILINEAR)
        else:
            picture = picture.resize(size, Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(picture, np.float32))[..., :: -1 if self.bgr else 1]
        real = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        batch = np.broadcast_to(real, (self.extent("n", 1), *real.shape))
        return to_stored(np.einsum(f"nhwc->{self.layout}", batch), self.info)
