"""Wiring. workspace.yaml loads this module."""

import dagster as dg

from flora_assets.assets import jobs, labels, upkeep, video
from flora_assets.pipeline.progress import Progress
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.options import RunOptions, budget_resource, settings_resource
from flora_assets.sensors import arrivals, backfill


def definitions(**resources: object) -> dg.Definitions:
    """`resources` replace those of the same names."""
    return dg.Definitions(
        assets=[video.episodes, video.windows, labels.segmenter, labels.captioner, labels.rewarder],
        jobs=[jobs.label_batch, upkeep.tidy_lake],
        sensors=[arrivals.new_episodes],
        schedules=[backfill.backfill, upkeep.nightly_tidy],
        resources={
            "lake": LakeResource(),
            "options": RunOptions(),
            "settings": settings_resource,
            "budget": budget_resource,
            "progress": Progress(),
            **resources,
        },
        # A process a step costs seconds of imports each, and loads a local model three times.
        executor=dg.in_process_executor,
    )


defs = definitions()
