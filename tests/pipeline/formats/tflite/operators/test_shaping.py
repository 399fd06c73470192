import numpy as np

from tests.support.tflite_cases import ALL, Cases
from tests.support.tflite_models import Op, Tensor, result

case = Cases()
MOVED = ("float32", "int8")


@case("SHAPE RANK")
def measuring(draw, kind):
    options = {"options": "Shape", "outType": 2} if kind == "SHAPE" else {}
    return Op(kind, [draw.tensor(draw.shape())], result(np.int32), **options)


@case("BROADCAST_ARGS")
def broadcast_args(draw, kind):
    return Op(kind, [Tensor(np.int32([draw.int(1, 5), 1, 3])), [4, 1]], result(np.int32))


@case("RANGE", ("float32", "int32"))
def range_(draw, kind):
    sign = draw.choice(1, -1)
    ends = [
        draw.tensor((), sign * low, sign * high) for low, high in ((1, 1), (30, 30), (2.6, 2.6))
    ]
    return Op(kind, ends, draw.result())


@case("FILL", ("float32", "int32"))
def fill(draw, kind):
    return Op(kind, [draw.shape(), draw.tensor(())], draw.result())


@case("ZEROS_LIKE", ("float32", "int32"))
def zeros_like(draw, kind):
    return Op(kind, [draw.tensor(draw.shape())], draw.result())


@case("RESHAPE", MOVED)
def reshape(draw, kind):
    x = draw.tensor(draw.shape())
    shape = [x.shape[-1], -1, 1]
    if draw.flag():
        return Op(kind, [x], x.like(), "Reshape", newShape=shape)
    return Op(kind, [x, draw.choice(shape, Tensor(np.int32(shape)))], x.like())


@case("SQUEEZE", MOVED)
def squeeze(draw, kind):
    x = draw.tensor((1, 3, 1, 2, 1))
    return Op(kind, [x], x.like(), "Squeeze", squeezeDims=draw.choice([], [0], [-1, 2]))


@case("EXPAND_DIMS TRANSPOSE BROADCAST_TO TILE REVERSE_V2", MOVED)
def with_a_parameter(draw, kind):
    x = draw.tensor(draw.shape(most=3))
    rank = len(x.shape)
    parameter = {
        "EXPAND_DIMS": draw.axis(rank + 1),
        "TRANSPOSE": draw.rng.permutation(rank).tolist(),
        "BROADCAST_TO": [2, *(extent if extent > 1 else 4 for extent in x.shape)],
        "TILE": draw.shape(rank, most=3),
        "REVERSE_V2": list(range(draw.int(0, rank - 1), rank)),
    }
    return Op(kind, [x, parameter[kind]], x.like())


@case("CONCATENATION", ALL)
def concatenation(draw, kind):
    """LiteRT rescales only uint8 parts."""
    first = draw.tensor(draw.shape())
    axis, shape = draw.axis(len(first.shape)), list(first.shape)
    shape[axis] = draw.int(1, 4)
    second = draw.tensor(shape, like=None if draw.dtype == np.uint8 else first)
    return Op(kind, [first, second, first], first.like(), "Concatenation", axis=axis)


@case("PACK", MOVED)
def pack(draw, kind):
    x = draw.tensor(draw.shape(draw.int(0, 3)))
    parts, axis = [x, draw.tensor(x.shape, like=x)], draw.axis(len(x.shape) + 1)
    return Op(kind, parts, x.like(), "Pack", valuesCount=2, axis=axis)


@case("UNPACK SPLIT SPLIT_V", MOVED)
def splitting(draw, kind):
    shape = list(draw.shape())
    axis = draw.axis(len(shape))
    shape[axis] = 3 if kind == "UNPACK" else 6
    x = draw.tensor(shape)
    outputs = [x.like() for _ in range(3)]
    if kind == "UNPACK":
        return Op(kind, [x], outputs, "Unpack", num=3, axis=axis)
    if kind == "SPLIT":
        return Op(kind, [axis, x], outputs, "Split", numSplits=3)
    return Op(kind, [x, draw.choice([1, 3, 2], [1, -1, 2]), axis], outputs, "SplitV", numSplits=3)


