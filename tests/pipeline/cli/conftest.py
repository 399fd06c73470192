import json
from typing import NamedTuple

import numpy as np
import onnx.parser
import pytest
import structlog
from PIL import Image

from pipeline.cli import main

MODELS = {
    "colour": """(float[N, 3, 4, 6] image) => (float[N, 3] scores) {
        means = GlobalAveragePool(image)
        scores = Flatten(means)
    }""",
    "negate": "(float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Neg(x) }",
    "scale": """(float[N, 2] x, int64 k) => (float[N, 2] product, float[N, 2] negated) {
        factor = Cast<to = 1>(k)
        product = Mul(x, factor)
        negated = Neg(x)
    }""",
}


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of small models, a green picture and its labels."""
    monkeypatch.chdir(tmp_path)
    for name, graph in MODELS.items():
        text = f'<ir_version: 8, opset_import: ["" : 17]> {name} {graph}'
        onnx.save(onnx.parser.parse_model(text), f"{name}.onnx")
    Image.new("RGB", (12, 8), (10, 200, 100)).save("green.png")
    (tmp_path / "colours.txt").write_text("red\ngreen\nblue\n")
    np.save("x.npy", np.float32([[1, 2]]))

    def run(line, *more):
        with pytest.raises(SystemExit) as exited:
            main([*line.split(), *map(str, more)])
        return Finished(exited.value.code, *capsys.readouterr())

    yield run
    structlog.reset_defaults()
