"""A small network in float and quantised forms, with faults to plant in it."""

import numpy as np
import onnx

from tests.support.probes import onnx_text

IMAGE = np.random.default_rng(0).uniform(0, 1, (1, 3, 12, 12)).astype(np.float32)
_SIGNATURE = "g (float[N, 3, 12, 12] x) => (float[N, 8, 6, 6] y)"


def _weights():
    random = np.random.default_rng(1)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (8, 8, 3, 3)}
    return {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}


def _model(nodes, constants):
    model = onnx_text(f"{_SIGNATURE} {{ {nodes} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in constants.items())
    return model


def float_model(spoil=None):
    """`spoil` is a value to plant among the second convolution's weights."""
    weights = _weights()
    if spoil is not None:
        weights["w2"][5, 0, 0, 0] = spoil
    nodes = """[conv1] c1 = Conv(x, w1)  [relu1] r1 = Relu(c1)
        [conv2] c2 = Conv(r1, w2)  [relu2] r2 = Relu(c2)  [conv3] y = Conv(r2, w3)"""
    return _model(nodes, weights)


def quantized_model(**factors):
    """As ONNX Runtime's quantiser writes it: each Relu is gone, and a Conv has its output's name.

    `factors` multiply the scales of those names.
    """
    scales = {"x": 1 / 255, "r1": 3 / 255, "r2": 3 / 255, "y": 6 / 255}
    constants = {"zero": np.uint8(0), "middle": np.uint8(128)}
    nodes = []
    for name, weights in _weights().items():
        scales[name] = np.abs(weights).max() / 127
        constants[f"{name}_q"] = np.rint(weights / scales[name]).astype(np.int8)
        nodes.append(f"{name} = DequantizeLinear({name}_q, {name}_s)")
    constants |= {f"{n}_s": np.float32(scale * factors.get(n, 1)) for n, scale in scales.items()}
    for index, (source, result) in enumerate([("x", "r1"), ("r1", "r2"), ("r2", "raw")], 1):
        nodes += [
            f"{source}_q = QuantizeLinear({source}, {source}_s, zero)",
            f"{source}_d = DequantizeLinear({source}_q, {source}_s, zero)",
            f"[conv{index}] {result} = Conv({source}_d, w{index})",
        ]
    nodes.append("y_q = QuantizeLinear(raw, y_s, middle)  y = DequantizeLinear(y_q, y_s, middle)")
    return _model("\n".join(nodes), constants)
