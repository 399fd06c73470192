"""Names, metadata, and files that cannot be read."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest

import pipeline
from memory import PipelineError, Quantization
from pipeline.errors import ModelError
from pipeline.formats.tflite import read_tflite
from pipeline.graph.program import Metadata
from tests.support.tflite_cases import Draw
from tests.support.tflite_models import Graph, Op, Tensor, model_bytes, result, run, table
from workloads.errors import UnsupportedError

X = Tensor(np.float32([1, -2, 3]))
STRING = 5


def named(name):
    return result().having(name=name)


def test_names_are_made_unique_and_the_ends_keep_theirs():
    inner, blank = named("out"), named("")
    graph = Graph(
        Op("NEG", [X], inner), Op("ABS", [inner], blank), Op("NEG", [blank], named("out"))
    )
    program = read_tflite(model_bytes(graph))
    assert list(program.outputs) == ["out"]
    assert [op.origin.name for op in program.operations] == ["out#1", "tensor_2", "out"]


def test_signature_names_and_quantisation_are_reported():
    x, inner = Tensor(np.int8([4, -4]), 0.5, -3), result(np.int8, 0.25, 1)
    graph = Graph(Op("QUANTIZE", [x], inner), Op("DEQUANTIZE", [inner], result()))
    ends = [[table("TensorMap", name=name, tensorIndex=i)] for name, i in (("x", 0), ("y", 2))]
    signature = table("SignatureDef", inputs=ends[0], outputs=ends[1], signatureKey="serve")
    data = model_bytes(graph, signatureDefs=[signature])
    program = read_tflite(data)
    assert (program.input_aliases, program.output_aliases) == ({"x": "t0"}, {"y": "t2"})
    assert program.inputs["t0"].quantization == Quantization((0.5,), (-3,))
    assert program.quantization["t1"] == Quantization((0.25,), (1,))
    assert pipeline.load(data).run_sync({"x": x.array})["t2"].tolist() == [3.5, -0.5]


def test_all_that_is_unsupported_is_listed_together():
    graph = Graph(
        Op("FlexErf", [X], named("first")),
        Op("FlexErf", [X], named("second")),
        Op("SKIP_GRAM", [X], named("third")),
        Op("Bell\x07", [X], named("fourth")),
        Op("RESHAPE", [X, [3]], named("fifth").having(type=STRING)),
    )
    with pytest.raises(UnsupportedError) as raised:
        pipeline.load(model_bytes(graph))
    for part in (
        "operator FlexErf ('first', 'second')",
        "operator SKIP_GRAM ('third')",
        "operator 'Bell\\x07' ('fourth')",
        "RESHAPE with a tensor of type string ('fifth')",
    ):
        assert part in str(raised.value)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("ADD", [X], named("y")), r"node 'y' \(ADD\): input 1 \(b\) is missing"),
        (Op("NEG", [X, X], named("y")), "expected at most 1 inputs, got 2"),
        (Op("ADD", [X, X], named("y"), "Add", fusedActivationFunction=9), "activation 9"),
        (Op("ADD", [X, X.fixed().having(shape=[4])], named("y")), "'t1'.*12 bytes do not fill"),
        (Op("FULLY_CONNECTED", [X, X.fixed()], named("y")), r"'y'.*float32\[3\].*do not fit"),
        (Op("SPLIT", [0, X], named("y"), "Split", numSplits=3), "expected 3 outputs, got 1"),
        (Op("TFLite_Detection_PostProcess", [X] * 3, named("y"), b"?"), "not a FlexBuffer map"),
    ],
)
def test_a_malformed_node_is_named(op, message):
    with pytest.raises(ModelError, match=message):
        pipeline.load(model_bytes(Graph(op)))


def small_network():
    draw = Draw("int8", 0)
    x, weights, inner = draw.tensor((1, 4, 4, 2)), draw.weights((3, 2, 2, 2)), draw.result()
    inputs = [x, weights, draw.bias(3, x, weights)]
    conv = Op("CONV_2D", inputs, inner, "Conv2D", strideW=1, strideH=1)
    return model_bytes(Graph(conv, Op("RESHAPE", [inner, [1, -1]], inner.like())))


def test_a_file_cut_short_is_refused():
    data = small_network()
    for length in range(0, len(data) - 8, 5):
        with pytest.raises(ModelError):
            read_tflite(data[:length])


def test_no_damaged_byte_escapes_as_a_foreign_error():
    data, refused = small_network(), 0
    for position in range(len(data)):
        for value in (0x80, 0xFF, 3):
            try:
                read_tflite(data[:position] + bytes([value]) + data[position + 1 :])
            except (ModelError, UnsupportedError):
                refused += 1
    assert refused > len(data)


def test_an_index_out_of_range_fails_the_run():
    indices = Tensor(np.int32([0, 3]))
    model = pipeline.load(model_bytes(Graph(Op("GATHER", [X, indices], named("picked")))))
    with pytest.raises(PipelineError, match="picked"):
        run(model, X.array, indices.array)


def flat_table(builder, fields):
    """A table of the metadata's schema, from each field's number and value."""

    def written(value):
        if isinstance(value, dict):
            return flat_table(builder, value)
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        (only,) = map(written, value)
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(only)
        return builder.EndVector()

    offsets = {slot: written(v) for slot, v in fields.items() if not isinstance(v, int)}
    builder.StartObject(max(fields) + 1)
    for slot, value in fields.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependUint8Slot(slot, value, 0)
    return builder.EndObject()


def with_metadata(labels):
    builder = flatbuffers.Builder()
    normalisation = {0: 1, 1: {0: np.float32([1, 2, 3]), 1: np.float32([4])}}
    subgraph = {2: [{4: [normalisation]}], 3: [{6: [{0: "names.txt", 2: 2}]}]}
    builder.Finish(flat_table(builder, {3: [subgraph]}), b"M001")
    data = model_bytes(
        Graph(Op("NEG", [X], result())),
        buffers=[table("Buffer", data=list(builder.Output()))],
        metadata=[table("Metadata", name="TFLITE_METADATA", buffer=1)],
    )
    file = io.BytesIO(data)
    if labels:
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("names.txt", labels)
    return file.getvalue()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("cat\n\ncafé", ("cat", "", "café")),
        ("\ufeffcat\r\n\r\ncafé\r\n\r\n", ("cat", "", "café")),
        (None, ()),
    ],
)
def test_metadata_gives_labels_and_normalisation(labels, expected):
    assert read_tflite(with_metadata(labels)).metadata == Metadata(expected, (1, 2, 3), (4,))
