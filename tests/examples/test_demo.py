"""The demo on random weights, against MobileNetV2 written out from its paper's table."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pipeline
from examples.demo import classify as demo
from examples.demo.mobilenet import mobilenet_v2

SIZE = 64
# Expansion, channels (a quarter of the paper's), repeats and stride.
TABLE = (
    (1, 4, 1, 1),
    (6, 6, 2, 2),
    (6, 8, 3, 2),
    (6, 16, 4, 2),
    (6, 24, 3, 1),
    (6, 40, 3, 2),
    (6, 80, 1, 1),
)


class Network:
    """Computes on [channels, height, width] in float64, inventing each weight as it needs it."""

    def __init__(self, image):
        self.random, self.weights = np.random.default_rng(0), {}
        x = self.conv(image[0].transpose(2, 0, 1), "conv_stem", "bn1", 8, 3, 2).clip(0, 6)
        for stage, (expansion, channels, repeats, stride) in enumerate(TABLE):
            for index in range(repeats):
                name, y = f"blocks.{stage}.{index}", x
                norms = (f"{name}.bn{number}" for number in (1, 2, 3))
                if expansion > 1:
                    y = self.conv(y, f"{name}.conv_pw", next(norms), len(x) * expansion).clip(0, 6)
                y = self.conv(y, f"{name}.conv_dw", next(norms), len(y), 3, 1 if index else stride)
                last = f"{name}.conv_pwl" if expansion > 1 else f"{name}.conv_pw"
                x = self.conv(y.clip(0, 6), last, next(norms), channels) + (x if index else 0)
        features = self.conv(x, "conv_head", "bn2", 64).clip(0, 6).mean((1, 2))
        logits = self.new("classifier.weight", 10, 64) @ features + self.new("classifier.bias", 10)
        self.probabilities = np.exp(logits) / np.exp(logits).sum()

    def new(self, name, *shape, mean=0):
        spread = 1 / np.sqrt(np.prod(shape[1:])) if shape[1:] else 0.2
        self.weights[name] = self.random.normal(mean, spread, shape).astype(np.float32)
        return self.weights[name].astype(np.float64)

    def conv(self, x, name, norm, channels, size=1, stride=1):
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2])
        windows = sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
        depthwise = name.endswith("dw")
        filters = self.new(f"{name}.weight", channels, 1 if depthwise else len(x), size, size)
        y = np.einsum("chwij,cdij->hwc" if depthwise else "chwij,ocij->hwo", windows, filters)
        y -= self.new(f"{norm}.running_mean", channels)
        y /= np.sqrt(self.new(f"{norm}.running_var", channels, mean=1) + 1e-5)
        y = y * self.new(f"{norm}.weight", channels, mean=1.2) + self.new(f"{norm}.bias", channels)
        return y.transpose(2, 0, 1)


IMAGE = np.random.default_rng(1).normal(size=(1, SIZE, SIZE, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def network():
    return Network(IMAGE)


def test_the_graph_is_mobilenet_v2(network):
    model = pipeline.load(mobilenet_v2(network.weights, SIZE), backends=["cpu"])
    [probabilities] = model.run_sync(IMAGE)["probabilities"]
    tolerance = 1e-4 * network.probabilities.max()
    np.testing.assert_allclose(probabilities, network.probabilities, rtol=0, atol=tolerance)


async def test_the_bundled_photographs_stream_through_it(network, capsys):
    model = pipeline.load(mobilenet_v2(network.weights, SIZE), backends=["cpu"], image=demo.IMAGE)
    await demo.classify(
        model, demo.slideshow(frames_each=2), [f"thing {index}" for index in range(10)]
    )
    out = capsys.readouterr().out
    assert f"Traced {demo.TRACED} on an early frame: float32[1, 16, 16, 6]" in out
    assert "%  thing " in out
    assert "\n6 frames at " in out
