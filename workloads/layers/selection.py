"""Layers whose results depend on the order of elements: scattering, ranking and running sums."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from memory import TensorInfo
from memory.dtypes import FLOAT32, INT64
from memory.frozen import frozen
from workloads.layers.base import (
    Layer,
    expect,
    listing,
    require,
    require_axis,
    require_one_type,
    with_extent,
)

Combiner: TypeAlias = Literal["none", "add", "mul", "max", "min"]


@frozen
class Scatter(Layer):
    """Inputs: x [rows, width], int64 indices [n], updates [n, width].

    The result is x with each update in turn combined into its row. Indices are as `Gather`'s.
    """

    reduction: Combiner = "none"

    def __post_init__(self) -> None:
        require(self.reduction in get_args(Combiner), f"cannot scatter by {self.reduction!r}")

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        x, indices, updates = expect(inputs, 3)
        require_one_type([x, updates])
        fits = x.ndim == 2 and indices.ndim == 1 and updates.shape == (indices.size, x.shape[1])
        require(
            fits and indices.dtype == INT64,
            f"expected [rows, width], int64[n] and [n, width], got {listing(inputs)}",
        )
        return [x]


@frozen
class TopK(Layer):
    """The `k` largest or smallest along the last axis, best first, and their int64 indices.

    Of equal elements the earlier comes first. NaN is larger than any number.
    """

    k: int
    largest: bool = True

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = expect(inputs, 1)
        require(x.ndim and 0 <= self.k <= x.shape[-1], f"cannot take the top {self.k} of {x}")
        values = with_extent(x, x.ndim - 1, self.k)
        return [values, TensorInfo(values.shape, INT64)]


@frozen
class CumulativeSum(Layer):
    axis: int

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = expect(inputs, 1)
        require_axis(self.axis, x)
        require(x.dtype.kind != "b", f"expected numbers, got {x}")
        return [x]


@frozen
class NonMaxSuppression(Layer):
    """Picks up to `limit` boxes for each batch and class, best first and the earlier of equals.

    Inputs, all float32: boxes [batch, n, 4] as two opposite corners, scores [batch, classes, n],
    and scalar thresholds of overlap and of score. A box can be picked while its score is above
    the one, and its intersection over union with no picked box is above the other. With a positive
    `sigma`, each pick also multiplies the other scores by exp(-overlap² / (2 sigma)). A box
    learns of that when its turn comes, and waits for another if its score has changed.

    Outputs: int64 indices and their scores, both [batch, classes, limit] and padded with zeros,
    and int64 counts [batch, classes].
    """

    limit: int
    sigma: float = 0.0

    def __post_init__(self) -> None:
        require(self.limit >= 0 and self.sigma >= 0, f"expected no negative parameter in {self}")

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        boxes, scores, *thresholds = expect(inputs, 4)
        fits = scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
        require(
            fits and all(info.shape == () for info in thresholds),
            f"expected [batch, n, 4], [batch, classes, n] and two scalars, got {listing(inputs)}",
        )
        require(
            all(info.dtype == FLOAT32 for info in inputs),
            f"expected float32, got {listing(inputs)}",
        )
        picks = with_extent(scores, 2, self.limit)
        return [TensorInfo(picks.shape, INT64), picks, TensorInfo(scores.shape[:2], INT64)]
