"""A detector that needs a decoder of its own, FastestDet.

`python -m examples.own_decoder fastestdet.onnx coco_80.txt PICTURE`
"""

import sys

import numpy as np

import pipeline

IMAGE = pipeline.ImageInput(std=255, channel_order="bgr", resize="area")


def fastestdet(result: pipeline.Result) -> pipeline.Candidates:
    """Each cell of its grid has objectness, an offset, a size, and then class scores."""
    [[grid]] = result.values.values()
    fields, rows, columns = grid.shape
    cells = grid.reshape(fields, -1).T
    row, column = np.divmod(np.arange(len(cells)), columns)
    centres = (np.tanh(cells[:, 1:3]) + np.column_stack([column, row])) / (columns, rows)
    sizes = 1 / (1 + np.exp(-cells[:, 3:5]))
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return pipeline.Candidates(boxes, cells[:, :1] ** 0.6 * cells[:, 5:] ** 0.4)


def main(model_file: str, labels: str, picture: str) -> None:
    result = pipeline.load(model_file, image=IMAGE).predict_sync(picture)
    for found in pipeline.detections(result, 0.65, labels=labels, head=fastestdet):
        print(f"{found.label} {found.score:.0%} at {[round(edge) for edge in found.box]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
