import numpy as np

from tests.support.tflite_cases import Cases
from tests.support.tflite_models import Op, Tensor, result

case = Cases()


@case("GATHER", ("float32", "int8", "int32"))
def gather(draw, kind):
    x = draw.tensor(draw.shape(4))
    axis = draw.int(0, 3)
    batch = draw.int(0, axis)
    indices = draw.indices(x.shape[:batch] + draw.shape(draw.int(0, 2)), x.shape[axis])
    options = {"axis": draw.choice(axis, axis - 4), "batchDims": batch}
    return Op(kind, [x, indices], x.like(), "Gather", **options)


@case("GATHER_ND", ("float32", "int8"))
def gather_nd(draw, kind):
    x, depth = draw.tensor(draw.shape(3)), draw.int(1, 3)
    indices = draw.indices((*draw.shape(draw.int(0, 2)), depth), x.shape[:depth])
    return Op(kind, [x, indices], x.like())


@case("EMBEDDING_LOOKUP", ("float32", "int8"))
def embedding_lookup(draw, kind):
    return Op(kind, [draw.indices([6], 9), draw.weights((9, draw.int(1, 8)))], result())


@case("ONE_HOT", ("float32", "int32"))
def one_hot(draw, kind):
    indices = Tensor(draw.indices(draw.shape(2), 7).array - 1)
    inputs = [indices, 5, draw.tensor(()), draw.tensor(())]
    return Op(kind, inputs, draw.result(), "OneHot", axis=draw.int(-1, 2))


@case("SCATTER_ND", ("float32", "int32"))
def scatter_nd(draw, kind):
    shape, depth = draw.shape(3), draw.int(1, 3)
    inputs = [draw.indices((7, depth), shape[:depth]), draw.tensor((7, *shape[depth:])), shape]
    return Op(kind, inputs, draw.result())


@case("SPARSE_TO_DENSE")
def sparse_to_dense(draw, kind):
    shape = draw.shape(draw.int(1, 3))
    indices = draw.indices((4, len(shape)) if len(shape) > 1 else 4, shape)
    inputs = [indices, shape, draw.tensor(draw.choice((), (4,))), draw.tensor(())]
    return Op(kind, inputs, result(), "SparseToDense")


@case("DYNAMIC_UPDATE_SLICE", ("float32", "int32"))
def dynamic_update_slice(draw, kind):
    x = draw.tensor(draw.shape(3))
    update = draw.tensor([draw.choice(extent, draw.int(1, extent)) for extent in x.shape])
    return Op(kind, [x, update, Tensor(draw.indices(3, 7).array - 1)], x.like())


@case("REVERSE_SEQUENCE")
def reverse_sequence(draw, kind):
    x, (batch, time, _) = draw.tensor(draw.shape(3)), draw.rng.permutation(3).tolist()
    lengths = draw.indices(x.shape[batch], x.shape[time] + 1)
    return Op(kind, [x, lengths], x.like(), "ReverseSequence", seqDim=time, batchDim=batch)


@case("SEGMENT_SUM")
def segment_sum(draw, kind):
    segments = Tensor(np.cumsum([0, *draw.indices(5, 2).array], dtype=np.int32))
    return Op(kind, [draw.tensor((6, 3)), segments], result())


@case(" ".join(f"UNSORTED_SEGMENT_{how}" for how in ("SUM", "PROD", "MAX", "MIN")), ("int32",))
@case("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD")
def unsorted_segments(draw, kind):
    x = draw.tensor((4, 2, 3))
    segments = Tensor(draw.indices(x.shape[: draw.int(1, 2)], 5).array - 1)
    return Op(kind, [x, segments, [5]], x.like())


@case("MATRIX_DIAG MATRIX_SET_DIAG")
def diagonals(draw, kind):
    x = draw.tensor(draw.shape(3))
    diagonal = draw.tensor((x.shape[0], min(x.shape[1:])))
    return Op(kind, [x, diagonal] if kind == "MATRIX_SET_DIAG" else [x], result())


@case("WHERE", ("bool", "int32"))
def where(draw, kind):
    return Op(kind, [draw.tensor((*draw.shape(draw.int(0, 2)), 19), -2, 2)], result(np.int64))


@case("UNIQUE", ("int32",))
def unique(draw, kind):
    return Op(kind, [draw.tensor([draw.int(1, 20)])], [draw.result(), result(np.int32)], "Unique")


test_agrees_with_litert = case.test()
