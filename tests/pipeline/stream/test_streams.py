"""`model.stream`, on asyncio and on trio."""

import functools
import gc
import itertools
import threading
import time
import weakref

import anyio
import numpy as np
import pytest
from PIL import Image
from structlog.testing import capture_logs

import pipeline
from pipeline.stream.reading import Thinner
from tests.support.videos import write_video

RUNNING_SUM = "(float[1] x, float[1] sum) => (float[1] next) { next = Add(x, sum) }"


@pytest.fixture(params=["asyncio", "trio"])
def run(request):
    return functools.partial(anyio.run, backend=request.param)


def grey(level):
    return np.full((6, 10, 3), level % 256, np.uint8)


def level(result):
    return round(result.outputs["level"].item())


async def in_turn(items):
    for item in items:
        yield item


async def collect(model, source, **options):
    async with model.stream(source, **options) as results:
        return [result async for result in results]


async def until(condition):
    with anyio.fail_after(120):
        while not condition():
            await anyio.sleep(0.002)


def balances(stats):
    return stats.received == stats.processed + stats.dropped + stats.in_flight


@pytest.mark.parametrize("wrap", [iter, in_turn])
def test_results_come_in_order_each_with_its_own_frame(brightness, run, wrap):
    def refilling():
        buffer = grey(0)
        for index in range(200):
            buffer[:] = index
            yield buffer

    results = run(collect, brightness, wrap(refilling()))
    assert [(r.index, level(r), r.frame[0, 0, 0]) for r in results] == [
        (i,) * 3 for i in range(200)
    ]


def test_plain_code_can_stream(brightness):
    sizes = [Image.new("L", (size, 2 * size), size) for size in (5, 90, 17)]
    with brightness.stream(sizes) as results:
        assert [(level(r), r.picture.height) for r in results] == [(5, 10), (90, 180), (17, 34)]
    assert (results.stats.processed, results.stats.dropped) == (3, 0)


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, range(12)), ({"every": 5}, [0, 5, 10]), ({"fps": 4}, [0, 3, 5, 8, 10])],
)
async def test_a_video_is_thinned_and_keeps_its_indices(brightness, tmp_path, options, kept):
    path = write_video(tmp_path / "a.mov", [grey(index) for index in range(12)])
    async with brightness.stream(path, **options) as stream:
        seen = [(r.index, level(r), round(r.timestamp * 10)) async for r in stream]
    assert seen == [(index,) * 3 for index in kept]
    assert (stream.stats.received, stream.stats.skipped) == (len(kept), 12 - len(kept))


def test_thinning_survives_rounded_times_gaps_and_a_restarted_clock():
    thinner = Thinner(1, 30)
    assert all(thinner.keeps(index, round(index / 30, 3)) for index in range(300))
    thinner = Thinner(1, 1)
    times = [0, 0.5, 1, 50, 50.5, 51, 0, 0.5]
    assert [t for t in times if thinner.keeps(0, t)] == [0, 1, 50, 51, 0]


async def test_a_slow_consumer_holds_a_lossless_source_back(brightness):
    async with brightness.stream(map(grey, itertools.count())) as results:
        await until(lambda: results.stats.in_flight == 8)
        await anyio.sleep(0.05)
        assert results.stats.received == 8
        assert [(await anext(results)).index for _ in range(20)] == list(range(20))
    stats = results.stats
    assert balances(stats)
    assert (stats.processed, stats.in_flight) == (20, 0)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_consumer_five_times_slower_gets_the_freshest_frame(brightness, run, is_async):
    """The camera is clocked by the test, so that the machine's load decides nothing."""
    ticks = threading.Semaphore(0)

    def camera():
        for index in range(50):
            ticks.acquire()
            yield grey(index)

    async def async_camera():
        for index in range(50):
            await until(lambda: ticks.acquire(blocking=False))
            yield grey(index)

    async def consume():
        async with brightness.stream(
            async_camera() if is_async else camera(), live=True
        ) as results:
            for count in range(5, 55, 5):
                ticks.release(5)
                await until(lambda n=count: (s := results.stats).received == n and s.in_flight == 1)
                result = await anext(results)
                assert (result.index, level(result)) == (count - 1, count - 1)
                assert balances(results.stats)
        return results.stats

    stats = run(consume)
    assert (stats.processed, stats.dropped) == (10, 40)
    assert 0 < stats.latency.p50 <= stats.latency.p90 <= stats.latency.p99


async def test_the_account_balances_while_a_source_floods(brightness):
    async with brightness.stream(map(grey, range(3000)), live=True) as results:
        seen = [(r.index, level(r), balances(results.stats)) async for r in results]
    assert all(index % 256 == found and balanced for index, found, balanced in seen)
    assert [index for index, *_ in seen] == sorted({index for index, *_ in seen})
    assert seen[-1][0] == 2999
    assert results.stats.dropped == 3000 - len(seen)


async def test_a_live_recording_plays_at_its_own_speed(brightness, tmp_path):
    path = write_video(tmp_path / "a.mov", [grey(index) for index in range(5)])
    began = time.monotonic()
    results = await collect(brightness, path, live=True)
    assert results[-1].index == 4
    assert all(result.received_at - began >= result.timestamp for result in results)


async def test_each_stream_has_its_own_state(onnx_model):
    model, sums = onnx_model(RUNNING_SUM, state={"sum": "next"}), {}

    async def follow(step, priority):
        results = await collect(model, [np.float32([step])] * 50, priority=priority)
        sums[step] = [result.outputs["next"].item() for result in results]

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(follow, 1, "high")
        tasks.start_soon(follow, 3, "low")
    assert sums == {1: list(range(1, 51)), 3: list(range(3, 153, 3))}


