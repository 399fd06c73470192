import numpy as np

from tests.support.tflite_cases import Cases
from tests.support.tflite_models import RELU, TANH, Op, Tensor, result

case = Cases()
BATCH, STEPS, FEATURES, CELLS = 2, 4, 5, 8


def state(width, like=None):
    return (like or result()).like(np.zeros((BATCH, width))).having(isVariable=True)


def sequence(draw, time_major):
    return draw.tensor((*((STEPS, BATCH) if time_major else (BATCH, STEPS)), FEATURES), -1, 1)


def rnn_cell(draw):
    shapes = ((CELLS, FEATURES), (CELLS, CELLS), (CELLS,))
    return [*map(draw.weights, shapes), state(CELLS)]


@case("RNN UNIDIRECTIONAL_SEQUENCE_RNN", runs=2)
def rnn(draw, kind):
    options = {"fusedActivationFunction": draw.choice(RELU, TANH)}
    if kind == "RNN":
        return Op(
            kind, [draw.tensor((BATCH, FEATURES)), *rnn_cell(draw)], result(), "RNN", **options
        )
    options["timeMajor"] = draw.flag()
    inputs = [sequence(draw, options["timeMajor"]), *rnn_cell(draw)]
    return Op(kind, inputs, result(), "SequenceRNN", **options)


@case("BIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM", runs=2)
def bidirectional(draw, kind):
    """With the batch first, LiteRT misplaces merged outputs and a second input."""
    time_major, gates = draw.int(0, 2) > 0, 4 if "LSTM" in kind else 1
    merge = time_major and draw.flag()
    if gates == 1:
        cells = [*rnn_cell(draw), *rnn_cell(draw)]
    else:
        cells = lstm_cell(draw) + lstm_cell(draw)
        cells += [state(CELLS) for _ in range(4)]
    second = [None] * (1 + 2 * gates)
    if time_major and draw.int(0, 2):
        weights = [draw.weights((CELLS, FEATURES)) for _ in range(2 * gates)]
        second = [sequence(draw, time_major), *draw.choice(weights, second[1:])]
    return Op(
        kind,
        [sequence(draw, time_major), *cells, *second],
        [result() for _ in range(2 - merge)],
        "BidirectionalSequence" + kind.split("_")[-1],
        fusedActivationFunction=TANH,
        timeMajor=time_major,
        mergeOutputs=merge,
    )


def lstm_cell(draw, projected=None, coupled=False, make=None):
    """Weights, recurrent weights, peepholes, biases, and any projection to `projected` outputs."""
    width = projected or CELLS
    make = make or (lambda role, shape: draw.weights(shape))

    def gates(role, shape, count=4):
        return [None if coupled and not gate else make(role, shape) for gate in range(count)]

    projection = [make("weights", (width, CELLS)), draw.choice(None, make("bias", (width,)))]
    return [
        *gates("weights", (CELLS, FEATURES)),
        *gates("weights", (CELLS, width)),
        *draw.choice(gates("peephole", (CELLS,), 3), [None] * 3),
        *gates("bias", (CELLS,)),
        *(projection if projected else [None, None]),
    ]


def lstm_op(draw, kind, tensors, output, **keywords):
    options = {"cellClip": draw.choice(0, 0.8), "projClip": draw.choice(0, 0.5)} | keywords
    if kind == "LSTM":
        return Op(
            kind, [draw.tensor((BATCH, FEATURES), -1, 1), *tensors], output, "LSTM", **options
        )
    time_major = draw.flag()
    inputs = [sequence(draw, time_major), *tensors]
    return Op(kind, inputs, output, "UnidirectionalSequenceLSTM", timeMajor=time_major, **options)


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", runs=3)
def lstm(draw, kind):
    projected, coupled = draw.choice(None, 3), draw.flag()
    gains = [None if coupled and not gate else draw.weights((CELLS,)) for gate in range(4)]
    tensors = [*lstm_cell(draw, projected, coupled), state(projected or CELLS), state(CELLS)]
    tensors += draw.choice([], [None] * 4, gains)
    return lstm_op(draw, kind, tensors, result(), fusedActivationFunction=draw.choice(TANH, RELU))


@case("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", ("int8",), runs=3)
def integer_lstm(draw, kind):
    def make(role, shape):
        dtype, most = {
            "weights": (np.int8, 127),
            "peephole": (np.int16, 32767),
            "bias": (np.int32, 9000),
        }[role]
        values = draw.rng.integers(-most, most, shape, dtype)
        return Tensor(values, draw.rng.uniform(0.5, 1) / most, is_constant=True)

    # The projection is square, since LiteRT counts peepholes by the outputs.
    projected, hidden = draw.choice(None, CELLS), draw.result(-1, 1)
    cell = result(np.int16, 2.0 ** -draw.int(10, 14))
    coupled = draw.flag()
    tensors = [*lstm_cell(draw, projected, coupled, make), state(CELLS, hidden), state(CELLS, cell)]
    gains = [None if coupled and not gate else make("peephole", (CELLS,)) for gate in range(4)]
    tensors += draw.choice([None] * 4, gains)
    unprojected = draw.result(-1, 1) if projected else hidden.like()
    intermediates = [*(result(np.int16, draw.choice(1e-4, 3e-4)) for _ in range(4)), unprojected]
    options = {"fusedActivationFunction": TANH, "intermediates": intermediates}
    return lstm_op(draw, kind, tensors, hidden, **options)


@case("SVDF", runs=5)
def svdf(draw, kind):
    rank, units, memory = draw.int(1, 2), 3, draw.int(1, 4)
    inputs = [
        draw.tensor((BATCH, FEATURES)),
        draw.weights((rank * units, FEATURES)),
        draw.weights((rank * units, memory)),
        draw.choice(None, draw.weights((units,))),
        state(rank * units * memory),
    ]
    return Op(kind, inputs, result(), "SVDF", rank=rank, fusedActivationFunction=RELU)


@case("SVDF", ("int8",), runs=5)
def integer_svdf(draw, kind):
    x, history = draw.tensor((BATCH, FEATURES)), state(4 * 3, result(np.int16, 2**-11))
    times = Tensor(draw.rng.integers(-4096, 4096, (4, 3), np.int16), 2**-12, is_constant=True)
    features = Tensor(draw.weights((4, FEATURES)).array, 1 / 127, is_constant=True)
    inputs = [x, features, times, draw.bias(2, history, times), history]
    return Op(kind, inputs, draw.result(0, 9), "SVDF", rank=2, fusedActivationFunction=RELU)


test_agrees_with_litert = case.test(quick="LSTM-float32")
