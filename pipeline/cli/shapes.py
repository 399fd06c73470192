"""Choosing the extents that a model leaves free, and making up inputs of them."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from memory import Array, InvalidArgumentError, Shape, TensorInfo, is_float
from memory.tensor_info import FREE


def split_name(text: str, inputs: Mapping[str, TensorInfo]) -> tuple[str | None, str]:
    """NAME=VALUE as its two parts. Text that does not start with an input's name is all value."""
    for name in sorted(inputs, key=len, reverse=True):
        if text.startswith(f"{name}="):
            return name, text[len(name) + 1 :]
    return None, text


def describe(tensors: Mapping[str, TensorInfo]) -> str:
    return ", ".join(f"{name!r} {info}" for name, info in tensors.items())


def parse_shapes(texts: Iterable[str], inputs: Mapping[str, TensorInfo]) -> dict[str, Shape]:
    """Reads NAME=1x3x480x640. Without a name, a shape is for each free input that admits it."""
    shapes: dict[str, Shape] = {}
    for text in texts:
        named, extents = split_name(text, inputs)
        parts = re.split(r"\s*[x×,]\s*", extents.strip("()[], ").lower())
        if not all(part.isdecimal() and int(part) > 0 for part in parts):
            raise InvalidArgumentError(
                f"--shape {text}: expected extents such as 1x3x480x640, after NAME= for one of "
                f"the inputs {describe(inputs)}"
            )
        shape = tuple(map(int, parts))
        candidates = inputs if named is None else {named: inputs[named]}
        fitting = [name for name, info in candidates.items() if info.admits(shape)]
        if not fitting:
            raise InvalidArgumentError(f"--shape {text} does not fit {describe(candidates)}")
        shapes = dict.fromkeys(fitting, shape) | shapes | ({named: shape} if named else {})
    return shapes


def with_shapes(
    inputs: Mapping[str, TensorInfo], shapes: Mapping[str, Shape]
) -> dict[str, TensorInfo]:
    return {
        name: TensorInfo(shapes.get(name, info.shape), info.dtype, info.quantization)
        for name, info in inputs.items()
    }


def with_batch(inputs: Mapping[str, TensorInfo], batch: int = 1) -> dict[str, TensorInfo]:
    """Fixes each input's one free extent at `batch`. Several in one input need the user's word."""
    if open_ended := {name: info for name, info in inputs.items() if info.shape.count(FREE) > 1}:
        raise InvalidArgumentError(
            f"choose the free extents of {describe(open_ended)} with --shape NAME=AxBx..."
        )
    shapes = {
        name: tuple(batch if extent == FREE else extent for extent in info.shape)
        for name, info in inputs.items()
    }
    return with_shapes(inputs, shapes)


def made_up(info: TensorInfo) -> Array:
    """Seeded noise to time a model on. Plain integers, likely indices or masks, are all 1."""
    random = np.random.default_rng(0)
    if is_float(info.dtype):
        return np.asarray(random.random(info.shape), info.dtype)
    if info.quantization or info.dtype == np.uint8:
        limits = np.iinfo(info.dtype)
        return np.asarray(random.integers(limits.min, limits.max, info.shape), info.dtype)
    return np.ones(info.shape, info.dtype)