@case("SLICE", MOVED)
def slice_(draw, kind):
    x = draw.tensor(draw.shape())
    begin = [draw.int(0, extent - 1) for extent in x.shape]
    size = [draw.choice(-1, draw.int(1, n - b)) for n, b in zip(x.shape, begin, strict=True)]
    return Op(kind, [x, draw.choice(begin, Tensor(np.int32(begin))), size], x.like())


@case("STRIDED_SLICE", ("float32", "uint8", "int8", "int32"))
def strided_slice(draw, kind):
    x = draw.tensor(draw.shape(3, least=3, most=6))
    roles = [draw.choice("range", "range", "shrinkAxis") for _ in range(draw.int(1, 3))]
    for role in ("ellipsis", "newAxis"):
        if draw.flag() and len(roles) < 3:
            roles.insert(draw.int(0, len(roles)), role)
    masks = {"beginMask": 0, "endMask": 0}
    entries = []
    for index, role in enumerate(roles):
        if role == "range":
            step = draw.choice(1, 2, -1, -2)
            ends = [draw.choice(-9, 0, 1), draw.choice(-1, 2, 9)][:: np.sign(step)]
            entries.append((*ends, step))
            masks = {name: mask | draw.flag() << index for name, mask in masks.items()}
        else:
            start = draw.int(-3, 2)
            entries.append((start, start + 1, 1))
    for role in ("shrinkAxis", "ellipsis", "newAxis"):
        masks[role + "Mask"] = sum(1 << index for index, r in enumerate(roles) if r == role)
    return Op(kind, [x, *zip(*entries, strict=True)], x.like(), "StridedSlice", **masks)


@case("STRIDED_SLICE")
def strided_slice_by_offset(draw, kind):
    inputs = [draw.tensor((9, 9)), draw.shape(2, 0, 4), draw.shape(2), draw.shape(2, most=2)]
    return Op(kind, inputs, result(), "StridedSlice", offset=True)


@case("PAD PADV2 MIRROR_PAD", ALL)
def pad(draw, kind):
    x = draw.tensor(draw.shape(least=3), -1, 4)
    padding = [draw.shape(2, 0, 2) for _ in x.shape]
    if kind == "MIRROR_PAD":
        return Op(kind, [x, padding], x.like(), "MirrorPad", mode=draw.int(0, 1))
    return Op(kind, [x, padding, *[draw.tensor((), like=x)] * (kind == "PADV2")], x.like())


@case("DEPTH_TO_SPACE SPACE_TO_DEPTH", MOVED)
def blocks(draw, kind):
    size = draw.int(1, 3)
    factors = (1, 1, 1, size**2) if kind == "DEPTH_TO_SPACE" else (1, size, size, 1)
    x = draw.tensor(np.multiply(draw.shape(4, most=3), factors))
    return Op(kind, [x], x.like(), kind.title().replace("_", ""), blockSize=size)


@case("SPACE_TO_BATCH_ND", MOVED)
def space_to_batch(draw, kind):
    block = draw.shape(draw.int(1, 2), most=3)
    x = draw.tensor(draw.shape(len(block) + 2), -1, 4)
    padding = [(1, (-n - 1) % size) for n, size in zip(x.shape[1:-1], block, strict=True)]
    return Op(kind, [x, block, padding], x.like())


@case("BATCH_TO_SPACE_ND", MOVED)
def batch_to_space(draw, kind):
    block = draw.shape(draw.int(1, 2), most=3)
    x = draw.tensor((np.prod(block) * 2, *draw.shape(len(block) + 1, least=3)))
    return Op(kind, [x, block, [draw.shape(2, 0, 1) for _ in block]], x.like())


test_agrees_with_litert = case.test(quick="CONCATENATION-uint8")
