"""Small changes to a model's fields, a request's JSON, or plain bytes."""

import copy
import math

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from tests.support.tflite_models import packed

_SMALL = (-3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 64)
_EDGES = tuple(n for bits in (7, 8, 15, 16, 31, 32, 63) for n in (-(2**bits), 2**bits - 1))
_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-45, 1e-20, 1e9, 3e38, math.inf, -math.inf, math.nan)
_EXTENTS = (0, 0, 0, 1, 1, 2, 7, 8, 9, 17, 33, 65)
_RESIZING = 0.25
_STRAYS = (None, True, "", "\ud800", [], {}, [[]], 2**64, 10**400, 1.5, -1)


def number(random, old):
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return random.choice((*_FLOATS, -old, old * 2, old / 3))
    pool = random.choices((_SMALL, _EDGES, (old + 1, old - 1, old * 2, -old)), (5, 1, 4))[0]
    return random.choice(pool)


def with_odd_elements(random, array):
    array = np.array(array)
    for _ in range(random.randint(1, 3) if array.size else 0):
        index = random.randrange(array.size)
        with np.errstate(all="ignore"):
            new = number(random, array.flat[index].item())
            wrapped = new if isinstance(new, float) else (new + 2**63) % 2**64 - 2**63
            array.flat[index] = np.array(wrapped).astype(array.dtype)
    return array


def of_bytes(random, data):
    data, at = bytearray(data), random.randrange(len(data) + 1)
    match random.randrange(8):
        case 0:
            del data[at : at + random.choice((1, 4, len(data)))]
        case 1:
            data[at:at] = random.randbytes(random.randint(1, 8))
        case 2 | 3 | 4:
            at -= at % 4
            data[at : at + 4] = (number(random, 1) % 2**32).to_bytes(4, "little")
        case _:
            data[at : at + 1] = random.randbytes(1)
    return bytes(data)


def _of_list(random, items, changed):
    if not len(items):
        items.append(changed(1))
        return
    index, other = random.randrange(len(items)), random.randrange(len(items))
    match random.randrange(9):
        case 0:
            del items[index]
        case 1:
            items.insert(other, copy.deepcopy(items[index]))
        case 2:
            items.reverse()
        case _:
            items[index] = changed(items[index])


def of_onnx(random, data, donor):
    """Names and operators come from the model itself, and from `donor`."""
    model = onnx.ModelProto.FromString(data)
    if random.random() < _RESIZING:
        return _resized_onnx(random, model)
    places = list(_fields(model))
    donated = list(_fields(onnx.ModelProto.FromString(donor)))
    weights = [_ONNX_WEIGHTS.get(field.name, 1) for _, field in places]
    message, field = random.choices(places, weights)[0]
    value = getattr(message, field.name)

    def changed(old):
        if isinstance(old, int | float):
            return number(random, old)
        kin = places if field.name in ("input", "output") else places + donated
        others = [getattr(m, f.name) for m, f in kin if f is field]
        return random.choice(["", *random.choice(others)] if field.is_repeated else others)

    if field.name == "raw_data" and random.random() < 0.9:
        array = with_odd_elements(random, onnx.numpy_helper.to_array(message))
        array = random.choice((array, array, array, array.ravel()[1:], array[None], array.T))
        message.CopyFrom(onnx.numpy_helper.from_array(array, message.name))
    elif field.message_type and field.is_repeated:
        others = [each for m, f in places + donated if f is field for each in getattr(m, f.name)]
        if random.random() < 0.5:
            del value[random.randrange(len(value))]
        else:
            value.append(random.choice(others))
    elif field.message_type:
        message.ClearField(field.name)
    elif field.is_repeated:
        _of_list(random, value, changed)
    else:
        setattr(message, field.name, changed(value))
    return model.SerializeToString()


def _resizer(random, extents):
    """Changes one extent wherever it occurs, so that the shapes may still fit each other."""
    old, new = random.choice(extents), random.choice(_EXTENTS)
    return lambda shape: [new if n == old else n for n in shape]


def _resized_onnx(random, model):
    dims = [dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim]
    resize = _resizer(random, [dim.dim_value for dim in dims])
    for dim in dims:
        (dim.dim_value,) = resize([dim.dim_value])
    for tensor in model.graph.initializer:
        array = np.resize(onnx.numpy_helper.to_array(tensor), resize(tensor.dims))
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return model.SerializeToString()


def _resized_tflite(random, model):
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors]
    resize = _resizer(random, [int(n) for tensor in tensors for n in tensor.shape])
    for tensor in tensors:
        size, buffer = math.prod(tensor.shape), model.buffers[tensor.buffer]
        tensor.shape, scaling = resize(tensor.shape), tensor.quantization
        if buffer.data is not None:
            buffer.data = np.resize(buffer.data, len(buffer.data) // size * math.prod(tensor.shape))
        if scaling and len(scaling.scale) > 1:
            count = resize([len(scaling.scale)])
            scaling.scale = np.resize(scaling.scale, count)
            scaling.zeroPoint = np.resize(scaling.zeroPoint, count)
    return packed(model)


_ONNX_WEIGHTS = {"ints": 8, "i": 8, "f": 5, "raw_data": 5, "dim_value": 3, "op_type": 5, "s": 4}
_ONNX_WEIGHTS |= dict.fromkeys(("name", "type", "tensor_type", "graph", "ir_version"), 0.1)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _fields(child)


def of_tflite(random, data, donor):
    model = schema.ModelT.InitFromPackedBuf(data)
    if random.random() < _RESIZING:
        return _resized_tflite(random, model)
    places = list(_attributes(model))
    weights = [
        6 if "Options" in type(table).__name__ else _TFLITE_WEIGHTS.get(name, 1)
        for table, name in places
    ]
    table, name = random.choices(places, weights)[0]
    value = getattr(table, name)
    if name == "builtinCode":
        other = random.choice(schema.ModelT.InitFromPackedBuf(donor).operatorCodes)
        vars(table).update(vars(other))
    elif name in ("data", "customOptions"):
        value = np.frombuffer(bytes(value), np.uint8)
        kind = random.choice(("i4", "i4", "f4")) if len(value) % 4 == 0 else "u1"
        setattr(table, name, with_odd_elements(random, value.view(kind)).view(np.uint8))
    elif isinstance(value, np.ndarray | list):
        items = value.tolist() if isinstance(value, np.ndarray) else value
        _of_list(random, items, lambda x: number(random, x) if isinstance(x, int | float) else x)
        setattr(table, name, items)
    else:
        setattr(table, name, number(random, value) if isinstance(value, int | float) else None)
    return packed(model)


_TFLITE_WEIGHTS = {"shape": 6, "data": 6, "builtinCode": 6, "customOptions": 9, "inputs": 2}
_TFLITE_WEIGHTS |= dict.fromkeys(
    ("name", "version", "offset", "size", "hasRank", "externalBuffer", "debugMetadataIndex"), 0.05
)


def _attributes(table):
    for name, value in vars(table).items():
        if value is not None:
            yield table, name
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "Pack"):
                yield from _attributes(child)


def of_json(random, value):
    if isinstance(value, list | dict) and value and random.random() < 0.9:
        value = copy.copy(value)
        if isinstance(value, list):
            _of_list(random, value, lambda item: of_json(random, item))
        elif random.random() < 0.1:
            del value[random.choice(list(value))]
        else:
            key = random.choice(list(value))
            value[key] = of_json(random, value[key])
        return value
    if isinstance(value, int | float) and random.random() < 0.7:
        return number(random, value)
    return random.choice((*_STRAYS, [value]))
