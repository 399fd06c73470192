import importlib.util
import io
import os
import shutil
import socket
import subprocess
import sys
import tempfile

import pytest
from PIL import Image

from examples.services import fastapi_app
from tests.support.probes import PATIENCE, onnx_text, wait_until
from tests.support.servers import ROOT, client_of, request_for, serving

COLOUR = """g (float[1, 3, 4, 4] x) => (float[1, 3] y) {
    means = GlobalAveragePool(x)  y = Flatten(means) }"""
PLANES = request_for([1] * 16 + [2] * 16 + [3] * 16, shape=[1, 3, 4, 4])


@pytest.fixture
def model_file(tmp_path, monkeypatch):
    (path := tmp_path / "colour.onnx").write_bytes(onnx_text(COLOUR).SerializeToString())
    monkeypatch.setenv("MODEL", str(path))
    return path


def classes_of_primaries(client):
    for colour in ("red", "lime", "blue"):
        Image.new("RGB", (30, 20), colour).save(file := io.BytesIO(), "PNG")
        yield client.post("/classify", content=file.getvalue()).json()["class"]


def test_the_fastapi_service(model_file):
    with serving(fastapi_app.create()) as client:
        assert list(classes_of_primaries(client)) == [0, 1, 2]
        assert client.post("/classify", content=b"not a picture").status_code == 400
        wait_until(lambda: client.get("/inference/v2/health/ready").is_success)
        response = client.post("/inference/v2/models/classifier/infer", json=PLANES)
        assert response.json()["outputs"][0]["data"] == [1, 2, 3]


@pytest.mark.slow
def test_it_works_in_the_workers_that_gunicorn_forks_after_loading(model_file):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--preload", "-w", "2", "--no-control-socket"]
        command += ["-k", "uvicorn_worker.UvicornWorker", "-b", f"fd://{listener.fileno()}"]
        command += ["examples.services.fastapi_app:create()"]
        with subprocess.Popen(command, cwd=ROOT, pass_fds=[listener.fileno()]) as gunicorn:
            try:
                for _ in range(6):
                    with client_of(listener.getsockname()[1]) as client:
                        assert list(classes_of_primaries(client)) == [0, 1, 2]
            finally:
                gunicorn.terminate()
        assert gunicorn.returncode == 0


# With its own process ids too, so that all of Ray ends when the first process does.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def ask_ray(model_file):
    """Runs inside the namespace. Prints each replica's count of requests."""
    from concurrent.futures import ThreadPoolExecutor

    command = [sys.executable, "-m", "examples.services.ray_serve", model_file]
    ray = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert any(line.startswith("serving at") for line in ray.stdout)
    with client_of(8000) as client, ThreadPoolExecutor(8) as threads:

        def infer(_):
            return client.post("/v2/models/model/infer", json=PLANES).json()["outputs"][0]["data"]

        assert list(threads.map(infer, range(100))) == [[1, 2, 3]] * 100
        counts = {}
        for _ in range(60):
            lines = client.get("/metrics").text.splitlines()
            values = dict(line.split(" ") for line in lines if not line.startswith("#"))
            count = values.get('pipeline_requests_total{model="model",status="200"}', 0)
            counts[values["pipeline_requests_created" + '{model="model",status="200"}']] = float(
                count
            )
        print(len(counts), sum(counts.values()))


@pytest.mark.slow
def test_the_ray_deployment_answers_from_two_replicas(model_file):
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed: it is in the `ray` extra")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("no network namespace with only loopback can be made here")
    script = f"from tests.examples.test_services import ask_ray; ask_ray({str(model_file)!r})"
    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path
        environment = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": short}
        printed = subprocess.check_output(
            [*ISOLATED, sys.executable, "-c", script],
            cwd=ROOT,
            env=environment,
            timeout=2 * PATIENCE,
        )
    assert printed.split() == [b"2", b"100.0"]
