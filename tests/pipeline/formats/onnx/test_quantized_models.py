"""Each layer of a published quantised model, given the inputs that it has in ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from benchmarks import catalogue
from tests.support.corpus import corpus_file
from tests.support.onnx_models import (
    CPU,
    REFERENCE,
    Fed,
    assert_close,
    model_of,
    run,
    run_onnxruntime,
)


def with_outputs(model, names):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return exposed


def cut_at(model, feeds, tensors):
    """The model with each reader of `tensors` reading the given value instead."""
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in model.graph.node]
    for node in nodes:
        node.input[:] = [f"given {name}" if name in tensors else name for name in node.input]
    given = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    given |= {name: Fed(x) for name, x in feeds.items()}
    given |= {f"given {name}": Fed(x) for name, x in tensors.items()}
    return model_of(nodes, given, tensors, model.opset_import)


@pytest.mark.parametrize(
    "backends", [REFERENCE, pytest.param(CPU, marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("file", ["mobilenet_v2_qdq.onnx", "shufflenet_v2_int8.onnx"])
def test_each_layer_is_within_one_step(file, backends):
    model = onnx.load(corpus_file(f"models/{file}"))
    names = [node.output[0] for node in model.graph.node if node.op_type.startswith("Q")]
    feeds = catalogue.select([file])[0].case().samples[0]
    expected = run_onnxruntime(with_outputs(model, names), feeds)
    assert len(expected) > 60
    assert {x.dtype for x in expected} <= {np.dtype(np.uint8), np.dtype(np.int8)}
    layers = cut_at(model, feeds, dict(zip(names, expected, strict=True)))
    assert_close(run(*layers, backends), expected, steps=1)
