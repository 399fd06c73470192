import numpy as np
import pytest

from pipeline.graph import ops

# The second box overlaps the first by exactly a half; the third has its corners swapped.
BOXES = ops.constant([[[0, 0, 1, 2], [0, 0, 1, 1], [6, 6, 5, 5], [5, 5, 6, 6]]], np.float32)
SCORES = ops.constant([[[0.9, 0.8, 0.5, 0.5], [0, 0.25, 0, 0.75]]], np.float32)


@pytest.mark.parametrize(("largest", "order"), [(True, [1, 3, 4]), (False, [0, 2, 4])])
def test_top_k_breaks_ties_by_the_lower_index(largest, order):
    x = np.array([[0], [200], [0], [200], [7]], np.uint8)
    values, indices = ops.top_k(ops.constant(x), 3, 0, largest=largest)
    assert indices.value[:, 0].tolist() == order
    np.testing.assert_array_equal(values.value, x[order])


@pytest.mark.parametrize(
    ("exclusive", "reverse", "expected"),
    [(0, 0, [1, 3, 7]), (1, 0, [0, 1, 3]), (0, 1, [7, 6, 4]), (1, 1, [6, 4, 0])],
)
def test_cumsum(exclusive, reverse, expected):
    sums = ops.cumsum(ops.constant([[1, 2, 4]]), -1, exclusive=exclusive, reverse=reverse)
    assert sums.value.tolist() == [expected]


@pytest.mark.parametrize("x", [[[0, 0.5, 0], [np.nan, 0, -1]], [False], 3, np.zeros((0, 2))])
def test_nonzero_lists_coordinates_and_counts_them(x):
    coordinates, count = ops.nonzero(ops.constant(x))
    np.testing.assert_array_equal(coordinates.value[: count.value], np.argwhere(x))


@pytest.mark.parametrize(
    ("iou", "score", "rows"),
    [
        (0.5, 0.25, [(0, 0), (0, 1), (0, 2), (1, 3)]),
        (ops.just_below(0.5), ops.just_below(0.25), [(0, 0), (0, 2), (1, 3), (1, 1)]),
        (0.5, ops.just_below(0), [(0, 0), (0, 1), (0, 2), (1, 3), (1, 1), (1, 0)]),
    ],
)
def test_suppression_at_its_thresholds(iou, score, rows):
    listed, count = ops.non_max_suppression(BOXES, SCORES, 2**62, iou, score).listed()
    assert listed.value[: count.value].tolist() == [[0, *row] for row in rows]


def test_soft_suppression_lowers_scores():
    picks = ops.non_max_suppression(BOXES, SCORES, 3, 0.9, sigma=0.125)
    assert picks.indices.value[0, 0].tolist() == [0, 2, 1]
    np.testing.assert_allclose(picks.scores.value[0, 0], [0.9, 0.5, 0.8 / np.e], 1e-6)
