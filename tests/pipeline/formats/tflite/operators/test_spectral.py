import numpy as np

from tests.support.tflite_cases import Cases
from tests.support.tflite_models import Graph, Op, result

case = Cases()


@case("REAL IMAG COMPLEX_ABS")
def spectrum(draw, kind):
    x = draw.tensor((2, draw.int(1, 5), draw.int(5, 40)))
    lengths = (draw.choice(1, 4), draw.choice(16, 32))
    transformed, flat = result(np.complex64), result(np.complex64)
    return Graph(
        Op("RFFT2D", [x, lengths], transformed),
        Op("RESHAPE", [transformed, (2, -1)], flat),
        Op(kind, [flat], result()),
    )


test_agrees_with_litert = case.test()
