"""What taps cost, beside the peer's own way to show every tensor.

python -m benchmarks.tracing [MODEL...] [--threads N] [--seconds S]
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import pipeline
from benchmarks import catalogue, telemetry
from benchmarks.case import Case
from benchmarks.measuring import interleaved
from pipeline.cli.terminal import columns, say
from pipeline.cli.timing import format_duration

telemetry.switch_off()

MODELS = (
    "mobilenet_v2_f32.onnx",
    "mobilenet_v2_qdq.onnx",
    "mobilenet_v2_f32.tflite",
    "mobilenet_v2_224_int8",
    "vww_96_int8",
)
Call = Callable[[], object]


def onnx_runtime(case: Case, threads: int, names: list[str]) -> Call:
    import onnx
    import onnxruntime

    model = onnx.load(case.path)
    made = {name for node in model.graph.node for name in node.output}
    hidden = made.intersection(names) - {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(hidden))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, case.samples[0])


def litert(case: Case, threads: int, names: list[str]) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    with warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(
            str(case.path), num_threads=threads, experimental_preserve_all_tensors=True
        )
    interpreter.allocate_tensors()
    indices = {tensor["name"]: tensor["index"] for tensor in interpreter.get_tensor_details()}
    wanted = [indices[name] for name in names if name in indices]

    def run() -> object:
        for name, array in case.samples[0].items():
            interpreter.set_tensor(indices[name], array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in wanted]

    return run


def measure(case: Case, threads: int, seconds: float) -> dict[str, float]:
    """Each way keeps all of a run's arrays until the run has returned."""
    with ExitStack() as stack:

        def tapped(*, is_removed: bool = False, **options: object) -> Call:
            model = stack.enter_context(
                pipeline.load(case.path, threads=threads, shapes=case.shapes)
            )
            tap = model.debug(events.append, **options) if options else None

            def run() -> None:
                events.clear()
                model.run_sync(case.samples[0])

            run()
            if tap and is_removed:
                tap.remove()
            return run

        events: list[pipeline.DebugEvent] = []
        calls = {"all": tapped(tensors="*")}
        names = [event.name for event in events]
        middle = names[len(names) // 2]
        calls |= {
            "no tap": tapped(),
            "removed": tapped(tensors=middle, is_removed=True),
            "one": tapped(tensors=middle),
            "statistics": tapped(statistics=True, recompute=False),
            "peer": (onnx_runtime if case.path.suffix == ".onnx" else litert)(case, threads, names),
        }
        return interleaved(calls, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=6, help="for each model")
    arguments = parser.parse_args()
    shares, totals = ("removed", "one", "statistics"), ("all", "peer")
    rows = [("model", "no tap", *shares, *totals)]
    for recipe in catalogue.select(arguments.models):
        taken = measure(recipe.case(), arguments.threads, arguments.seconds)
        extra = (f"{taken[way] / taken['no tap'] - 1:+.1%}" for way in shares)
        whole = (format_duration(taken[way]) for way in totals)
        rows.append((recipe.name, format_duration(taken["no tap"]), *extra, *whole))
    say(*columns(rows))


if __name__ == "__main__":
    main()
