"""An asyncio dataflow inference engine for TFLite and ONNX models."""
