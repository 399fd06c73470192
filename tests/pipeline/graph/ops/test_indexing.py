import numpy as np
import pytest

from memory import InvalidArgumentError
from pipeline.graph import ops

X = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
COMBINE = {"none": lambda _, new: new, "add": np.add, "mul": np.multiply, "max": max, "min": min}


def random_indices(shape, extents, seed=0):
    return np.random.default_rng(seed).integers(np.negative(extents), extents, shape)


@pytest.mark.parametrize(("batch_dims", "depth"), [(0, 0), (0, 1), (0, 4), (1, 2), (2, 1), (2, 2)])
def test_gather_nd_reads_the_addressed_slices(batch_dims, depth):
    places = (*X.shape[:batch_dims], 6)
    indices = random_indices((*places, depth), np.array(X.shape[batch_dims:][:depth], int))
    result = ops.gather_nd(ops.constant(X), indices, batch_dims).value
    for place in np.ndindex(places):
        np.testing.assert_array_equal(result[place], X[(*place[:-1], *indices[place])])


@pytest.mark.parametrize("axis", [0, 2, -1])
def test_take_along_axis_accepts_shorter_indices(axis):
    indices = random_indices((2, 2, 3, 4), X.shape[axis])
    result = ops.take_along_axis(ops.constant(X), indices, axis).value
    for place in np.ndindex(indices.shape):
        source = list(place)
        source[axis] = indices[place]
        assert result[place] == X[tuple(source)]


@pytest.mark.parametrize("reduction", COMBINE)
def test_scatters_apply_repeated_indices_in_order(reduction):
    x, updates = X[0, 0], X[1, :, 0] - 70
    rows = [1, -3, 0]
    expected = x.copy()
    for (i, column), update in np.ndenumerate(updates):
        expected[rows[i], column] = COMBINE[reduction](expected[rows[i], column], update)
    by_row = ops.scatter_nd(ops.constant(x), np.c_[rows], updates, reduction)
    by_element = ops.scatter_elements(
        ops.constant(x), np.tile(np.c_[rows], 5), updates, 0, reduction
    )
    np.testing.assert_array_equal(by_row.value, expected)
    np.testing.assert_array_equal(by_element.value, expected)


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize(
    "build",
    [
        lambda x, i: ops.gather_nd(x, [[1, i]]),
        lambda x, i: ops.take_along_axis(x, [[i]], 1),
        lambda x, i: ops.scatter_nd(x, [[1, i]], [0]),
        lambda x, i: ops.scatter_elements(x, [[i]], [[0]], 1),
    ],
)
def test_an_index_outside_its_own_axis_fails(build, index):
    with pytest.raises(InvalidArgumentError, match=f"index {index} is out of range"):
        _ = build(ops.constant(np.zeros((4, 3))), index).value


def test_one_hot_leaves_stray_indices_off():
    result = ops.one_hot(ops.constant([2, -1, 0, 3]), 3, 5, 1, axis=0)
    assert result.value.tolist() == [[1, 1, 5, 1], [1, 1, 1, 1], [5, 1, 1, 1]]
