"""This engine beside LiteRT, ONNX Runtime and OpenVINO. See `python -m benchmarks --help`."""
