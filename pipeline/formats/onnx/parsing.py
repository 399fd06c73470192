"""Parses a model's bytes, and leaves its large weights where they lie.

Protobuf copies a tensor's bytes when it parses them and again when they are asked for. For a
large model that is most of the time that reading takes, and three times the file's size in memory.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from pipeline.errors import ModelError
from pipeline.formats.onnx.messages import GraphProto, ModelProto, TensorProto

_LARGE = 4096
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_IR_VERSION_KEY = b"\x08"


def parse(data: memoryview) -> tuple[ModelProto, list[tuple[TensorProto, memoryview]]]:
    """The model without its large initializers; and those, each apart from its raw data."""
    try:
        if data[:1] == _IR_VERSION_KEY:
            _require_whole(data)
        rest, graphs = _take_large(data, ModelProto.GRAPH_FIELD_NUMBER)
        model, weights = ModelProto.FromString(rest), []
        for graph in graphs:
            rest, tensors = _take_large(graph, GraphProto.INITIALIZER_FIELD_NUMBER)
            model.graph.MergeFromString(rest)
            for tensor in tensors:
                rest, raw = _take_large(tensor, TensorProto.RAW_DATA_FIELD_NUMBER)
                if raw:
                    weights.append((TensorProto.FromString(rest), raw[-1]))
                else:
                    model.graph.initializer.add().MergeFromString(rest)
    except DecodeError as error:
        raise ModelError(f"not a TFLite or ONNX model, or a damaged one: {error}") from None
    return model, weights


def _require_whole(model: memoryview) -> None:
    for _, _, _, end in _fields(model):
        if end > len(model):
            raise ModelError(
                f"the ONNX file is cut short, as by a download that failed: it has "
                f"{len(model):,} bytes, and describes at least {end:,}"
            )


def _take_large(message: memoryview, number: int) -> tuple[bytes, list[memoryview]]:
    """A message without the large values of one field, and those values."""
    kept, taken, position = [], [], 0
    for found, start, value, end in _fields(message):
        if found == number and end - value >= _LARGE and end <= len(message):
            kept.append(message[position:start])
            taken.append(message[value:end])
            position = end
    return b"".join([*kept, message[position:]]), taken


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Of each field that has a length: its number, its start, its value's start, and its end."""
    position = 0
    while position < len(message):
        start = position
        key, position = _varint(message, position)
        if key & 7 in _FIXED_SIZES:
            position += _FIXED_SIZES[key & 7]
            continue
        value, position = _varint(message, position)
        if key & 7 == _DELIMITED:
            yield key >> 3, start, position, (position := position + value)
        elif key & 7 != _VARINT:
            break  # not ONNX, which protobuf will say


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """The number at `start`, and the position after it."""
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise DecodeError("it is cut short inside a number")
