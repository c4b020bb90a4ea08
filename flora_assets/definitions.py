"""Wiring. workspace.yaml loads this module."""

import dagster as dg

from flora_assets.assets import jobs, labels, video
from flora_assets.pipeline.progress import Progress
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.options import RunOptions


def definitions(lake: LakeResource, progress: Progress) -> dg.Definitions:
    return dg.Definitions(
        assets=[video.episodes, video.windows, labels.segmenter, labels.captioner, labels.rewarder],
        jobs=[jobs.label_batch],
        resources={"lake": lake, "options": RunOptions(), "progress": progress},
        # A process a step costs seconds of imports each, and loads a local model three times.
        executor=dg.in_process_executor,
    )


defs = definitions(LakeResource(), Progress())
