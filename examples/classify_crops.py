"""A detector whose crops feed a classifier.

`python -m examples.classify_crops ssd.tflite mobilenet.tflite SOURCE`
"""

import asyncio
import sys

import pipeline


async def main(detector_file: str, classifier_file: str, source: str) -> None:
    detector = await pipeline.load_async(detector_file, image=pipeline.ImageInput())
    classifier = await pipeline.load_async(classifier_file, image=pipeline.ImageInput())
    async with detector.stream(source) as results:
        async for result in results:
            objects = pipeline.detections(result)
            # A crop is a view of the decoder's planes, and crops of every size share one plan.
            crops = (result.picture.crop(found.box) for found in objects)
            closer_looks = await asyncio.gather(*map(classifier.predict, crops))
            for found, look in zip(objects, closer_looks, strict=True):
                [best] = pipeline.top_k(look, 1)
                print(f"frame {result.index}: {found.label}, {best.label} {best.score:.0%}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
