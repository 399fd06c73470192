"""Frames and videos through `ImageInput` and `model.stream`, beside OpenCV and a peer."""
