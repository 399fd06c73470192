"""Scattering, ranking and running sums."""

from typing import Any

import numpy as np

from memory import Array
from workloads.layers import CumulativeSum, Gather, NonMaxSuppression, Scatter, TopK
from workloads.reference.movement import gather
from workloads.reference.numbers import widened
from workloads.reference.registry import defines

_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@defines(Scatter)
def scatter(layer: Scatter, x: Array, indices: Array, updates: Array) -> Array:
    rows = gather(Gather(0), np.arange(len(x)), indices)
    result = x.copy()
    if layer.reduction == "none":
        result[rows] = updates
    else:
        _COMBINERS[layer.reduction].at(result, rows, updates)
    return result


@defines(TopK)
def top_k(layer: TopK, x: Array) -> tuple[Array, Array]:
    if layer.largest:  # negating would misplace NaN and unsigned numbers
        order = x.shape[-1] - 1 - np.argsort(widened(x)[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(widened(x), kind="stable")
    indices = order[..., : layer.k]
    return np.take_along_axis(x, indices, -1), indices


@defines(CumulativeSum)
def cumulative_sum(layer: CumulativeSum, x: Array) -> Array:
    return np.cumsum(widened(x), layer.axis)


@defines(NonMaxSuppression)
def non_max_suppression(
    layer: NonMaxSuppression, boxes: Array, scores: Array, most_overlap: Array, least_score: Array
) -> tuple[Array, Array, Array]:
    indices = np.zeros((*scores.shape[:2], layer.limit), np.int64)
    picked_scores = np.zeros(indices.shape, np.float32)
    counts = np.zeros(scores.shape[:2], np.int64)
    for batch, category in np.ndindex(counts.shape):
        picks = _picks(layer, boxes[batch], scores[batch, category], most_overlap, least_score)
        counts[batch, category] = len(picks)
        indices[batch, category, : len(picks)] = list(picks)
        picked_scores[batch, category, : len(picks)] = list(picks.values())
    return indices, picked_scores, counts


def _picks(
    layer: NonMaxSuppression, boxes: Array, scores: Array, most_overlap: Array, least_score: Array
) -> dict[int, float]:
    """Scores by index, in the order of picking."""
    picks: dict[int, float] = {}
    lowered, queued = scores.copy(), scores.copy()
    while len(picks) < layer.limit and (candidates := np.flatnonzero(queued > least_score)).size:
        best = candidates[queued[candidates].argmax()]
        if queued[best] != lowered[best]:
            queued[best] = lowered[best]
            continue
        picks[int(best)] = queued[best]
        overlaps = _overlaps(boxes, best)
        if layer.sigma:
            with np.errstate(invalid="ignore"):
                lowered *= np.exp(-0.5 / layer.sigma * overlaps * overlaps)
        queued[overlaps > most_overlap] = queued[best] = -np.inf
    return picks


def _overlaps(boxes: Array, index: int) -> Any:
    """Each box's intersection over union with one of them, or zero where they share no area."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high, high[index]) - np.maximum(low, low[index]), 0).prod(1)
    return np.where(shared > 0, shared / (areas + areas[index] - shared), 0)
