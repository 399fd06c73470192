"""Importing this registers every operator."""

from pipeline.formats.onnx.operators import (
    activations,
    arithmetic,
    casting,
    constants,
    control,
    convolution,
    indexing,
    microsoft_quantized,
    normalisation,
    pooling,
    products,
    quantized,
    reductions,
    resizing,
    shaping,
)

__all__ = [
    "activations",
    "arithmetic",
    "casting",
    "constants",
    "control",
    "convolution",
    "indexing",
    "microsoft_quantized",
    "normalisation",
    "pooling",
    "products",
    "quantized",
    "reductions",
    "resizing",
    "shaping",
]
