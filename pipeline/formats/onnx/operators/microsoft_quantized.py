"""ONNX Runtime's own quantised operators, which its quantiser and optimiser write."""

from collections.abc import Callable

from pipeline.formats.onnx.operators.quantized import dequantized, quantized
from pipeline.formats.onnx.registry import MICROSOFT, operator
from workloads.nodes import Tensor


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name, domain=MICROSOFT)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
    ) -> Tensor:
        y = function(dequantized(a, a_scale, a_zero_point), dequantized(b, b_scale, b_zero_point))
        return quantized(y, y_scale, y_zero_point, a.dtype)


_register_binary("QLinearAdd", Tensor.__add__)
_register_binary("QLinearMul", Tensor.__mul__)
