"""Non-maximum suppression, and the post-processing of SSD detectors."""

import numpy as np

from memory.dtypes import FLOAT32
from pipeline.formats.tflite.custom import flexbuffer
from pipeline.formats.tflite.operators.constants import integer
from pipeline.formats.tflite.quantised import real
from pipeline.formats.tflite.registry import Call, Sees, operator
from pipeline.graph import ops
from workloads.layers.base import require
from workloads.nodes import Tensor


def _resized(x: Tensor, extent: int, axis: int = 0) -> Tensor:
    """`x` cut, or padded with zeros, to `extent` along `axis`."""
    return ops.pad(x, [(0, extent - n if a == axis else 0) for a, n in enumerate(x.shape)])


@operator("NON_MAX_SUPPRESSION_V5")
def soft_suppression(
    boxes: Tensor, scores: Tensor, limit: Tensor, iou: Tensor, score: Tensor, sigma: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    picks = ops.non_max_suppression(
        ops.expand_dims(boxes, 0),
        ops.expand_dims(scores, (0, 1)),
        integer(limit),
        ops.just_below(iou.value.item()),
        score,
        sigma=sigma.value.item(),
    )
    indices, kept = (_resized(ops.squeeze(t, (0, 1)), integer(limit)) for t in picks[:2])
    return indices, kept, ops.reshape(picks.counts, ())


@operator("NON_MAX_SUPPRESSION_V4")
def suppression(
    boxes: Tensor, scores: Tensor, limit: Tensor, iou: Tensor, score: Tensor
) -> tuple[Tensor, Tensor]:
    indices, _, count = soft_suppression(boxes, scores, limit, iou, score, ops.constant(0.0))
    return indices, count


@operator("TFLite_Detection_PostProcess", sees=Sees.STORED, parse=flexbuffer)
def detection_post_process(
    encodings: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
    call: Call,
) -> list[Tensor]:
    """Boxes as (top, left, bottom, right), classes and scores, padded with zeros, and a count."""
    fits = encodings.ndim == scores.ndim == 3 and encodings.shape[0] == scores.shape[0] == 1
    require(
        fits and scores.shape[2] - num_classes in (0, 1),
        f"expected one image's boxes and {num_classes} classes' scores, with or without the "
        f"background's; got {encodings.shape} and {scores.shape}",
    )
    scales = np.repeat(np.array([y_scale, x_scale, h_scale, w_scale], FLOAT32), scores.shape[1])
    coordinates = _planes(ops.sliced(ops.squeeze(encodings, 0), {1: slice(4)}))
    boxes = _decoded(
        real(coordinates, call.inputs[0]) / scales, _planes(real(anchors, call.inputs[2]))
    )
    scores = ops.sliced(ops.squeeze(scores, 0), {1: slice(-num_classes, None)})

    def suppress(stored_scores: Tensor, limit: int) -> ops.Picks:
        return ops.non_max_suppression(
            ops.expand_dims(boxes, 0),
            ops.reshape(real(stored_scores, call.inputs[1]), (1, -1, boxes.shape[0])),
            limit,
            nms_iou_threshold,
            ops.just_below(nms_score_threshold),
        )

    if use_regular_nms:
        picks = suppress(ops.transpose(scores), min(detections_per_class, max_detections))
        chosen, classes, best, count = _best_of_all_classes(picks, max_detections)
        per_box = 1
    else:
        picks = suppress(ops.reduce("max", scores, 1), max_detections)
        chosen, count = ops.reshape(picks.indices, [-1]), ops.reshape(picks.counts, [1])
        best, classes = ops.top_k(
            ops.take(scores, chosen), min(max_classes_per_detection, num_classes)
        )
        best, per_box = real(best, call.inputs[1]), max_classes_per_detection

    found = ops.broadcast_to(ops.expand_dims(ops.take(boxes, chosen), 1), (*best.shape, 4))
    filled = count > np.arange(chosen.size)

    def listed(x: Tensor) -> Tensor:
        x = ops.where(ops.expand_dims(filled, range(1, x.ndim)), x.astype(FLOAT32), 0)
        x = ops.reshape(_resized(x, per_box, 1), (1, -1, *x.shape[2:]))
        return _resized(x, max_detections * max_classes_per_detection, 1)

    return [listed(found), listed(classes), listed(best), count]


def _planes(rows: Tensor) -> Tensor:
    """Each column in turn, along one axis, so that arithmetic on them fills whole vectors."""
    return ops.reshape(ops.transpose(rows), [-1])


def _decoded(encodings: Tensor, anchors: Tensor) -> Tensor:
    """Corners [n, 4] from planes of y, x, height and width."""
    shifts, growths = ops.split(encodings, 2)
    centres, sizes = ops.split(anchors, 2)
    middles, halves = shifts * sizes + centres, ops.exp(growths) * (sizes * 0.5)
    return ops.transpose(ops.reshape(ops.concat([middles - halves, middles + halves]), (4, -1)))


def _best_of_all_classes(picks: ops.Picks, limit: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Box indices [n], classes and scores [n, 1], and how many of the n are not padding."""
    scores = ops.reshape(ops.where(picks.filled, picks.scores, -np.inf), [-1])
    best, places = ops.top_k(scores, min(limit, scores.size))
    _, classes, per_class = picks.indices.shape
    owners = ops.take(np.repeat(np.arange(classes), per_class), places)
    count = ops.minimum(ops.reduce("sum", picks.counts, 1), limit)
    chosen = ops.take(ops.reshape(picks.indices, [-1]), places)
    return chosen, ops.expand_dims(owners, 1), ops.expand_dims(best, 1), count
