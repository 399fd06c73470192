"""What a model file declares, read without the engine under test."""

from pathlib import Path
from typing import Any, NamedTuple

from memory import InvalidArgumentError, Quantization, TensorInfo
from memory.tensor_info import FREE


class Declaration(NamedTuple):
    inputs: dict[str, TensorInfo]
    quantised: bool


def declaration(path: Path) -> Declaration:
    readers = {".onnx": _onnx, ".tflite": _tflite}
    if path.suffix not in readers or not path.is_file():
        raise InvalidArgumentError(f"expected an .onnx or .tflite file at {path}")
    return readers[path.suffix](path)


def onnx_inputs(graph: Any) -> dict[str, Any]:
    """The tensor type of each input that a caller has to give."""
    weights = {initializer.name for initializer in graph.initializer}
    return {each.name: each.type.tensor_type for each in graph.input if each.name not in weights}


def _onnx(path: Path) -> Declaration:
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    inputs = {
        name: TensorInfo(
            [dim.dim_value if dim.dim_value > 0 else FREE for dim in tensor.shape.dim],
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type),
        )
        for name, tensor in onnx_inputs(graph).items()
    }
    return Declaration(inputs, any("quantize" in node.op_type.lower() for node in graph.node))


def _tflite(path: Path) -> Declaration:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    inputs = {}
    for tensor in interpreter.get_input_details():
        scale, zero_point = tensor["quantization"]
        quantization = Quantization((scale,), (zero_point,)) if scale else None
        inputs[tensor["name"]] = TensorInfo(
            tensor["shape_signature"], tensor["dtype"], quantization
        )
    tensors = interpreter.get_tensor_details()
    return Declaration(inputs, any(t["quantization_parameters"]["scales"].size for t in tensors))
