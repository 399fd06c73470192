"""Cheaper spellings of arithmetic that exporters write out."""

import numpy as np

from memory.dtypes import FLOAT32
from pipeline.graph import ops
from workloads.layers import Elementwise, Reduce
from workloads.nodes import Node, Tensor
from workloads.rewrite import Site


def simplify_arithmetic(node: Node, site: Site) -> Tensor | None:
    if not isinstance(node.layer, Elementwise) or node.output.dtype != FLOAT32:
        return None
    match node.layer.operator, node.inputs:
        case "maximum" | "minimum" | "add" | "multiply" as operator, (a, b) if a.is_constant:
            return ops.elementwise(operator, b, a)  # so that other rules need look only one way
        case "power", (x, exponent) if x.shape == node.output.shape:
            number = _number(exponent)
            return (
                x if number == 1 else x * x if number == 2 else x * x * x if number == 3 else None
            )
        case "divide", (x, divisor) if divisor.is_constant:
            return _as_product(x, divisor)
        case "divide", (x, divisor):
            return _standardized(x, divisor, site)
    return None


def _number(tensor: Tensor) -> float | None:
    return tensor.value.item() if tensor.is_constant and tensor.size == 1 else None


def _as_product(x: Tensor, divisor: Tensor) -> Tensor | None:
    """Only where the reciprocal is exact: a quotient may be floored or compared next."""
    fraction, exponent = np.frexp(divisor.value)
    exact = np.all(abs(fraction) == 0.5) and np.all(abs(exponent) < 100)
    return x * (1 / divisor) if exact else None


def _operands(tensor: Tensor, site: Site, operator: str) -> tuple[Tensor, ...]:
    return tensor.sources if site.producer(tensor) and tensor.layer == Elementwise(operator) else ()


def _mean_of(tensor: Tensor, site: Site) -> tuple[Tensor, int] | None:
    """(x, axis) if `tensor` is the mean of x along that axis."""
    match _operands(tensor, site, "divide") or _operands(tensor, site, "multiply"):
        case (total, amount) if site.producer(total) and isinstance(layer := total.layer, Reduce):
            (x,), axis = total.sources, layer.axes[0]
            count = x.shape[axis] if tensor.layer == Elementwise("divide") else 1 / x.shape[axis]
            if layer == Reduce("sum", (axis,)) and _number(amount) == count:
                return x, axis
    return None


def _standardized(centred: Tensor, deviation: Tensor, site: Site) -> Tensor | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x))²) + ε), as exporters spell a layer norm."""
    match _operands(centred, site, "subtract"), _operands(deviation, site, "sqrt"):
        case (x, mean), (guarded,):
            match _operands(guarded, site, "add"), _mean_of(mean, site):
                case (variance, epsilon), (source, axis) if source is x:
                    squares, along = _mean_of(variance, site) or (x, -1)
                    is_square = _operands(squares, site, "multiply") == (centred, centred)
                    number = _number(epsilon)
                    if (
                        along == axis
                        and is_square
                        and number is not None
                        and epsilon.ndim <= x.ndim
                    ):
                        return ops.standardize(x, axis, number)
    return None
