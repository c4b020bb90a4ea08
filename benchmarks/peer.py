"""Refiner's segments and captions. It runs under Refiner's own Python, and prints CPU seconds."""

import sys
import time

import refiner
from refiner import inference, robotics


def label(dataset, camera, url):
    provider = inference.OpenAIEndpointProvider(base_url=url.removesuffix("/v1"), model="scripted")
    rows = (
        refiner.read_lerobot(dataset)
        .map_async(robotics.subtask_annotation(provider=provider, video_key=camera))
        .map_async(robotics.subtask_labeling(provider=provider, video_key=camera))
        .materialize()
    )
    assert all(len(row["labeled_subtasks"]) == 4 for row in rows)
    assert rows


if __name__ == "__main__":
    warm_up, dataset, *rest = sys.argv[1:]
    label(warm_up, *rest)
    started = time.process_time()
    label(dataset, *rest)
    print(time.process_time() - started)
