import numpy as np

from tests.support.tflite_cases import ALL, EIGHT_BIT, SIGNED, Cases, with_narrow_weights
from tests.support.tflite_models import NONE, RELU, RELU6, Op, Tensor, result

case = Cases()


@case("SUM MEAN REDUCE_MAX REDUCE_MIN", (*ALL, "int32"))
@case("REDUCE_PROD", ("float32", "int32"))
@case("REDUCE_ANY REDUCE_ALL", ("bool",))
def reduction(draw, kind):
    x = draw.tensor(draw.shape(most=3 if kind == "REDUCE_PROD" else 6), -2.5, 2.5)
    axes = [draw.axis(len(x.shape)) for _ in range(draw.int(1, 3))]
    output = draw.result() if kind in ("SUM", "MEAN") else x.like()
    return Op(kind, [x, axes], output, "Reducer", keepDims=draw.flag())


@case("ARG_MAX ARG_MIN", EIGHT_BIT)
def arg_reduce(draw, kind):
    x = draw.tensor(draw.shape(most=9))
    dtype, code = draw.choice((np.int32, 2), (np.int64, 4))
    options = kind.title().replace("_", "")
    return Op(kind, [x, [draw.axis(len(x.shape))]], result(dtype), options, outputType=code)


@case("TOPK_V2", (*EIGHT_BIT, "int32"))
def top_k(draw, kind):
    x = draw.tensor((*draw.shape(draw.int(0, 2)), draw.int(1, 70)))
    return Op(kind, [x, draw.int(1, x.shape[-1])], [x.like(), result(np.int32)])


@case("CUMSUM", ("float32", "int32"))
def cumsum(draw, kind):
    x, flags = draw.tensor(draw.shape()), {"exclusive": draw.flag(), "reverse": draw.flag()}
    return Op(kind, [x, draw.axis(len(x.shape))], x.like(), "Cumsum", **flags)


def fixed_range(draw, scale, above_lowest):
    if draw.dtype.itemsize == 1:
        return result(draw.dtype, scale, np.iinfo(draw.dtype).min + above_lowest)
    return result(draw.dtype, 2**-15 if draw.quantised else None)


@case("SOFTMAX", ALL)
def softmax(draw, kind):
    x = draw.tensor((*draw.shape(draw.int(0, 3)), draw.int(1, 40)), -draw.int(1, 20), 5)
    return Op(kind, [x], fixed_range(draw, 1 / 256, 0), "Softmax", beta=draw.choice(1, 0.4, 2))


@case("LOG_SOFTMAX", EIGHT_BIT)
def log_softmax(draw, kind):
    return Op(kind, [draw.tensor(draw.shape())], fixed_range(draw, 1 / 16, 255))


@case("L2_NORMALIZATION", EIGHT_BIT)
def l2_normalization(draw, kind):
    x = draw.tensor(draw.shape(least=2))
    x.array[0] = x.zero_point
    return Op(kind, [x], fixed_range(draw, 1 / 128, 128), "L2Norm")


@case("LOCAL_RESPONSE_NORMALIZATION", reference=False)
def local_response(draw, kind):
    """LiteRT's reference kernel leaves out the window's last channel. Its usual one does not."""
    options = {"radius": draw.int(0, 5), "bias": 2, "alpha": 0.3, "beta": draw.choice(0.5, 0.75)}
    return Op(kind, [draw.tensor(draw.shape(4))], result(), "LocalResponseNormalization", **options)


@case("FULLY_CONNECTED", ALL)
def fully_connected(draw, kind):
    depth, filters, keep = draw.int(1, 70), draw.int(1, 40), draw.flag()
    x = draw.tensor((*draw.shape(2), depth * (1 if keep else draw.int(1, 2))))
    weights = draw.weights((filters, depth))
    inputs = [x, weights, draw.choice(None, draw.bias(filters, x, weights))]
    options = {"keepNumDims": keep, "fusedActivationFunction": draw.choice(NONE, RELU, RELU6)}
    return Op(kind, inputs, draw.result(-20, 20), "FullyConnected", **options)


@case("FULLY_CONNECTED")
def narrow_weights(draw, kind):
    return with_narrow_weights(draw, fully_connected(draw, kind))


@case("FULLY_CONNECTED CONV_2D", ("uint8", "int8"))
def extreme_products(draw, kind):
    """255 × 127 over a long depth, which overflows any 16-bit partial sum."""
    depth, lowest = draw.choice(1031, 4096), np.iinfo(draw.dtype).min
    signs = np.array([[1], [-1], [1]]) * np.ones(depth, int)
    signs[2, : depth // 3] = -1
    x = Tensor(np.full((1, 2, 2, depth), lowest + 255, draw.dtype), 1 / 255, lowest)
    stored = (127 * signs + lowest + 128).astype(draw.dtype)
    shape = (3, 1, 1, depth) if kind == "CONV_2D" else (3, depth)
    weights = Tensor(stored.reshape(shape), 1 / 127, lowest + 128, is_constant=True)
    inputs, output = (
        [x, weights, draw.bias(3, x, weights)],
        result(draw.dtype, depth / 120, lowest + 128),
    )
    if kind == "CONV_2D":
        return Op(kind, inputs, output, "Conv2D", strideW=1, strideH=1)
    return Op(kind, inputs, output, "FullyConnected")


@case("BATCH_MATMUL", SIGNED)
def batch_matmul(draw, kind):
    (m, k, n), adj_x, adj_y = draw.shape(3, most=20), draw.flag(), draw.flag()
    a = draw.tensor((2, draw.choice(1, 3), *((k, m) if adj_x else (m, k))))
    b = draw.tensor((*draw.choice((), (3,)), *((n, k) if adj_y else (k, n))))
    inputs = [a, draw.choice(b, b.fixed())]
    return Op(kind, inputs, draw.result(-60, 60), "BatchMatMul", adjX=adj_x, adjY=adj_y)


test_agrees_with_litert = case.test(quick="FULLY_CONNECTED-int8 SOFTMAX-int8")
