"""One small model for each kind of fault that has been found, and the fuzzers' own plumbing."""

from collections import Counter
from random import Random

import numpy as np
import pytest

import pipeline
from tests.fuzz.requests import Requests
from tests.support.onnx_models import Fed, single_node
from tests.support.tflite_models import Graph, Op, Tensor, model_bytes, result

X = np.ones((1, 2, 2), np.float32)


def refusal(source):
    with pytest.raises(pipeline.PipelineError) as caught:
        pipeline.load(source, backends=["reference"])
    return str(caught.value)


@pytest.mark.parametrize("kind", ["CONCATENATION", "PACK", "ADD_N"])
def test_a_gap_among_a_variable_number_of_inputs(kind):
    data = model_bytes(Graph(Op(kind, [Tensor(X), None], result())))
    assert "input 1 is missing" in refusal(data)


def test_a_negative_extent_is_no_free_dimension():
    assert "cannot broadcast to (-1,)" in refusal(single_node("ConstantOfShape", [-1]).model)


@pytest.mark.parametrize("axes", [33, 65])
@pytest.mark.parametrize("kind", ["Expand", "Reshape", "Unsqueeze", "ConstantOfShape"])
def test_too_many_axes_from_a_shape_tensor(kind, axes):
    numbers = np.arange(axes - 1) if kind == "Unsqueeze" else np.ones(axes, np.int64)
    inputs = [numbers] if kind == "ConstantOfShape" else [Fed(X[0, 0, :1]), numbers]
    assert f"{axes} axes is over the limit" in refusal(single_node(kind, *inputs).model)


def test_a_zero_point_outside_its_type():
    x = Tensor(X.astype(np.int8), 1.0, 300).having(isVariable=True)
    assert "300 does not fit int8" in refusal(model_bytes(Graph(Op("DEQUANTIZE", [x], result()))))


def test_custom_options_that_repeat_themselves():
    data, start = bytes([0]), 1
    for _ in range(60):  # a vector that holds the one before it twice
        offset, start = len(data) + 1 - start, len(data) + 1
        data += bytes([2, offset, offset + 1, 40, 40])
    options = data + bytes([len(data) - start, 40, 1])
    op = Op("TFLite_Detection_PostProcess", [Tensor(X)] * 3, result(), options)
    assert "not a FlexBuffer map" in refusal(model_bytes(Graph(op)))


@pytest.mark.parametrize(
    ("inputs", "attributes", "cause"),
    [
        ([Fed(X)], {}, "expected 2 to 3 inputs"),
        ([None, Fed(X)], {}, "is missing"),
        ([Fed(X), Fed(X[0].astype(np.int64)[:1])], {"reduction": 3}, "wrong type"),
    ],
)
def test_a_bad_node_does_not_reach_onnxs_native_definitions(inputs, attributes, cause):
    assert cause in refusal(single_node("NegativeLogLikelihoodLoss", *inputs, **attributes).model)


def test_mutated_requests_are_answered_or_refused():
    random, counts = Random(0), Counter()
    requests = Requests(counts)
    for _ in range(150):
        requests.check(requests.mutate(random, requests.seed(random)))
    assert counts["with status 200"] and counts["with status 400"]
