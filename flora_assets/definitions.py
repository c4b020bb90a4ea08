"""Wiring. workspace.yaml loads this module."""

import dagster as dg

from flora_assets.assets import checks, curation, jobs, labels, maintenance, training, video
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.options import RunOptions, budget_resource, settings_resource
from flora_assets.resources.progress import progress_resource
from flora_assets.sensors import arrivals, backfill, failures, postprocess


def definitions(
    executor: dg.ExecutorDefinition | None = None, **resources: object
) -> dg.Definitions:
    """`resources` replace those of the same names."""
    return dg.Definitions(
        assets=dg.load_assets_from_modules(
            [video, labels, checks, curation, training], include_specs=True
        ),
        asset_checks=[checks.checks],
        jobs=[jobs.label_batch, jobs.finish_batch, jobs.curate, maintenance.tidy_lake],
        sensors=[
            arrivals.new_episodes,
            postprocess.labeled_batches,
            postprocess.changed_clips,
            failures.failed_runs,
        ],
        schedules=[backfill.backfill, maintenance.nightly_tidy],
        resources={
            "lake": LakeResource(),
            "options": RunOptions(),
            "settings": settings_resource,
            "budget": budget_resource,
            "progress": progress_resource,
            **resources,
        },
        # A process a step costs seconds of imports each, and loads a local model three times.
        executor=executor or dg.in_process_executor,
    )


defs = definitions()
