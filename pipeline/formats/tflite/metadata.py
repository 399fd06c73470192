"""Labels and normalisation, from the metadata that TFLite Support embeds in a model."""

import io
from collections.abc import Sequence

from pipeline.errors import ModelError
from pipeline.formats.tflite.flatbuffer import Table
from pipeline.formats.tflite.schema import entry
from pipeline.formats.tflite.tensors import buffer_bytes
from pipeline.graph.program import Metadata

_NORMALIZATION = 1
_MOST_LABEL_BYTES = 16 << 20
_LABEL_FILES = (2, 3)  # of an axis, and of a tensor's values


def read_metadata(model: Table, buffers: Sequence[Table]) -> Metadata:
    """A model runs without its metadata, so a part that is damaged is left out with a warning."""
    for table in model.tables(6):
        if table.text(0) == "TFLITE_METADATA":
            try:
                raw = buffer_bytes(entry(buffers, table.scalar(1, "I"), "buffer"))
                subgraph = entry(Table.root(raw.data).tables(3), 0, "subgraph's metadata")
                return Metadata(_labels(subgraph, model.data), *_normalisation(subgraph))
            except ModelError as error:
                _warn(error)
    return Metadata()


def _normalisation(subgraph: Table) -> tuple[tuple[float, ...], tuple[float, ...]]:
    for tensor in subgraph.tables(2):
        for unit in tensor.tables(4):
            if unit.scalar(0, "B") == _NORMALIZATION:
                return unit.table(1).numbers(0, "f"), unit.table(1).numbers(1, "f")
    return (), ()


def _labels(subgraph: Table, data: memoryview) -> tuple[str, ...]:
    """The first list of labels, which lies in a zip archive that follows the FlatBuffer."""
    files = [file for tensor in subgraph.tables(3) for file in tensor.tables(6)]
    names = [file.text(0) for file in files if file.scalar(2, "b") in _LABEL_FILES]
    if not names:
        return ()
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if archive.getinfo(names[0]).file_size > _MOST_LABEL_BYTES:
                raise ValueError(f"its labels take over {_MOST_LABEL_BYTES:,} bytes")
            with archive.open(names[0]) as file:
                text = file.read(_MOST_LABEL_BYTES).decode("utf-8-sig", "replace")
    except Exception as error:  # each of the archive's codecs has errors of its own
        _warn(error)
        return ()
    return tuple(line.strip() for line in text.rstrip().splitlines())


def _warn(error: Exception) -> None:
    import structlog

    structlog.get_logger().warning("part of the model's metadata is unreadable", cause=repr(error))
