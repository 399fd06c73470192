"""The `onnx.backend` interface, for ONNX's own test runner and for code written against it.

import onnx.backend.test
globals().update(onnx.backend.test.BackendTest(pipeline.onnx_backend).test_cases)
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.backend.base import BackendRep, namedtupledict

import pipeline
from memory import Array, InvalidArgumentError
from pipeline.formats.onnx.registry import NEWEST_OPSET
from workloads.errors import UnsupportedError


class PreparedModel(BackendRep):
    def __init__(self, model: "pipeline.Model") -> None:
        self.model = model
        self._outputs = namedtupledict("Outputs", list(model.outputs))

    def run(self, inputs: Any, **options: Any) -> tuple[Array, ...]:
        """Takes one array, a list or a dictionary. Outputs can be had by position or by name."""
        outputs = self.model.run_sync(_by_name(inputs, list(self.model.inputs)))
        return self._outputs(*(outputs[name] for name in self.model.outputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
    """Loads a model. Options are those of `pipeline.load`."""
    if not supports_device(device):
        raise UnsupportedError(f"expected the device 'CPU', got {device!r}")
    # ONNX's test runner hands a case's tolerances to the back end along with the options.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return PreparedModel(pipeline.load(model, **options))


def run_model(
    model: ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Array, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,
    opset_version: int = NEWEST_OPSET,
    **options: Any,
) -> tuple[Array, ...]:
    """Runs one node. Its outputs' types are inferred, so `outputs_info` is not needed."""
    feeds = _by_name(inputs, list(filter(None, node.input)))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], node.op_type, declared, results)
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid(node.domain, opset_version)]
    )
    return run_model(model, feeds, device, **options)


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Array]:
    if not isinstance(inputs, Mapping):
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(given) != len(names):
            raise InvalidArgumentError(f"expected the inputs {names}, got {len(given)} values")
        inputs = dict(zip(names, given, strict=True))
    return {
        name: numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)
        for name, x in inputs.items()
    }
