"""Load time and memory against the number of nodes: `python -m benchmarks.scaling`."""

import argparse
import resource
import subprocess
import sys
import time

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

import pipeline

FORMS = ("chain", "residual", "wide", "skips")


def model_of(form: str, count: int) -> ModelProto:
    """Of about `count` nodes, half of them matrix products with weights of their own."""
    random, nodes, weights = np.random.default_rng(0), [], []

    def add(kind: str, *inputs: str, **attributes: int) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def dense(x: str) -> str:
        values = random.standard_normal((16, 16), np.float32) / 4
        weights.append(numpy_helper.from_array(values, f"w{len(weights)}"))
        return add("MatMul", x, weights[-1].name)

    y = "x"
    if form == "wide":  # every branch is live at once
        y = add("Concat", *(add("Relu", dense(y)) for _ in range(count // 2)), axis=1)
    elif form == "skips":  # as in a U-Net, each tensor on the way down waits for the way up
        for skipped in reversed([y := add("Relu", dense(y)) for _ in range(count // 4)]):
            y = add("Add", dense(y), skipped)
    else:
        for _ in range(count // 2):
            y = add("Relu", dense(y)) if form == "chain" else add("Add", dense(y), y)
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, (4, 16))]
    outputs = [helper.make_empty_tensor_value_info(y)]
    graph = helper.make_graph(nodes, form, inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def measure(form: str, count: int, backend: str) -> str:
    pipeline.load(model_of(form, 20), backends=[backend])  # imports and kernels
    data = model_of(form, count).SerializeToString()
    before, began = _peak_megabytes(), time.process_time()
    pipeline.load(data, backends=[backend])
    return f"{time.process_time() - began:.2f} s, {_peak_megabytes() - before:.0f} MB"


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--only", nargs=2, metavar=("FORM", "NODES"))
    options = parser.parse_args()
    if options.only:
        print(measure(options.only[0], int(options.only[1]), options.backend), end="")
        return
    command = [sys.executable, "-m", "benchmarks.scaling", "--backend", options.backend, "--only"]
    print("| Graph | 1,000 nodes | 10,000 nodes |\n|---|---|---|")
    for form in FORMS:
        cells = [subprocess.check_output([*command, form, n], text=True) for n in ("1000", "10000")]
        print(f"| {form} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
