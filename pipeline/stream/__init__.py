"""Pictures, video frames and label files, on their way to and from a model."""
