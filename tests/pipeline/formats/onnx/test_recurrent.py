"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.onnx_models import MICROSOFT, Fed, assert_agrees, single_node, sweep

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
OTHER_ACTIVATIONS = {
    "RNN": ["LeakyRelu"],
    "GRU": ["HardSigmoid", "Softsign"],
    "LSTM": ["HardSigmoid", "Softsign", "Relu"],
}


@pytest.mark.parametrize("kind", GATES)
@sweep(14, 1)
def test_recurrent_layers(draw, backends, kind):
    steps, batch, features, units = draw.ints(4, 1, 5)
    direction = draw.choice("forward", "reverse", "bidirectional")
    passes, rows = 1 + (direction == "bidirectional"), GATES[kind] * units
    inputs = [
        Fed(draw.floats(steps, batch, features)),
        draw.floats(passes, rows, features),
        draw.floats(passes, rows, units),
        draw.choice(None, draw.floats(passes, 2 * rows)),
        draw.choice(None, Fed(np.int32(draw.ints(batch, 0, steps)))),
        draw.choice(None, Fed(draw.floats(passes, batch, units))),
    ]
    attributes = {"hidden_size": units, "direction": direction, "clip": draw.choice(None, 0.8)}
    if draw.int(0, 2) == 0:
        attributes["activations"] = OTHER_ACTIVATIONS[kind] * passes
        attributes["activation_alpha"] = [0.3] * passes
        attributes["activation_beta"] = [0.4] * passes
    elif kind == "LSTM":
        attributes["input_forget"] = draw.int(0, 1)
    if kind == "GRU":
        attributes["linear_before_reset"] = draw.int(0, 1)
    if kind == "LSTM":
        inputs += [Fed(draw.floats(passes, batch, units)), draw.floats(passes, 3 * units)]
    outputs = 3 if kind == "LSTM" else 2
    assert_agrees(single_node(kind, *inputs, outputs=outputs, opset=14, **attributes), backends)


@sweep(4)
def test_dynamically_quantised_lstm(draw, backends):
    w, r = (draw.integers(np.int8, 2, depth, 16) for depth in (5, 4))
    shape = draw.choice((2,), (2, 16))
    parameters = draw.between(0.005, 0.02, *shape), np.zeros(shape, np.int8)
    inputs = Fed(draw.floats(3, 2, 5)), w, r, draw.floats(2, 32), *[None] * 4, *parameters * 2
    layer = {"hidden_size": 4, "direction": "bidirectional", "domain": MICROSOFT, "outputs": 3}
    assert_agrees(single_node("DynamicQuantizeLSTM", *inputs, **layer), backends)
