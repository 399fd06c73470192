"""`python -m benchmarks.services`: requests a second, latency and loop lag under asyncio."""

import asyncio
import os
import statistics
import tempfile
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import Annotated, NamedTuple
from unittest import mock

import numpy as np
import typer

import pipeline
from benchmarks import catalogue
from benchmarks.agreement import disagreement
from benchmarks.async_engines import Request, contenders, ours
from benchmarks.case import Case
from benchmarks.engines import OURS, oracle

MODELS = ("vww", "kws_ds_cnn_int8", "blazeface", "mobilenet_v2_224_int8")
ONNX_MODEL = "ultraface"
"""Outside the mean: ONNX Runtime's `run_async` can run none of the others."""
CALLERS = (1, 8, 64)
_ROUNDS = 3
_SETTLE_SECONDS = 0.05
_TICK_SECONDS = 0.001

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
Models = Annotated[list[str] | None, typer.Argument(help="Files, or parts of corpus names.")]


class Load(NamedTuple):
    rate: float
    """Requests a second."""
    p99: float
    """Of the latency, in seconds."""


async def under_load(request: Request, callers: int, until: Awaitable[object]) -> Load:
    """Each caller sends its next request when it has the last one's answer."""
    latencies, began, ending = [], perf_counter(), asyncio.ensure_future(until)

    async def call() -> None:
        while not ending.done():
            asked = perf_counter()
            await request()
            latencies.append(perf_counter() - asked)

    await asyncio.gather(*(call() for _ in range(callers)))
    await ending
    return Load(len(latencies) / (perf_counter() - began), float(np.percentile(latencies, 99)))


async def compare(case: Case, seconds: float) -> dict[int, dict[str, Load]]:
    """By callers and contender: medians of interleaved rounds. Wrong answers are left out."""
    with oracle(case) as session:
        expected = session.run(case.samples[0])
    with ExitStack() as stack:
        requests = {}
        for name, contender in contenders(case).items():
            request = stack.enter_context(contender)
            if problem := disagreement(case, expected, await request()):
                if name == OURS:
                    raise pipeline.PipelineError(f"{case.name}: {problem}")
                print(f"{name} is left out of {case.name}: {problem}")
            else:
                requests[name] = request
                await under_load(request, max(CALLERS), asyncio.sleep(_SETTLE_SECONDS))
        rounds = {callers: {name: [] for name in requests} for callers in CALLERS}
        for callers in CALLERS * _ROUNDS:
            for name, request in requests.items():
                await asyncio.sleep(_SETTLE_SECONDS)  # the last one's threads may still spin
                load = await under_load(request, callers, asyncio.sleep(seconds))
                rounds[callers][name].append(load)
    return {
        callers: {name: Load(*np.median(loads, axis=0)) for name, loads in by_name.items()}
        for callers, by_name in rounds.items()
    }


def _cases(models: Sequence[str] | None) -> list[Case]:
    return [recipe.case([], 1) for recipe in catalogue.select(models or MODELS)]


@app.command()
def throughput(
    models: Models = None,
    seconds: Annotated[float, typer.Option(min=0.001, help="For each round.")] = 0.25,
) -> None:
    """Beside the peer with the most requests a second, and the lowest p99 of any peer."""
    print("| Model | Callers | Requests/s | Peer's | Ratio | p99, ms | Peers' lowest | Peer |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    ratios: dict[int, list[float]] = {callers: [] for callers in CALLERS}
    cases = _cases(models)
    for case in cases if models else [*cases, *_cases([ONNX_MODEL])]:
        for callers, peers in asyncio.run(compare(case, seconds)).items():
            own, best = peers.pop(OURS), max(peers, key=peers.__getitem__)
            ratio = own.rate / peers[best].rate
            if any(case is each for each in cases):
                ratios[callers].append(ratio)
            if "run_async" in peers and best != "run_async":
                note = f"; run_async {peers['run_async'].rate:,.0f}"
            else:
                note = ""
            lowest = min(load.p99 for load in peers.values())
            print(
                f"| {case.name} | {callers} | {own.rate:,.0f} | {peers[best].rate:,.0f} "
                f"| {ratio:.2f} | {own.p99 * 1e3:.2f} | {lowest * 1e3:.2f} | {best}{note} |",
                flush=True,
            )
    for callers, each in ratios.items():
        print(f"Geometric mean at {callers}: {statistics.geometric_mean(each):.2f}")


async def lags_during(work: Awaitable[object]) -> str:
    """How late a timer of one millisecond fires."""
    lags, task = [], asyncio.ensure_future(work)
    while not task.done():
        due = perf_counter() + _TICK_SECONDS
        await asyncio.sleep(_TICK_SECONDS)
        lags.append(1e3 * (perf_counter() - due))
    await task
    return f"p99 {np.percentile(lags, 99):.2f} ms, worst {max(lags):.1f} ms"


@app.command()
def lag(
    models: Models = None,
    seconds: Annotated[float, typer.Option(min=0.001)] = 2.0,
    loading: Annotated[str, typer.Option(help="The model to compile.")] = "mobilenet_v2_f32.onnx",
) -> None:
    """The loop's lag at 8 callers, and then while another model loads with an empty cache."""

    async def measure() -> None:
        print(f"idle: {await lags_during(asyncio.sleep(seconds))}")
        for case in cases:
            with ours(case) as request:
                await under_load(request, 8, asyncio.sleep(_SETTLE_SECONDS))
                lags = await lags_during(under_load(request, 8, asyncio.sleep(seconds)))
                print(f"{case.name}: {lags}", flush=True)
        with (
            ours(cases[0]) as request,
            tempfile.TemporaryDirectory() as empty,
            mock.patch.dict(os.environ, PIPELINE_CACHE_DIR=empty),
        ):
            began = perf_counter()
            lags = await lags_during(under_load(request, 8, pipeline.load_async(other.path)))
            taken = perf_counter() - began
            print(f"{cases[0].name}, while {other.name} loads in {taken:.1f} s: {lags}")

    cases, other = _cases(models), _cases([loading])[0]
    asyncio.run(measure())


if __name__ == "__main__":
    app(prog_name="python -m benchmarks.services")
