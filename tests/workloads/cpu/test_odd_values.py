"""The results that docs/limits.md states, on both back ends."""

import numpy as np
import pytest

import pipeline
from pipeline import ops
from tests.support.guards import SIDES, guard_pages


def results(bench, *outputs):
    bench.check(*outputs)
    return [y.tolist() for y in bench.results.values()]


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_division_by_zero_and_overflow(bench, dtype):
    low, bits = np.iinfo(dtype).min, np.iinfo(dtype).bits
    a, b = (bench.given(np.array(x, dtype)) for x in ([7, -7, 0, low], [0, 0, 0, -1]))
    far = bench.given(np.full(4, bits, dtype))
    shifts = (ops.elementwise(name, a, far) for name in ("left_shift", "right_shift"))
    assert results(bench, a / b, a // b, a % b, *shifts) == [
        *[[0, 0, 0, low]] * 2,
        *[[0, 0, 0, 0]] * 2,
        [0, -1, 0, -1],
    ]


def test_floats_that_fit_no_integer(bench):
    x = bench.given(np.array([np.nan, np.inf, -3e38, -1.9], np.float32))
    assert results(bench, x.astype("int32"), ops.quantize(x, 1.0, 0, "int8")) == [
        [0, 2**31 - 1, -(2**31), -1],
        [-128, 127, -128, -2],
    ]


def test_empty_tensors_and_scalars(bench):
    empty, scalar = bench.input((2, 0)), bench.given(np.float32(3))
    reduced = (ops.reduce(name, empty, 1) + scalar for name in ("sum", "prod", "max"))
    product = ops.matmul(empty, bench.input((0, 1)))
    assert results(bench, *reduced, product, empty * scalar, scalar * scalar) == [
        *([3, 3], [4, 4], [-np.inf, -np.inf]),
        *([[0], [0]], [[], []], 9),
    ]


@pytest.mark.parametrize(
    "build",
    [
        lambda x, at: ops.take(x, at),
        lambda x, at: ops.take(x, at, 1),
        lambda x, at: ops.gather_nd(x, ops.reshape(at, (1, 2))),
        lambda x, at: ops.scatter_nd(x, ops.reshape(at, (2, 1)), np.ones((2, 5), np.float32)),
        lambda x, at: ops.scatter_elements(x, ops.reshape(at, (1, 2)), np.ones((1, 2), np.float32)),
    ],
    ids=["rows", "columns", "points", "scattered rows", "scattered elements"],
)
@pytest.mark.parametrize("side", SIDES)
def test_an_index_out_of_range(bench, build, side):
    bench.graph.output("y", build(bench.input((5, 5)), bench.given(np.array([4, -5]))))
    for backend in (bench.backend, "reference"):
        with guard_pages(side):
            model = pipeline.load(bench.graph, backends=[backend])
            before = model.run_sync(bench.feeds)
            for index in (5, -6, 2**32, 2**62, 2**63 - 1, -(2**63)):
                with pytest.raises(pipeline.ExecutionError, match="out of range"):
                    model.run_sync(bench.feeds | {"input1": np.array([0, index])})
            np.testing.assert_equal(model.run_sync(bench.feeds), before)
