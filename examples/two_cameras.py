"""Two cameras on one model: `python -m examples.two_cameras ssd.tflite DOOR YARD`.

The door comes first when the cores are busy. Either may die and return without the other noticing.
"""

import asyncio
import sys

import pipeline


async def count_people(name: str, stream: pipeline.Stream) -> None:
    before = None
    async with stream as results:
        async for result in results:
            people = sum(found.label == "person" for found in pipeline.detections(result))
            if people != before:
                print(f"{name}, {result.timestamp:.1f} s: {people} in view")
            before = people
    print(f"{name}: {stream.stats.processed} frames, {stream.stats.dropped} dropped")


async def main(model_file: str, door: str, yard: str) -> None:
    model = await pipeline.load_async(model_file, image=pipeline.ImageInput())
    await asyncio.gather(
        count_people("door", model.stream(door, priority="high")),
        count_people("yard", model.stream(yard, fps=5)),
    )


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
