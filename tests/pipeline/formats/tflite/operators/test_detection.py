import numpy as np
import pytest
from flatbuffers import flexbuffers

import pipeline
from tests.support.tflite_cases import Cases, Draw
from tests.support.tflite_models import (
    Graph,
    LiteRT,
    Op,
    assert_agrees,
    model_bytes,
    result,
    run,
)

case = Cases()


@case("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")
def suppression(draw, kind):
    count = draw.int(1, 60)
    inputs = [draw.tensor((count, 4)), draw.tensor([count], 0, 1), draw.int(1, 30)]
    inputs += [draw.choice(0.0, 0.2, 0.5), draw.choice(0.0, 0.4)]
    if kind.endswith("4"):
        return Op(kind, inputs, [result(np.int32), result(np.int32)])
    outputs = [result(np.int32), result(), result(np.int32)]
    return Op(kind, [*inputs, draw.choice(0.0, 0.3)], outputs)


test_agrees_with_litert = case.test()


def post_process(draw, **options):
    boxes, classes = draw.int(2, 90), draw.int(1, 6)
    options = {
        "max_detections": draw.int(1, 25),
        "max_classes_per_detection": 1,
        "detections_per_class": draw.int(1, 8),
        "num_classes": classes,
        "nms_score_threshold": draw.choice(0.0, 0.6, 0.95),
        "nms_iou_threshold": draw.choice(0.1, 0.6),
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
    } | options
    inputs = [
        draw.tensor((1, boxes, draw.choice(4, 6))),
        draw.tensor((1, boxes, classes + draw.int(0, 1)), 0, 1),
        draw.tensor((boxes, 4), 0.2, 1).fixed(),
    ]
    outputs = [result() for _ in range(4)]
    return Op("TFLite_Detection_PostProcess", inputs, outputs, bytes(flexbuffers.Dumps(options)))


@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("dtype", "regular", "per_box"),
    [
        ("float32", False, 1),
        ("uint8", False, 1),
        ("float32", True, 1),
        ("uint8", True, 1),
        ("float32", False, 2),
    ],
)
def test_post_processing_agrees_with_litert(dtype, regular, per_box, backend):
    for seed in range(20 if backend == "reference" else 2):
        draw = Draw(dtype, seed)
        options = {"use_regular_nms": regular, "max_classes_per_detection": per_box}
        graph = Graph(post_process(draw, **options))
        data = model_bytes(graph)
        *ours, count = run(pipeline.load(data, backends=[backend]), *graph.samples)
        *theirs, their_count = LiteRT(data).run(*graph.samples)
        assert_agrees(count, their_count)
        # LiteRT leaves the entries that it does not fill as they were.
        filled = ours[2][0] > 0
        assert filled.sum() >= count[0] - 1 and not filled[int(count[0]) * per_box :].any()
        for mine, peers in zip(ours, theirs, strict=True):
            assert_agrees(mine[:, filled], peers[:, filled])
            assert not mine[:, int(count[0]) * per_box :].any()


def test_a_score_equal_to_the_threshold_counts():
    op = post_process(Draw("float32", 0), nms_score_threshold=0.0, max_detections=1)
    encodings, scores, _ = op.inputs
    model = pipeline.load(model_bytes(Graph(op)), backends=["cpu"])
    assert run(model, encodings.array, np.zeros_like(scores.array))[3] == 1