async def test_runs_have_the_streams_priority(onnx_model, monkeypatch):
    model, seen = onnx_model("(float[1] x) => (float[1] y) { y = Neg(x) }"), []

    def run(inputs, run=model.run, **options):
        seen.append(options["priority"])
        return run(inputs, **options)

    monkeypatch.setattr(model, "run", run)
    await collect(model, [[1], [2]], priority="low")
    assert seen == ["low", "low"]


async def test_a_state_can_outlast_its_stream(onnx_model):
    model = onnx_model(RUNNING_SUM, state={"sum": "next"})
    state = model.new_state()
    for expected in (2, 4):
        results = await collect(model, [{"x": [1]}] * 2, state=state)
        assert results[-1].outputs["next"] == expected


async def test_the_pictures_of_a_folder_share_no_state(onnx_model, tmp_path):
    model = onnx_model(
        """(float[1, 1, 2, 2] x, float[1] sum) => (float[1] level) {
            mean = ReduceMean<keepdims = 0>(x)
            level = Add(mean, sum)
        }""",
        state={"sum": "level"},
        image=pipeline.ImageInput(std=1, layout="nchw"),
    )
    for number in (1, 2, 3):
        Image.new("L", (4, 4), number).save(tmp_path / f"{number}.png")
    seen = [(r.source, level(r)) for r in await collect(model, tmp_path)]
    assert seen == [(str(tmp_path / f"{number}.png"), number) for number in (1, 2, 3)]


@pytest.mark.parametrize("wrap", [iter, in_turn])
@pytest.mark.parametrize(
    ("bad", "error"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: 1.0, pipeline.InvalidArgumentError)],
)
def test_an_error_comes_after_the_results_before_it(brightness, run, wrap, bad, error):
    seen = []

    async def consume():
        async with brightness.stream(
            wrap(grey(i) if i < 9 else bad() for i in range(20))
        ) as results:
            async for result in results:
                seen.append(result.index)

    with pytest.raises(error):
        run(consume)
    assert seen == list(range(9))


async def test_a_run_that_fails_ends_the_stream(onnx_model):
    model = onnx_model("(float[1] x) => (float[1] y) { y = Neg(x) }")
    async with model.stream([[1], [2], [1, 2], [3]]) as results:
        assert [(await anext(results)).outputs["y"] for _ in "ab"] == [-1, -2]
        with pytest.raises(pipeline.InvalidArgumentError, match="input 'x'"):
            await anext(results)
        assert await anext(results, None) is None


def test_the_consumers_own_error_is_not_wrapped(brightness, run):
    async def consume():
        async with brightness.stream(map(grey, itertools.count())) as results:
            await anext(results)
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        run(consume)


def test_cancelling_stops_the_source(brightness, run):
    has_closed = threading.Event()

    def camera():
        try:
            yield from map(grey, itertools.count())
        finally:
            has_closed.set()

    async def consume():
        with anyio.CancelScope() as scope:
            async with brightness.stream(camera) as results:
                async for _ in results:
                    scope.cancel()
        return scope.cancelled_caught, results.stats.in_flight

    assert run(consume) == (True, 0)
    assert has_closed.wait(120)


@pytest.mark.parametrize("fault", ["hang", "raise", "end"])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_is_called_again_to_reconnect(brightness, run, fault, is_async):
    openings, never = itertools.count(), threading.Event()

    def camera():
        yield grey(next(openings))
        if fault == "raise":
            raise OSError("unplugged")
        never.wait(600 * (fault == "hang"))

    async def async_camera():
        yield grey(next(openings))
        if fault == "raise":
            raise OSError("unplugged")
        await anyio.sleep(600 * (fault == "hang"))

    async def consume():
        source = async_camera if is_async else camera
        async with brightness.stream(source, timeout=0.1, live=False) as results:
            return [level(await anext(results)) for _ in "ab"]

    with capture_logs() as logs:
        first, second = run(consume)
    never.set()
    assert first < second
    causes = " ".join(entry.get("cause", "") for entry in logs)
    assert {"hang": "no frame for 0.1 s", "raise": "unplugged", "end": "ended"}[fault] in causes


async def test_a_live_iterator_that_stalls_is_an_error(brightness):
    never = threading.Event()
    with pytest.raises(pipeline.SourceError, match="gave no frame"):
        await collect(brightness, iter(never.wait, True), live=True, timeout=0.05)
    never.set()


async def test_frames_are_let_go_without_the_garbage_collector(brightness):
    frames = []
    gc.disable()
    try:
        async with brightness.stream(map(grey, range(300))) as results:
            async for result in results:
                frames.append(weakref.ref(result.frame))
            assert sum(frame() is not None for frame in frames) < 8
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (None, {}, "expected a path"),
        ([], {"every": 0}, "every: expected a positive integer"),
        ([], {"fps": "5"}, "fps: expected a positive number"),
        ([], {"timeout": -1}, "timeout"),
        ([], {"retries": -1}, "retries"),
        ([None], {}, "gave None"),
        ("absent.mp4", {}, "absent.mp4: No such file"),
        (987, {}, "/dev/video987: No such file"),
        ("/dev/null", {}, "cannot read /dev/null"),
    ],
)
async def test_mistakes(brightness, source, options, cause):
    with pytest.raises(pipeline.PipelineError, match=cause):
        await collect(brightness, source, **options)


async def test_misuse(brightness, onnx_model):
    with pytest.raises(pipeline.PipelineError, match="ImageInput"):
        onnx_model(RUNNING_SUM).stream("a.mp4")
    stream = brightness.stream([])
    with pytest.raises(pipeline.PipelineError, match="enter the stream first"):
        await anext(stream)
    async with stream:
        assert await anext(stream, None) is None
    with pytest.raises(pipeline.PipelineError, match="only once"):
        await stream.__aenter__()
