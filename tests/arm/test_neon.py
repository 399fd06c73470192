"""Real NEON code, compiled and run by an aarch64 Python under qemu. It says nothing of speed."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.engines import oracle
from tests.test_corpus import corpus_case, require_agreement

ROOT = Path(__file__).parents[2]
PYTHON = Path(os.environ.get("PIPELINE_ARM_PYTHON", ROOT / "build" / "arm" / "python"))
CPUS = {"neon-dot": "cortex-a76", "neon-plain": "cortex-a53"}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(3600),
    pytest.mark.skipif(
        not PYTHON.exists(), reason="no aarch64 Python: `make test-arm` sets one up"
    ),
]


def on_arm(target, *arguments):
    child = subprocess.run(
        [PYTHON, "-m", "tests.arm.on_arm", *arguments],
        cwd=ROOT,
        env=os.environ | {"QEMU_CPU": CPUS[target], "PIPELINE_TARGET": ""},
        capture_output=True,
        text=True,
    )
    assert (child.returncode, child.stdout) == (0, f"aarch64 {target}\n"), child.stderr


@pytest.mark.parametrize("target", CPUS)
def test_kernels_agree_with_reference(target):
    on_arm(target, "kernels")


@pytest.mark.parametrize("name", ["resnet8_cifar10_f32.tflite", "kws_ds_cnn_int8.tflite"])
def test_model_gives_its_peers_answer(name, tmp_path):
    case = corpus_case(name)
    feeds, given, results = case.samples[0], tmp_path / "given.npz", tmp_path / "results.npz"
    np.savez(given, **feeds)
    on_arm("neon-dot", "model", case.path, given, results)
    with oracle(case) as peer, np.load(results) as outputs:
        require_agreement(case, peer.run(feeds), outputs)
