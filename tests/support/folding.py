"""Runs a program with no runtime, by giving every input as a constant."""

import numpy as np

from pipeline.graph.specialise import specialise


def fold(program, inputs):
    given = {name: variable.initial for name, variable in program.variables.items()}
    segment = specialise(program, given | {name: np.asarray(x) for name, x in inputs.items()})
    return {name: segment.outputs[name].value for name in program.outputs}
