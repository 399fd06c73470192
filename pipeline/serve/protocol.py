"""Inference requests and responses, with the binary tensor and schedule policy extensions."""

import codecs
import json
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from memory import Array, Shape
from pipeline import InvalidArgumentError, Model, TensorInfo
from pipeline.serve.tensors import datatype_of, described, from_bytes, from_list

EXTENSIONS = ("binary_tensor_data", "schedule_policy")
HEADER_LENGTH = "Inference-Header-Content-Length"
VERSION = "1"
"""Each model's only one."""

# To ignore one of these would give an answer other than the one asked for.
_UNSUPPORTED = ("classification", "sequence_id", "shared_memory_region")
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "a boolean"}
_REQUIRED = object()


class Inference(NamedTuple):
    id: str | None
    inputs: dict[str, Array]
    outputs: dict[str, bool]
    """Those to send back, and whether as bytes."""
    priority: Any
    timeout: float | None


def read_request(
    body: bytes, header_length: str | None, model: Model, most_bytes: int
) -> Inference:
    split = len(body) if header_length is None else whole_number(HEADER_LENGTH, header_length)
    if split > len(body):
        raise InvalidArgumentError(f"{HEADER_LENGTH} is {split}, but the body has {len(body)}")
    try:
        # On numbers this is seven times as fast as `json`, and it too takes NaN and Infinity.
        request = from_json(body[:split].removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise InvalidArgumentError(f"the request is not JSON: {error}") from None
    parameters = _parameters(request)
    priority, timeout = (_count(parameters, key, 0) for key in ("priority", "timeout"))
    as_bytes = _field(parameters, "binary_data_output", bool, False)
    outputs = {
        name: _field(_parameters(entry), "binary_data", bool, as_bytes)
        for name, entry in _named(
            _field(request, "outputs", list, []), model.outputs, "output"
        ).items()
    }
    entries = _named(_field(request, "inputs", list), model.inputs, "input")
    return Inference(
        _field(request, "id", str, None),
        _inputs(entries, memoryview(body)[split:], model.inputs, most_bytes),
        outputs or dict.fromkeys(model.outputs, as_bytes),
        {0: "normal", 1: "high", 2: "normal"}.get(priority, "low"),
        timeout / 1e6 or None,
    )


def whole_number(header: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InvalidArgumentError(f"{header}: expected a number of bytes, got {text!r}")
    return int(text)


def _field(holder: Any, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    if type(holder) is not dict:
        raise InvalidArgumentError(f"expected an object with {key!r}")
    if (value := holder.get(key)) is None and default is not _REQUIRED:
        return default
    if type(value) is not kind:
        raise InvalidArgumentError(f"expected {key!r} to be {_KINDS[kind]}")
    return value


def _count(holder: Any, key: str, default: int | None) -> Any:
    if (value := _field(holder, key, int, default)) and not 0 <= value < 1 << 64:
        raise InvalidArgumentError(f"expected {key!r} to be an unsigned 64-bit integer")
    return value


def _parameters(holder: Any) -> Any:
    parameters = _field(holder, "parameters", dict, {})
    for key in _UNSUPPORTED:
        if parameters.get(key):
            raise InvalidArgumentError(f"the parameter {key!r} is not supported")
    return parameters


def _named(entries: list[Any], known: Collection[str], role: str) -> dict[str, Any]:
    named = {}
    for entry in entries:
        if (name := _field(entry, "name", str)) not in known:
            raise InvalidArgumentError(f"expected an {role} among {list(known)}, got {name!r}")
        if name in named:
            raise InvalidArgumentError(f"{role} {name!r} is given twice")
        named[name] = entry
    return named


def _inputs(
    entries: Mapping[str, Any], rest: memoryview, infos: Mapping[str, TensorInfo], most_bytes: int
) -> dict[str, Array]:
    arrays = {}
    for name, entry in entries.items():
        try:
            shape, dtype = _shape(entry, infos[name], most_bytes), infos[name].dtype
            if (size := _count(_parameters(entry), "binary_data_size", None)) is None:
                arrays[name] = from_list(_field(entry, "data", list), shape, dtype)
            elif size > len(rest):
                raise InvalidArgumentError(f"expected {size} bytes, but {len(rest)} are left")
            else:
                arrays[name], rest = from_bytes(rest[:size], shape, dtype), rest[size:]
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"input {name!r}: {error}") from None
    if rest:
        raise InvalidArgumentError(f"the body ends with {len(rest)} bytes that no input claims")
    return arrays


def _shape(entry: Any, info: TensorInfo, most_bytes: int) -> Shape:
    shape, datatype = _field(entry, "shape", list), _field(entry, "datatype", str)
    if datatype != (expected := datatype_of(info.dtype)):
        raise InvalidArgumentError(f"expected the datatype {expected}, got {datatype!r}")
    if not all(type(n) is int and n >= 0 for n in shape) or not info.admits(tuple(shape)):
        raise InvalidArgumentError(f"expected the shape {list(info.shape)}, got {shape}")
    # An empty tensor has no data, but what a model makes of its other extents has a size.
    if math.prod(n or 1 for n in shape) * info.dtype.itemsize > most_bytes:
        raise HTTPException(413, f"the limit of {most_bytes} bytes is too small for {shape}")
    return tuple(shape)


def json_response(content: object, status: int = 200) -> Response:
    """Unlike Starlette's, it can carry any string, such as a file name that is not UTF-8."""
    return Response(json.dumps(content, separators=(",", ":")), status, None, "application/json")


def write_response(
    name: str, request_id: str, wanted: Mapping[str, bool], outputs: Mapping[str, Array]
) -> Response:
    entries, blobs = [], []
    for output, as_bytes in wanted.items():
        entries.append(entry := described(output, array := outputs[output]))
        if as_bytes:
            entry["parameters"] = {"binary_data_size": array.nbytes}
            blobs.append(array.tobytes())
        else:
            entry["data"] = array.reshape(-1).tolist()
    head = to_json(
        {"model_name": name, "model_version": VERSION, "id": request_id, "outputs": entries}
    )
    if not blobs:
        return Response(head, media_type="application/json")
    headers = {HEADER_LENGTH: str(len(head))}
    return Response(b"".join([head, *blobs]), 200, headers, "application/octet-stream")
