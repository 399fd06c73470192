"""Windows over three axes, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.onnx_models import Fed, assert_agrees, single_node, sweep

pytestmark = pytest.mark.usefixtures("between_guard_pages")


@sweep(8, 1)
def test_convolutions(draw, backends):
    window, extents = draw.window(3)
    groups, depth, filters = draw.choice((1, 3, 8), (2, 5, 3), (6, 1, 1))
    x_shape = (draw.int(1, 2), groups * depth, *extents)
    shape = (groups * filters, depth, *window["kernel_shape"])
    floats = Fed(draw.floats(*x_shape)), draw.floats(*shape), draw.floats(shape[0])
    assert_agrees(single_node("Conv", *floats, group=groups, **window), backends)
    x, w, *zero_points = (draw.integers(np.uint8, *s) for s in (x_shape, shape, (), ()))
    case = single_node("ConvInteger", Fed(x), w, *zero_points, group=groups, **window)
    assert_agrees(case, backends)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@sweep(4, 1)
def test_pools(draw, backends, kind):
    window, extents = draw.window(3, dilated=False)
    assert_agrees(single_node(kind, Fed(draw.floats(2, 5, *extents)), **window), backends)
