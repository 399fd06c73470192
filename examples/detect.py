"""A detector on a camera: `python -m examples.detect ssd.tflite /dev/video0`."""

import asyncio
import sys

import pipeline


async def main(model_file: str, source: str) -> None:
    model = await pipeline.load_async(model_file, image=pipeline.ImageInput())
    async with model.stream(source) as results:
        async for result in results:
            for found in pipeline.detections(result, score=0.5):
                box = [round(edge) for edge in found.box]
                print(f"{result.timestamp:.1f} s: {found.label} {found.score:.0%} at {box}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
