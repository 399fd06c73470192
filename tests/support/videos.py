"""Small videos for tests to read."""

import av
import numpy as np


def write_video(path, frames, rotation=0):
    """Lossless, at 10 frames a second, to be shown turned anticlockwise by `rotation` degrees."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png", rate=10)
        stream.height, stream.width, _ = frames[0].shape
        stream.pix_fmt = "rgb24"
        stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.uint8(frame), "rgb24")))
        container.mux(stream.encode())
    return path
