"""Writes small .tflite files, and compares what they compute here with what LiteRT computes."""

from dataclasses import dataclass, field, replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import pipeline

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)


@dataclass(eq=False)
class Tensor:
    """`array` gives the type and shape, and is a constant's value or an input's sample."""

    array: np.ndarray
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    is_constant: bool = False
    fields: dict = field(default_factory=dict)
    """Further fields of the schema's Tensor table."""

    @property
    def shape(self):
        return self.array.shape

    def like(self, array=0):
        """Another tensor with this type and quantisation. Without `array`, of no declared shape."""
        array = np.asarray(array, self.array.dtype)
        return replace(self, array=array, is_constant=False, fields={})

    def fixed(self):
        return replace(self, is_constant=True)

    def having(self, **fields):
        return replace(self, fields=self.fields | fields)


def result(dtype=np.float32, scale=None, zero_point=0, shape=()):
    return Tensor(np.zeros(shape, dtype), scale, zero_point)


def _tensor(given):
    """Arrays, lists and numbers are constants, and the last two have 32 bits."""
    if given is None or isinstance(given, Tensor):
        return given
    narrow = {"i": np.int32, "f": np.float32}.get(np.asarray(given).dtype.kind)
    array = given if isinstance(given, np.ndarray) else np.array(given, narrow)
    return Tensor(array, is_constant=True)


class Op:
    """`options` names a table of the schema, with `fields`, or is a custom operator's bytes."""

    def __init__(self, kind, inputs, outputs, options=None, *, intermediates=(), **fields):
        self.kind, self.options, self.fields = kind, options, fields
        self.inputs = [_tensor(given) for given in inputs]
        self.outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        self.intermediates = intermediates


class Graph:
    """Unless given, its inputs are all that no operator writes, its outputs all that none reads."""

    def __init__(self, *ops, inputs=None, outputs=None):
        self.ops = ops
        read = dict.fromkeys(tensor for op in ops for tensor in op.inputs if tensor)
        written = [tensor for op in ops for tensor in op.outputs]
        fed = [t for t in read if not (t.is_constant or t.fields.get("isVariable") or t in written)]
        self.inputs = fed if inputs is None else inputs
        self.outputs = [t for t in written if t not in read] if outputs is None else outputs
        inner = [tensor for op in ops for tensor in op.intermediates]
        self.tensors = list(dict.fromkeys([*self.inputs, *read, *written, *self.outputs, *inner]))

    @property
    def samples(self):
        return [tensor.array for tensor in self.inputs]

    def indices(self, tensors):
        return [self.tensors.index(tensor) if tensor else -1 for tensor in tensors]


def table(kind, /, **fields):
    """An object for one of the schema's tables."""
    made = getattr(schema, kind + "T")()
    for name, value in fields.items():
        assert hasattr(made, name), f"{kind} has no {name}"
        setattr(made, name, value)
    return made


def model_bytes(*graphs, **fields):
    kinds = list(dict.fromkeys(op.kind for graph in graphs for op in graph.ops))
    buffers = [table("Buffer"), *fields.pop("buffers", ())]
    subgraphs = [
        table(
            "SubGraph",
            tensors=[_tensor_table(t, index, buffers) for index, t in enumerate(graph.tensors)],
            inputs=graph.indices(graph.inputs),
            outputs=graph.indices(graph.outputs),
            operators=[_operator_table(op, graph, kinds.index(op.kind)) for op in graph.ops],
        )
        for graph in graphs
    ]
    codes = [_code_table(kind) for kind in kinds]
    model = table(
        "Model", version=3, operatorCodes=codes, subgraphs=subgraphs, buffers=buffers, **fields
    )
    return packed(model)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _code_table(kind):
    code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
    custom = kind if code == schema.BuiltinOperator.CUSTOM else None
    made = table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
    made.customCode, made.version = custom, 2 if kind == "BROADCAST_TO" else 1  # it has no first
    return made


def _tensor_table(tensor, index, buffers):
    fields = {
        "name": f"t{index}",
        "shape": list(tensor.shape),
        "type": getattr(schema.TensorType, tensor.array.dtype.name.upper()),
    }
    if tensor.is_constant:
        fields["buffer"] = len(buffers)
        buffers.append(table("Buffer", data=np.frombuffer(tensor.array.tobytes(), np.uint8)))
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale).tolist()
        fields["quantization"] = table(
            "QuantizationParameters",
            scale=scales,
            zeroPoint=np.broadcast_to(tensor.zero_point, len(scales)).tolist(),
            quantizedDimension=tensor.axis,
        )
    return table("Tensor", **fields | tensor.fields)


def _operator_table(op, graph, code):
    made = table(
        "Operator",
        opcodeIndex=code,
        inputs=graph.indices(op.inputs),
        outputs=graph.indices(op.outputs),
        intermediates=graph.indices(op.intermediates),
    )
    if isinstance(op.options, bytes):
        made.customOptions = list(op.options)
    elif op.options:
        name = op.options + "Options"
        union = "" if hasattr(schema.BuiltinOptions, name) else "2"
        kinds = getattr(schema, f"BuiltinOptions{union}")
        setattr(made, f"builtinOptions{union}Type", getattr(kinds, name))
        setattr(made, f"builtinOptions{union}", table(name, **op.fields))
    return made


class LiteRT:
    """The peer, on its reference kernels unless the model needs an operator that they lack."""

    def __init__(self, data, *, reference=True, preserve=False):
        resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
        self.interpreter = Interpreter(
            model_content=data,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=preserve,
        )
        self.interpreter.allocate_tensors()

    def run(self, *arrays):
        """The outputs in order. Variables carry over from one run to the next."""
        interpreter = self.interpreter
        pairs = list(zip(interpreter.get_input_details(), arrays, strict=True))
        for detail, array in pairs:
            if tuple(detail["shape"]) != array.shape:
                interpreter.resize_tensor_input(detail["index"], array.shape, strict=True)
                interpreter.allocate_tensors()
        for detail, array in pairs:
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]


def run(model, *arrays, **keywords):
    """A loaded model's outputs in order, for its inputs in order."""
    return list(model.run_sync(dict(zip(model.inputs, arrays, strict=True)), **keywords).values())


def assert_agrees(ours, theirs, *, steps=0):
    """Floats within 1e-4 of the tensor's largest value, and integers within `steps`."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if ours.dtype.kind == "f":
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * largest)
    else:
        np.testing.assert_allclose(ours.astype(np.int64), theirs, rtol=0, atol=steps)


def assert_runs_as_in_litert(*graphs, backend="reference", runs=1, reference=True):
    """Compares `runs` runs in a row, with any state carried over. Returns the last outputs."""
    data, main = model_bytes(*graphs), graphs[0]
    model, peer = pipeline.load(data, backends=[backend]), LiteRT(data, reference=reference)
    state = {"state": model.new_state()} if runs > 1 else {}
    for _ in range(runs):
        outputs = run(model, *main.samples, **state)
        for tensor, ours, theirs in zip(
            main.outputs, outputs, peer.run(*main.samples), strict=True
        ):
            assert_agrees(ours, theirs, steps=tensor.scale is not None)
    return outputs
