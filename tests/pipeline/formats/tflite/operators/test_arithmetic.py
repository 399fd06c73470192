import numpy as np

from tests.support.tflite_cases import ALL, EIGHT_BIT, FLOAT, SIGNED, Cases, Draw
from tests.support.tflite_models import NONE, RELU, RELU6, RELU_N1_TO_1, Op, result

case = Cases()


def broadcasting(draw, low=-4, high=4):
    shape = draw.shape()
    other = tuple(draw.choice(1, extent) for extent in shape[draw.int(0, len(shape)) :])
    return draw.tensor(shape), draw.tensor(other, low, high)


@case("ADD SUB MUL", (*ALL, "int32"))
@case("DIV", ("float32", "uint8", "int32"))
def with_activation(draw, kind):
    operands = broadcasting(draw, *((1, 4) if kind == "DIV" else ()))
    activation = draw.choice(NONE, RELU, RELU6, RELU_N1_TO_1)
    return Op(kind, operands, draw.result(-8, 8), kind.title(), fusedActivationFunction=activation)


@case("FLOOR_DIV FLOOR_MOD", ("float32", "int32"))
@case("SQUARED_DIFFERENCE", ("float32", "int8"))
@case("BITWISE_XOR", ("int32",))
def binary(draw, kind):
    return Op(kind, broadcasting(draw, *draw.choice((1, 4), (-4, -1))), draw.result(0, 64))


@case("RIGHT_SHIFT", ("int32",))
def shift(draw, kind):
    return Op(kind, [draw.tensor([20], -1e9, 1e9), draw.tensor([20], -3, 40)], draw.result())


@case("POW", ("float32", "int32"))
def power(draw, kind):
    return Op(kind, [draw.tensor(draw.shape(), 0, 4), draw.tensor((), 0, 4)], draw.result())


@case("MAXIMUM MINIMUM", ALL)
@case("LOGICAL_AND LOGICAL_OR", ("bool",))
@case("ADD_N ATAN2")
def on_one_scale(draw, kind):
    a = draw.tensor(draw.shape())
    others = [draw.tensor(a.shape, like=a) for _ in range(3 if kind == "ADD_N" else 1)]
    return Op(kind, [a, *others], a.like())


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", ("float32", "int8", "int32"))
def comparison(draw, kind):
    a = draw.tensor((3, 9))
    return Op(kind, [a, a.like(a.array[0])], result(bool))


@case("SELECT SELECT_V2", ("float32", "int8"))
def select(draw, kind):
    a = draw.tensor(draw.shape(least=2))
    shape = draw.choice(a.shape, a.shape[:1] if kind == "SELECT" else a.shape[-1:])
    return Op(kind, [draw.flags(shape), a, draw.tensor(a.shape, like=a)], a.like())


@case("NEG SIGN CEIL FLOOR ROUND SIN COS SQUARE")
@case("LOGICAL_NOT", ("bool",))
@case("ABS RELU", SIGNED)
@case("RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", EIGHT_BIT)
@case("ELU EXP", ("float32", "int8"))
def unary(draw, kind):
    return Op(kind, [draw.tensor((5, 60), -7, 7)], draw.result(-2, 7))


@case("LOG SQRT RSQRT", ("float32", "int8"))
def of_positives(draw, kind):
    return Op(kind, [draw.tensor((5, 60), 0.2, 7)], draw.result(-2, 3))


@case("LOGISTIC TANH", ALL)
def squashing(draw, kind):
    output = draw.result()
    if draw.dtype.itemsize == 1:
        scale, above = (1 / 256, 0) if kind == "LOGISTIC" else (1 / 128, 128)
        output = result(draw.dtype, scale, np.iinfo(draw.dtype).min + above)
    elif draw.quantised:
        output = result(draw.dtype, 2**-15)
    reach = draw.choice(1, 4, 12)
    return Op(kind, [draw.tensor((5, 600), -reach, reach)], output)


@case("LEAKY_RELU", ALL)
def leaky_relu(draw, kind):
    alpha = draw.choice(0.1, 0.3, 1.5)
    return Op(kind, [draw.tensor(draw.shape())], draw.result(), "LeakyRelu", alpha=alpha)


@case("PRELU", EIGHT_BIT)
def prelu(draw, kind):
    x = draw.tensor(draw.shape(4))
    return Op(kind, [x, draw.tensor((1, 1, x.shape[3]), -1, 1).fixed()], draw.result())


@case("GELU", EIGHT_BIT)
def gelu(draw, kind):
    return Op(kind, [draw.tensor([99])], draw.result(-1, 4), "Gelu", approximate=draw.flag())


@case("QUANTIZE", ALL)
def quantize(draw, kind):
    types = {"uint8": ("uint8", "int8"), "int16": ("int8", "int16")}.get(draw.dtype.name, ALL[1:])
    return Op(kind, [draw.tensor([99])], Draw(draw.choice(*types), draw.int(0, 99)).result())


@case("DEQUANTIZE", ("uint8", "int8", "int16", "float16"))
def dequantize(draw, kind):
    x = draw.weights((3, 4, 5), draw.int(0, 2))
    return Op(kind, [draw.choice(draw.tensor([9]), x.like(x.array))], result())


@case("CAST", ("float32", "uint8", "int32", "bool"))
def cast(draw, kind):
    target = draw.choice(np.float32, np.int32, np.int64, np.uint8, bool)
    return Op(kind, [draw.tensor([30], 0, 4)], result(target))


@case("BUCKETIZE", ("float32", "int32"))
def bucketize(draw, kind):
    return Op(
        kind, [draw.tensor((4, 9))], result(np.int32), "Bucketize", boundaries=[-2, 0, 0.5, 3]
    )


@case("FAKE_QUANT", FLOAT)
def fake_quant(draw, kind):
    low, high, bits = draw.choice(-3.1, 0, 0.4), draw.choice(1, 3.7), draw.choice(4, 8)
    return Op(kind, [draw.tensor([50])], result(), "FakeQuant", min=low, max=high, numBits=bits)


test_agrees_with_litert = case.test(quick="ADD-int8 MUL-int16 HARD_SWISH-uint8")
