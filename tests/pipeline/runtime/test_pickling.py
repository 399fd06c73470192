import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import pipeline
from tests.support.corpus import corpus_file
from tests.support.probes import dense_chain, model_of, onnx_text, probe

SUM = """g (float[n] x, float[n] total, float gain) => (float[n] next) {
    scaled = Mul(x, gain)  next = Add(total, scaled) }"""


def copy_of(value):
    return pickle.loads(pickle.dumps(value))


def test_a_model_runs_in_another_process():
    model, x = dense_chain(2)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        assert np.array_equal(other.submit(model.run_sync, x).result()["y"], model.run_sync(x)["y"])
        with pytest.raises(pipeline.InvalidArgumentError, match="expected float32"):
            other.submit(model.run_sync, x[:1]).result()


@pytest.mark.parametrize("form", ["path", "bytes", "proto"])
def test_a_pickle_has_the_model_and_options_as_they_were_at_load(tmp_path, form):
    proto, path, gain = onnx_text(SUM), tmp_path / "sum.onnx", np.array(3, np.float32)
    path.write_bytes(proto.SerializeToString())
    model = pipeline.load(
        {"path": path, "bytes": path.read_bytes(), "proto": proto}[form],
        backends=["reference"],
        constants={"gain": gain},
        state={"total": "next"},
        shapes={"x": (2,)},
        progress=lambda done, total: None,
    )
    path.unlink()
    gain[...] = 0
    model.run_sync([1, 2], state=(state := model.new_state()))
    model, state = copy_of(copy_of((model, state)))
    assert model.run_sync([1, 1], state=state)["next"].tolist() == [6, 9]


def test_a_tflite_model_is_pickled_at_the_size_of_its_file():
    path = corpus_file("models/kws_ds_cnn_int8.tflite")
    model = pipeline.load(path, backends=["reference"])
    x = np.arange(490).astype(np.int8).reshape(1, 49, 10, 1)
    np.testing.assert_equal(copy_of(model.run_sync(x)), copy_of(model).run_sync(x))
    assert len(pickle.dumps(model)) < path.stat().st_size + 1000


async def test_a_closed_model_cannot_be_pickled():
    async with model_of(probe) as model:
        await model.run([1.0])
    with pytest.raises(pipeline.PipelineError, match="closed"):
        pickle.dumps(model)
