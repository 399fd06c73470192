import numpy as np
import pytest

from pipeline.graph import ops

X = np.random.default_rng(0).normal(size=(2, 3, 4, 12)).astype(np.float32)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_move_between_depth_and_space(mode):
    spread = ops.depth_to_space(ops.constant(X), 2, mode)
    for row, column, depth in np.ndindex(2, 2, 3):
        block = row * 2 + column
        channel = block * 3 + depth if mode == "DCR" else depth * 4 + block
        np.testing.assert_array_equal(spread.value[:, row::2, column::2, depth], X[..., channel])
    np.testing.assert_array_equal(ops.space_to_depth(spread, 2, mode).value, X)


@pytest.mark.parametrize(("size", "before"), [(1, 0), (4, 1), (5, 2), (99, 49)])
def test_local_response_norm(size, before):
    result = ops.local_response_norm(ops.constant(X), size, bias=2, alpha=0.3, beta=0.75).value
    for channel in range(12):
        total = (X[..., max(channel - before, 0) : channel - before + size] ** 2).sum(-1)
        expected = X[..., channel] / (2 + 0.3 * total) ** 0.75
        np.testing.assert_allclose(result[..., channel], expected, 1e-5)
