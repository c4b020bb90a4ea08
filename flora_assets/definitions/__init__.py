"""The Dagster definitions. workspace.yaml loads this module."""

from functools import lru_cache

import dagster as dg

from flora_assets.assets import (
    accepting,
    checks,
    curation,
    jobs,
    labels,
    training,
    video,
)
from flora_assets.labels.registry import LABELS
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.options import (
    RunOptions,
    budget_resource,
    coordinator_resource,
    frame_cache_resource,
    progress_resource,
    settings_resource,
)
from flora_assets.sensors import alerts, labeling, postprocess, tidying


def definitions(
    executor: dg.ExecutorDefinition | None = None, **resources: object
) -> dg.Definitions:
    """Return the definitions for the registered labels. `resources` replace the default ones."""
    assets, asset_checks = _assets(*LABELS.values())
    return dg.Definitions(
        assets=assets,
        asset_checks=[asset_checks, checks.freshness],
        jobs=[*jobs.asset_jobs(), tidying.tidy_lake, accepting.accept_failures],
        sensors=[
            labeling.new_episodes,
            postprocess.labeled_batches,
            postprocess.changed_clips,
            alerts.failed_runs,
            alerts.source_freshness,
            tidying.small_files,
        ],
        schedules=[labeling.backfill, tidying.nightly_tidy],
        resources={
            "lake": LakeResource(),
            "options": RunOptions(),
            "settings": settings_resource,
            "budget": budget_resource,
            "progress": progress_resource,
            "coordinator": coordinator_resource,
            # Another executor may give each step its own process, and those share no cache.
            "frame_cache": None if executor else frame_cache_resource,
            **resources,
        },
        # With a process for each step, every step would spend seconds on imports, and a local
        # model would be loaded three times.
        executor=executor or dg.in_process_executor,
    )


@lru_cache(maxsize=1)
def _assets(
    *registered_labels: type,
) -> tuple[list[dg.AssetsDefinition | dg.AssetSpec], dg.AssetsDefinition]:
    """The arguments are only the cache's key."""
    assets: list[dg.AssetsDefinition | dg.AssetSpec] = [
        video.episodes,
        video.windows,
        *labels.label_assets(),
        checks.check_results_asset(),
        curation.reviews,
        curation.near_duplicates,
        curation.skills_and_clips_asset(),
        curation.skill_coverage,
        curation.manifests,
        curation.delta_export,
        training.training_sets,
        training.trained_models,
    ]
    return assets, checks.asset_checks()


defs = definitions()
