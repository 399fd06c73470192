import asyncio

import numpy as np
import pytest

import pipeline
from pipeline import InvalidArgumentError
from tests.support.corpus import corpus_file
from tests.support.probes import Gate, onnx_text, until

ONE = np.ones((1, 2), np.float32)
TOTAL = """g (float[n, 2] x, float[n, 2] before) => (float[n, 2] after, float[n] other) {
    after = Add(x, before)  axes = Constant<value_ints = [1]>()
    other = ReduceSum<keepdims = 0>(x, axes) }"""


@pytest.fixture
def total():
    return pipeline.load(onnx_text(TOTAL), backends=["reference"], state={"before": "after"})


async def test_a_plain_run_repeats_and_each_state_carries_its_own(total):
    a, b, found = total.new_state(), total.new_state(), []
    for index, state in enumerate([None, a, a, None, b, a, None, b, a]):
        outputs = (
            total.run_sync(ONE, state=state) if index % 3 else await total.run(ONE, state=state)
        )
        found.append(outputs["after"][0, 0])
    assert found == [1, 1, 2, 1, 1, 3, 1, 2, 4] and list(total.inputs) == ["x"]
    a.reset()
    assert total.run_sync(ONE, state=a)["after"][0, 0] == 1


def test_changing_an_output_does_not_change_the_state(total):
    state = total.new_state()
    total.run_sync(ONE, state=state)["after"][:] = 100
    assert total.run_sync(ONE, state=state)["after"].tolist() == [[2, 2]]


def test_fresh_state_takes_the_batch_size_of_the_input(total):
    for batch in (1, 3, 3, 1):
        assert total.run_sync(ONE.repeat(batch, 0))["after"].tolist() == [[1, 1]] * batch


def test_a_state_may_grow():
    text = "g (float[1] x, float[n] past) => (float[?] all) { all = Concat<axis = 0>(past, x) }"
    model = pipeline.load(
        onnx_text(text), backends=["reference"], state={"past": "all"}, shapes={"past": (0,)}
    )
    state = model.new_state()
    found = [model.run_sync(np.float32([x]), state=state)["all"].tolist() for x in (1, 2, 3)]
    assert found == [[1], [1, 2], [1, 2, 3]]
    assert model.run_sync(np.float32([4]))["all"].tolist() == [4]


async def test_a_cancelled_or_failed_run_leaves_its_state_unchanged(total):
    state, gate = total.new_state(), Gate()
    total.run_sync(ONE, state=state)
    with total.debug(gate, "after", live=True):
        run = asyncio.ensure_future(total.run(ONE, state=state))
        await until(lambda: gate.seen)
        run.cancel()
        gate.open()
        await asyncio.wait([run])
    with total.debug(lambda event: 1 / 0, "after"), pytest.raises(pipeline.ExecutionError):
        total.run_sync(ONE, state=state)
    assert run.cancelled() and total.run_sync(ONE, state=state)["after"].tolist() == [[2, 2]]


async def test_of_two_runs_that_share_a_state_one_is_refused(total):
    state = total.new_state()
    runs = (total.run(ONE, state=state) for _ in range(2))
    outcomes = await asyncio.gather(*runs, return_exceptions=True)
    (error,) = [each for each in outcomes if isinstance(each, InvalidArgumentError)]
    assert "give each caller its own" in str(error)
    assert state.tensors["before"].tolist() == [[1, 1]]


def test_only_the_models_own_states_are_taken(total):
    total.run_sync(ONE)
    other = pipeline.load(onnx_text(TOTAL), backends=["reference"], state={"before": "after"})
    with pytest.raises(InvalidArgumentError, match="another model"):
        total.run_sync(ONE, state=other.new_state())
    with pytest.raises(InvalidArgumentError, match="expected a State, got dict"):
        total.run_sync(ONE, state={})
    with pytest.raises(InvalidArgumentError, match="no input 'before'"):
        total.run_sync({"x": ONE, "before": ONE})


def test_a_pair_that_cannot_match_is_refused_at_load():
    with pytest.raises(InvalidArgumentError, match=r"state 'before'.*'other' is float32\[\?\]"):
        pipeline.load(onnx_text(TOTAL), state={"before": "other"})


def test_tflite_variables_are_carried_as_litert_carries_them():
    from ai_edge_litert.interpreter import Interpreter

    path = corpus_file("models/mnist_lstm_f32.tflite")
    model, peer = pipeline.load(path, backends=["reference"]), Interpreter(str(path))
    peer.allocate_tensors()
    state, expected = model.new_state(), []
    x = np.random.default_rng(0).random((1, 28, 28), np.float32) / 4
    for _ in range(3):
        peer.set_tensor(peer.get_input_details()[0]["index"], x)
        peer.invoke()
        expected.append(peer.get_tensor(peer.get_output_details()[0]["index"]))
        for given, wanted in ((state, expected[-1]), (None, expected[0])):
            (found,) = model.run_sync(x, state=given).values()
            np.testing.assert_allclose(found, wanted, atol=1e-4 * wanted.max())
    assert abs(expected[1] - expected[0]).max() > 1e-3
