"""MobileNetV2 in the graph builder, from weights named as timm names them."""

from collections.abc import Mapping

import pipeline
from memory import Array
from pipeline import ops
from workloads.nodes import Tensor

STAGES = ((1, 1), (2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1))
"""How many blocks each stage has, and the stride of its first."""


def mobilenet_v2(weights: Mapping[str, Array], size: int = 224) -> pipeline.Graph:
    def conv(x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
        filters = weights[f"{name}.weight"].transpose(0, 2, 3, 1)  # channels last
        groups = x.shape[-1] // filters.shape[-1]
        x = ops.conv(x, filters, stride=stride, padding=filters.shape[1] // 2, groups=groups)
        scale, bias, mean, variance = (
            weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        return ops.batch_norm(x, scale, bias, mean, variance)

    def block(x: Tensor, name: str, stride: int) -> Tensor:
        if f"{name}.conv_pwl.weight" not in weights:  # the first block does not expand
            y = ops.relu6(conv(x, f"{name}.conv_dw", f"{name}.bn1", stride))
            return conv(y, f"{name}.conv_pw", f"{name}.bn2")
        y = ops.relu6(conv(x, f"{name}.conv_pw", f"{name}.bn1"))
        y = ops.relu6(conv(y, f"{name}.conv_dw", f"{name}.bn2", stride))
        y = conv(y, f"{name}.conv_pwl", f"{name}.bn3")
        return x + y if x.shape == y.shape else y

    graph = pipeline.Graph()
    x = ops.relu6(conv(graph.input("image", (1, size, size, 3)), "conv_stem", "bn1", stride=2))
    for stage, (blocks, stride) in enumerate(STAGES):
        for index in range(blocks):
            name = f"blocks.{stage}.{index}"
            x = block(x, name, 1 if index else stride).named(name)
    features = ops.mean(ops.relu6(conv(x, "conv_head", "bn2")), (1, 2)).named("features")
    logits = ops.linear(features, weights["classifier.weight"], weights["classifier.bias"])
    graph.output("probabilities", ops.softmax(logits))
    return graph
