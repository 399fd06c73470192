"""Small ONNX models made in tests, and their comparison with ONNX Runtime."""

import inspect
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser

import pipeline

MICROSOFT = "com.microsoft"
REFERENCE = ["reference"]
CPU = ["cpu"]
DEFAULT = ["cpu", "reference"]
BYTE_PRODUCTS = (
    "QLinearConv",
    "QLinearMatMul",
    "QGemm",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul",
    "DynamicQuantizeLSTM",
    "QAttention",
)


class Fed(NamedTuple):
    """An input that the run supplies. A bare array is an initializer, and None is absent."""

    array: np.ndarray


class Case(NamedTuple):
    model: object
    feeds: dict


def single_node(kind, *inputs, opset=22, domain="", outputs=1, **attributes):
    """A model of one node. Attributes that are None are left out."""
    names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
    results = [f"out{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    node = helper.make_node(kind, names, results, domain=domain, **attributes)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    return model_of([node], given, filter(None, results), opsets)


def model_of(nodes, given, outputs, opsets):
    """A case whose `given` tensors are each `Fed` or an initializer."""
    feeds = {name: np.asarray(value.array) for name, value in given.items() if type(value) is Fed}
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(x), n) for n, x in given.items() if n not in feeds],
    )
    return Case(helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds)


def parsed(text, opset=18):
    """A model from ONNX's text syntax. Functions may be defined in the domain `local`."""
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def between_qdq_pairs(case, inputs, output):
    """A single node's case, with some of its inputs and its output quantised.

    `inputs` gives each one's (integers, scale, zero point, axis) by position. `output` is the
    (scale, zero point) of the result.
    """
    (node,), opsets = case.model.graph.node, case.model.opset_import
    given = {t.name: numpy_helper.to_array(t) for t in case.model.graph.initializer}
    given |= {name: Fed(x) for name, x in case.feeds.items()}
    nodes = []
    for position, (integers, scale, zero_point, axis) in inputs.items():
        real = node.input[position]
        stored = Fed(integers) if type(given.pop(real)) is Fed else integers
        parts = {f"{real}_stored": stored, f"{real}_scale": scale, f"{real}_zero": zero_point}
        nodes.append(helper.make_node("DequantizeLinear", list(parts), [real], axis=axis))
        given |= parts
    given["y_scale"], given["y_zero"] = output
    nodes += [node, helper.make_node("QuantizeLinear", [*node.output, "y_scale", "y_zero"], ["y"])]
    return model_of(nodes, given, ["y"], opsets)


def run_onnxruntime(model, feeds):
    """The peer's outputs, node by node as the model has them."""
    options = onnxruntime.SessionOptions()
    is_signed = any(np.asarray(x).dtype == np.int8 for x in feeds.values())
    if any(node.op_type in BYTE_PRODUCTS for node in model.graph.node) and not is_signed:
        # Without VNNI its products of bytes saturate, unless an optimiser makes both unsigned.
        options.add_session_config_entry("session.x64quantprecision", "1")
    else:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run(source, feeds, backends=REFERENCE):
    return list(pipeline.load(source, backends=backends).run_sync(feeds).values())


def assert_close(actual, expected, steps=0):
    """Floats within 1e-4 of the tensor's largest value, and integers within `steps`."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * largest)
        else:
            assert np.abs(ours.astype(np.int64) - theirs.astype(np.int64)).max(initial=0) <= steps


def assert_agrees(case, backends=REFERENCE, steps=0):
    """Compares with ONNX Runtime, and where kernels ran, with `reference` too."""
    actual = run(*case, backends)
    assert_close(actual, run_onnxruntime(*case), steps)
    if backends != REFERENCE:
        assert_close(actual, run(*case), steps)


class Draw:
    """Seeded random choices, in plain Python types."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        """Both ends are included."""
        return self.rng.integers(low, high, endpoint=True).item()

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def floats(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def between(self, low, high, *shape):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def integers(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return np.asarray(self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))

    def window(self, ndim, *, dilated=True, auto_pad=True):
        """The attributes of a sliding window, and spatial extents that it fits."""
        size = self.ints(ndim, 1, 4)
        window = {"kernel_shape": size, "strides": self.ints(ndim, 1, 3)}
        gaps = [1] * ndim
        if auto_pad and self.int(0, 3) == 0:
            window["auto_pad"] = self.choice("SAME_UPPER", "SAME_LOWER", "VALID")
            window["strides"] = list(map(min, window["strides"], size))
        else:
            window["pads"] = [self.int(0, n - 1) for n in size * 2]
            if dilated:
                window["dilations"] = gaps = self.ints(ndim, 1, 2)
        return window, [(n - 1) * gap + self.int(1, 8) for n, gap in zip(size, gaps, strict=True)]


def sweep(seeds, on_kernels=0, *, backends=CPU):
    """Runs a test with a `draw` for each seed, on `reference`.

    Kernels have to be compiled, so only the first `on_kernels` seeds run on `backends` too,
    and the rest of the first half among the slow tests.
    """

    def decorate(test):
        def seeded(seed, backends, **parameters):
            test(Draw(seed), backends, **parameters)

        own = list(inspect.signature(test).parameters.values())
        seeded.__signature__ = inspect.Signature([own[0].replace(name="seed"), *own[1:]])
        runs = [pytest.param(seed, REFERENCE, id=f"reference{seed}") for seed in range(seeds)]
        for seed in range(max(on_kernels, -(-seeds // 2))):
            marks = [pytest.mark.slow] * (seed >= on_kernels)
            runs.append(pytest.param(seed, backends, id=f"cpu{seed}", marks=marks))
        return pytest.mark.parametrize(("seed", "backends"), runs)(seeded)

    return decorate
