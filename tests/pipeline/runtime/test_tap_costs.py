"""What makes taps cheap changes no bit, and takes no array from whoever holds it."""

import weakref

import numpy as np
import pytest

import pipeline
from memory.allocation import address_of
from pipeline import ops
from tests.support.networks import Bench
from tests.support.probes import model_of

LARGE = (1 << 15,)


def filled(value):
    return np.full(LARGE, value, np.float32)


def doubling():
    return model_of(lambda x: (x * 2).named("doubled") + 1, LARGE, ["reference"])


def run_tapped(model, feeds, tensors="*", **options):
    events = []
    with model.debug(events.append, tensors, **options):
        outputs = model.run_sync(feeds)
    return outputs["y"].tobytes(), {event.name: event for event in events}


def test_a_convolution_is_kept_and_its_epilogue_still_rounds_once():
    bench = Bench(0)
    sums = bench.conv(bench.input((1, 6, 6, 8)), 16).named("sums")
    scale, shift = bench.input(sums.shape), bench.input(sums.shape)
    bench.graph.output("y", (sums * scale).named("scaled") + shift)
    model = pipeline.load(bench.graph)
    plain = model.run_sync(bench.feeds)["y"].tobytes()
    for tensors in ("scaled", "*"):
        bits, events = run_tapped(model, bench.feeds, tensors)
        assert bits == plain
    assert [name for name, event in events.items() if event.recomputed] == ["scaled"]
    assert list(run_tapped(model, bench.feeds, recompute=False)[1]) == ["y"]


# In bands, the second would be quickest with another order of summation.
@pytest.mark.parametrize(("width", "filters"), [(64, 16), (10, 24)])
def test_a_tapped_tensor_leaves_its_chain(width, filters):
    bench = Bench(1)
    wide = bench.conv(bench.input((1, 8000 // width, width, 8)), 96).named("wide")
    narrow = bench.conv(wide, filters).named("narrow")
    bench.graph.output("y", bench.conv(ops.relu(narrow), filters, 3, groups=filters))
    model = pipeline.load(bench.graph)
    assert "→" in model.explain()
    plain = model.run_sync(bench.feeds)["y"].tobytes()
    for name in ("wide", "narrow"):
        bits, events = run_tapped(model, bench.feeds, name)
        assert bits == plain and not events[name].recomputed


@pytest.mark.parametrize(
    "hold",
    [
        lambda array: array,
        lambda array: array[5:].reshape(1, -1).T,
        lambda array: array.view(np.recarray)[1:],
        memoryview,
        np.from_dlpack,
    ],
)
async def test_an_array_stays_valid_while_any_view_of_it_is_held(hold):
    model, held = doubling(), []
    with model.debug(lambda event: held.append(hold(event.array)), "doubled"):
        for value in range(0, 8, 2):
            model.run_sync(filled(value))
            await model.run(filled(value + 1))
    assert [set(np.unique(np.asarray(each))) for each in held] == [{2 * n} for n in range(8)]


def test_memory_that_nobody_holds_is_used_again_and_goes_with_the_tap():
    model, events = doubling(), []
    with model.debug(events.append, "doubled"):
        model.run_sync(filled(1))
        address = address_of(events[0].array)
        (block,) = events.pop().array.base._objects.values()
        block = weakref.ref(block.obj)
        assert block() is not None
        model.run_sync(filled(2))
        assert address_of(events.pop().array) == address
    assert block() is None


def test_a_repeated_run_calls_back_once_whatever_its_input_and_its_callback_do():
    model, seen = doubling(), []

    def note(event):
        seen.append((event.run, event.array[0]))
        if event.array[0] == 6:
            raise ValueError("six")

    with model.debug(note, "doubled"):
        for x in (filled(0), filled(1), filled(2).tolist()):
            assert list(model.run_sync(x)) == ["y"]
        with pytest.raises(pipeline.ExecutionError, match=r"on doubled failed.*six"):
            model.run_sync(filled(3))
        with pytest.raises(pipeline.InvalidArgumentError):
            model.run_sync(filled(9)[1:])
        out = filled(0)
        model.run_sync(filled(4), out=out)
    model.run_sync(filled(5))
    runs, values = zip(*seen, strict=True)
    assert values == (0, 2, 4, 6, 8) and len(set(runs)) == 5 and set(out) == {9}
