"""Python steps that wait for other runs cannot use up the threads that those need."""

import asyncio

import numpy as np

import pipeline
from pipeline import ops


async def test_more_steps_than_threads_await_a_model_with_python_steps():
    graph = pipeline.Graph()
    graph.output("y", graph.input("x", (1,)) * 2)
    inner, count = pipeline.load(graph, backends=["reference"]), 80
    all_waiting = asyncio.Barrier(count)

    @pipeline.custom
    async def doubled(x):
        await all_waiting.wait()
        return (await inner.run(x))["y"]

    graph = pipeline.Graph()
    x = graph.input("x", (1,))
    graph.output("y", ops.concat([doubled(x + index) for index in range(count)]))
    outer = pipeline.load(graph, backends=["reference"])
    outputs = await asyncio.wait_for(outer.run(np.zeros(1, np.float32)), 60)
    assert outputs["y"].tolist() == list(range(0, 2 * count, 2))
