"""ONNX files of timm's networks, from their weights alone, to time models that nobody tuned for.

The graphs are what PyTorch exports: channels first, with batch norms folded. Batch, height and
width are free. `python -m benchmarks.timm_models` writes the files and prints their paths.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import platformdirs
from onnx import helper, numpy_helper

from benchmarks.hub import hub_file
from memory import Array


class Writer:
    """Adds nodes whose parameters come from a state dictionary. Tensors are their names."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []

    def has(self, module: str) -> bool:
        return any(key.startswith(f"{module}.") for key in self.weights)

    def children(self, module: str) -> list[str]:
        """The numbered modules of a Sequential."""
        found: list[str] = []
        while self.has(child := f"{module}.{len(found)}"):
            found.append(child)
        return found

    def node(self, kind: str, *inputs: str | Array, **attributes: Any) -> str:
        output = f"{kind.lower()}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def _constant(self, array: Array) -> str:
        name = f"weights_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def conv(self, x: str, module: str, norm: str | None = None, stride: int = 1) -> str:
        filters = self.weights[f"{module}.weight"]
        if norm:
            scale, shift, mean, variance = (
                self.weights[f"{norm}.{part}"]
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            gain = scale / np.sqrt(variance + 1e-5)
            filters, bias = filters * gain[:, None, None, None], shift - mean * gain
        else:
            bias = self.weights[f"{module}.bias"]
        count, _, size, _ = filters.shape
        group = count if module.endswith("conv_dw") else 1
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.node("Conv", x, filters, bias, group=group, **window)

    def classify(self, x: str, module: str) -> str:
        parameters = (self.weights[f"{module}.{part}"] for part in ("weight", "bias"))
        return self.node("Gemm", self.node("Flatten", x), *parameters, transB=1)


def resnet50(w: Writer, x: str) -> str:
    x = w.node("Relu", w.conv(x, "conv1", "bn1", stride=2))
    x = w.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        for index, block in enumerate(w.children(f"layer{stage}")):
            stride = 2 if stage > 1 and index == 0 else 1
            y = w.node("Relu", w.conv(x, f"{block}.conv1", f"{block}.bn1"))
            y = w.node("Relu", w.conv(y, f"{block}.conv2", f"{block}.bn2", stride))
            y = w.conv(y, f"{block}.conv3", f"{block}.bn3")
            if w.has(f"{block}.downsample"):
                x = w.conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = w.node("Relu", w.node("Add", y, x))
    return w.classify(w.node("GlobalAveragePool", x), "fc")


def mobilenetv3_small(w: Writer, x: str) -> str:
    x = w.node("HardSwish", w.conv(x, "conv_stem", "bn1", stride=2))
    x = w.node("Relu", w.conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", stride=2))
    x = w.conv(_squeeze_excite(w, x, "blocks.0.0.se"), "blocks.0.0.conv_pw", "blocks.0.0.bn2")
    stages = ((2, "Relu"), (2, "HardSwish"), (1, "HardSwish"), (2, "HardSwish"))
    for stage, (stride, activation) in enumerate(stages, 1):
        for index, block in enumerate(w.children(f"blocks.{stage}")):
            y = w.node(activation, w.conv(x, f"{block}.conv_pw", f"{block}.bn1"))
            y = w.conv(y, f"{block}.conv_dw", f"{block}.bn2", 1 if index else stride)
            y = _squeeze_excite(w, w.node(activation, y), f"{block}.se")
            y = w.conv(y, f"{block}.conv_pwl", f"{block}.bn3")
            x = w.node("Add", y, x) if index else y
    x = w.node("HardSwish", w.conv(x, "blocks.5.0.conv", "blocks.5.0.bn1"))
    x = w.node("HardSwish", w.conv(w.node("GlobalAveragePool", x), "conv_head"))
    return w.classify(x, "classifier")


def _squeeze_excite(w: Writer, x: str, module: str) -> str:
    if not w.has(module):
        return x
    y = w.node("Relu", w.conv(w.node("ReduceMean", x, axes=[2, 3]), f"{module}.conv_reduce"))
    return w.node("Mul", x, w.node("HardSigmoid", w.conv(y, f"{module}.conv_expand"), alpha=1 / 6))


NETWORKS: dict[str, Callable[[Writer, str], str]] = {
    "timm/mobilenetv3_small_100.lamb_in1k": mobilenetv3_small,
    "timm/resnet50.a1_in1k": resnet50,
}


def to_onnx(name: str, weights: Mapping[str, Array]) -> onnx.ModelProto:
    writer = Writer(weights)
    logits = NETWORKS[name](writer, "image")
    image_shape: list[str | int] = ["batch", 3, "height", "width"]
    graph = helper.make_graph(
        writer.nodes,
        name,
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, image_shape)],
        [helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, ["batch", None])],
        writer.initializers,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def onnx_file(name: str, folder: Path | None = None) -> Path:
    """Writes one of `NETWORKS`, by default into the user's cache, and gives its path."""
    from safetensors.numpy import load_file

    folder = folder or platformdirs.user_cache_path("pipeline-benchmarks", ensure_exists=True)
    path = folder / f"{Path(name).name}.onnx"
    onnx.save(to_onnx(name, load_file(hub_file(name, "model.safetensors"))), path)
    return path


if __name__ == "__main__":
    for network in NETWORKS:
        print(onnx_file(network))
