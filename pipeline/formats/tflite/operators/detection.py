"""Non-maximum suppression, and the post-processing of SSD detectors."""

from pipeline.formats.tflite.custom import flexbuffer
from pipeline.formats.tflite.operators.constants import integer
from pipeline.formats.tflite.registry import Call, Sees, operator
from pipeline.graph import ops
from pipeline.graph.ops.shaping import resized
from workloads.nodes import Tensor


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
    indices, kept = (resized(ops.squeeze(t, (0, 1)), integer(limit)) for t in picks[:2])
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
    return ops.detection_post_process(
        encodings,
        scores,
        anchors,
        num_classes=num_classes,
        max_detections=max_detections,
        score_threshold=nms_score_threshold,
        iou_threshold=nms_iou_threshold,
        scales=(y_scale, x_scale, h_scale, w_scale),
        max_classes_per_detection=max_classes_per_detection,
        detections_per_class=detections_per_class if use_regular_nms else None,
        quantization=[info.quantization if info else None for info in call.inputs],
    )
