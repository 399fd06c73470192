"""Experimental operators that opset 10 dropped. Older exports have them, and ONNX Runtime too."""

from pipeline.formats.onnx.operators.common import Floats, Ints, along
from pipeline.formats.onnx.operators.shaping import slice_
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from workloads.layers.base import require
from workloads.nodes import Tensor

operator("DynamicSlice")(slice_)


@operator("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@operator("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return ops.tanh(x * beta) * alpha


@operator("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return ops.softplus(x * beta) * alpha


@operator("ImageScaler")
def image_scaler(x: Tensor, *, bias: Floats = (0.0,), scale: float = 1.0) -> Tensor:
    return x * scale + along(ops.constant(bias, x.dtype), 1, x.ndim)


@operator("Crop")
def crop(x: Tensor, *, border: Ints, scale: Ints = ()) -> Tensor:
    (left, top, right, bottom), (_, _, height, width) = border, x.shape
    rows, columns = scale or (height - top - bottom, width - left - right)
    fits = min(*border, rows, columns) >= 0 and top + rows <= height and left + columns <= width
    require(fits, f"a border of {border} around {rows}×{columns} does not fit {x.shape}")
    return ops.sliced(x, {2: slice(top, top + rows), 3: slice(left, left + columns)})
