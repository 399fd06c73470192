"""When someone speaks: `python -m examples.voice_activity silero_vad.onnx SOUND`.

SOUND is any file or URL with audio in it.
"""

import asyncio
import sys
from collections.abc import Iterator

import av
import numpy as np

import pipeline

RATE, CHUNK, CONTEXT = 16000, 512, 64


def chunks(source: str) -> Iterator[np.ndarray]:
    """Silero wants each chunk after the last 64 samples of the one before."""
    resampler = av.AudioResampler("flt", "mono", RATE, frame_size=CHUNK)
    window = np.zeros((1, CONTEXT + CHUNK), np.float32)
    with av.open(source) as container:
        for decoded in container.decode(audio=0):
            for chunk in resampler.resample(decoded):
                window = np.hstack([window[:, -CONTEXT:], chunk.to_ndarray()])
                yield window


async def main(model_file: str, source: str) -> None:
    model = await pipeline.load_async(model_file, constants={"sr": RATE}, state={"state": "stateN"})
    is_speaking = False
    async with model.stream(chunks(source)) as results:
        async for result in results:
            # It takes more to start than to go on, so that a pause for breath is not an end.
            if is_speaking != (result.outputs["output"].item() > (0.35 if is_speaking else 0.5)):
                is_speaking = not is_speaking
                seconds = result.index * CHUNK / RATE
                print(f"{seconds:.2f} s: speech {'starts' if is_speaking else 'ends'}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
