"""Keeps the peers from reporting to their makers."""

import os
import sys


def switch_off() -> None:
    """Call this before importing a peer: both report from the moment that they are imported."""
    # ONNX Runtime starts its uploader before disable_telemetry_events() can be called.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # `import openvino` sends an event through this package, or uses a silent stub without it.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
