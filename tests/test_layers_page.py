"""Every call in docs/layers.md is built and run, and gives what the layer's definition does."""

import functools
import itertools
import re
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import pipeline
from pipeline import ops
from tests.support.layer_values import CONSTANTS, EXPECTED, INPUTS, WITH_CHANNELS, WithinOneStep
from tests.support.probes import model_of

ARM_NN_LAYERS = """
    Activation Addition ArgMinMax BatchMatMul BatchNormalization BatchToSpaceNd BroadcastTo Cast
    ChannelShuffle Comparison Concat Constant ConvertFp16ToFp32 ConvertFp32ToFp16 Convolution2d
    Convolution3d Debug DepthToSpace DepthwiseConvolution2d Dequantize DetectionPostProcess Division
    ElementwiseBinary ElementwiseUnary FakeQuantization Fill Floor FullyConnected Fused Gather
    GatherNd Input InstanceNormalization L2Normalization LogicalBinary LogSoftmax Lstm Map Maximum
    Mean MemCopy MemImport Merge Minimum Multiplication Normalization Output Pad Permute Pooling2d
    Pooling3d PreCompiled Prelu QLstm Quantize QuantizedLstm Rank Reduce Reshape Resize ReverseV2
    ScatterNd Shape Slice Softmax SpaceToBatchNd SpaceToDepth Splitter Stack StandIn StridedSlice
    Subtraction Switch Tile Transpose TransposeConvolution2d UnidirectionalSequenceLstm Unmap
    Abs Rsqrt Equal Greater Merger ResizeBilinear MemSync
"""
PAGE = (Path(__file__).parents[1] / "docs" / "layers.md").read_text("utf-8")
ROWS = [
    (names.split(", "), call.replace(r"\|", "|"))
    for names, call in re.findall(r"^\| ([\w, ]+) \| `([^`]+)` \|.*\|$", PAGE, re.MULTILINE)
]


def cases():
    """{id: (call, layout, expected)}"""
    found, seen = {}, Counter()
    for (name, *_), call in ROWS:
        for layout in ("NHWC", "NCHW")[: 1 + ("layout" in call)] if name != "StandIn" else ():
            found[f"{name}-{seen[name]}-{layout}"] = call, layout, EXPECTED[name][seen[name]]
        seen[name] += 1
    assert all(seen[name] == len(values) for name, values in EXPECTED.items())
    return found


CASES = cases()


def laid_out(arrays, layout):
    moved = WITH_CHANNELS if layout == "NCHW" else ()
    return {name: np.moveaxis(x, -1, 1) if name in moved else x for name, x in arrays.items()}


def namespace(graph, layout, backend):
    inputs = laid_out(INPUTS, layout)
    return {
        **{name: graph.input(name, x.shape, x.dtype) for name, x in inputs.items()},
        **laid_out(CONSTANTS, layout),
        "negation": model_of(lambda x: -x, (3, 4), [backend]),
        "ops": ops,
        "np": np,
        "pipeline": pipeline,
        "layout": layout,
    }


@functools.cache
def results(backend, layout):
    """All rows are one graph, so that their kernels compile together."""
    graph = pipeline.Graph()
    names = namespace(graph, layout, backend)
    for case, (call, own_layout, _) in CASES.items():
        if own_layout == layout:
            built = eval(call, names)
            for slot, tensor in enumerate(built if isinstance(built, list | tuple) else [built]):
                graph.output(f"{case}/{slot}", tensor)
    return pipeline.load(graph, backends=[backend]).run_sync(laid_out(INPUTS, layout))


def test_every_layer_has_a_row():
    assert {name for names, _ in ROWS for name in names} == set(ARM_NN_LAYERS.split())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_row(backend, case):
    _, layout, expected = CASES[case]
    found = [x for name, x in results(backend, layout).items() if name.startswith(f"{case}/")]
    for got, wanted in zip(
        found, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        if isinstance(expected, WithinOneStep):
            assert got.dtype == wanted[1]
            np.testing.assert_allclose(got, wanted[0], 0, 1.5)  # a step from the rounded value
        elif wanted.dtype == np.float64:
            wanted = np.moveaxis(wanted, -1, 1) if layout == "NCHW" else wanted
            np.testing.assert_allclose(got, wanted.astype(np.float32), 1e-5, 1e-5, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_stand_in_is_refused_with_reasons():
    graph = pipeline.Graph()
    (call,) = (call for names, call in ROWS if names == ["StandIn"])
    graph.output("y", *eval(call, namespace(graph, "NHWC", "reference")))
    with pytest.raises(pipeline.UnsupportedError, match=r"'y' \(Mystery\): cpu: .*; reference: "):
        pipeline.load(graph)


@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_every_type_converts_to_every_other(backend):
    types = ["float32", "float16", ml_dtypes.bfloat16, "uint8", "int8", "int16", "int32", "int64"]
    types = list(map(np.dtype, [*types, "bool"]))
    graph, values = pipeline.Graph(), np.array([0, 1, 2.75, 100])
    feeds = {str(dtype): values.astype(dtype) for dtype in types}
    inputs = {name: graph.input(name, x.shape, name) for name, x in feeds.items()}
    for old, new in itertools.permutations(types, 2):
        graph.output(f"{old} {new}", inputs[str(old)].astype(new))
    for name, got in pipeline.load(graph, backends=[backend]).run_sync(feeds).items():
        old, new = name.split()
        np.testing.assert_array_equal(got, feeds[old].astype(float).astype(new), name, strict=True)
