"""MobileNetV2, built by hand from published weights, naming what it sees in a stream of frames."""
