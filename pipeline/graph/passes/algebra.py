"""Cheaper spellings of arithmetic that exporters write out."""

import numpy as np

from memory.dtypes import FLOAT32
from pipeline.graph import ops
from workloads.layers import Convolution, Elementwise, MatMul, Reduce
from workloads.nodes import Node, Tensor
from workloads.rewrite import Site

_FURTHEST_SUM = 8


def simplify_arithmetic(node: Node, site: Site) -> Tensor | None:
    if not isinstance(node.layer, Elementwise) or node.output.dtype != FLOAT32:
        return None
    match node.layer.operator, node.inputs:
        case "maximum" | "minimum" | "add" | "multiply" as operator, (a, b) if a.is_constant:
            # So that other rules need look only one way.
            return (
                _scaled(b, a, site) if operator == "multiply" else ops.elementwise(operator, b, a)
            )
        case "power", (x, exponent) if x.shape == node.output.shape:
            number = _number(exponent)
            return (
                x if number == 1 else x * x if number == 2 else x * x * x if number == 3 else None
            )
        case "divide", (x, divisor) if divisor.is_constant:
            if not _has_reciprocal(divisor, exactly=not _is_rounded(x, site)):
                return None
            return _scaled(x, 1 / divisor, site)
        case "multiply", (x, gain) if gain.is_constant:
            return _scaled(x, gain, site)
        case "divide", (x, divisor):
            return _standardized(x, divisor, site)
    return None


def _number(tensor: Tensor) -> float | None:
    return tensor.value.item() if tensor.is_constant and tensor.size == 1 else None


def _has_reciprocal(divisor: Tensor, *, exactly: bool) -> bool:
    fraction, exponent = np.frexp(divisor.value)
    fits = abs(fraction) == 0.5 if exactly else np.isfinite(fraction) & (fraction != 0)
    return bool(np.all(fits) and np.all(abs(exponent) < 40))


def _is_rounded(x: Tensor, site: Site) -> bool:
    """Whether it follows from a sum of float products, which no two engines round alike.

    Other arithmetic stays as it is written, since it may be floored or compared next.
    """
    for _ in range(_FURTHEST_SUM):
        if not site.producer(x, Elementwise):
            break
        x = x.sources[0]
    return bool(site.producer(x, Convolution, MatMul))


def _scaled(x: Tensor, gain: Tensor, site: Site) -> Tensor:
    match _operands(x, site, "multiply"):
        case (y, earlier) if earlier.is_constant and site.sole_producer(x) and _is_rounded(y, site):
            if all(_has_reciprocal(each, exactly=False) for each in (earlier, gain)):
                return y * (earlier * gain)
    return x * gain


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
