"""ONNX's protobuf classes, without importing `onnx`.

That package imports `ml_dtypes`, which takes longer than all the rest of a load. The importer
brings in either one only for the rare model that needs it.
"""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "OperatorSetIdProto",
    "SparseTensorProto",
    "TensorProto",
    "ValueInfoProto",
]

if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        SparseTensorProto,
        TensorProto,
        ValueInfoProto,
    )
else:
    # Protobuf keeps one class for each message, so these are the package's own.
    _path = Path(importlib.util.find_spec("onnx").origin).with_name("onnx_ml_pb2.py")
    _spec = importlib.util.spec_from_file_location("onnx_ml_pb2", _path)
    _spec.loader.exec_module(_generated := importlib.util.module_from_spec(_spec))
    globals().update({name: getattr(_generated, name) for name in __all__})
