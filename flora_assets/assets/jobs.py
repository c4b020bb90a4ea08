"""The jobs, and the run requests for a lake's pending work."""

import time
from collections.abc import Iterable
from typing import Any

import dagster as dg

from flora_assets.assets.checks import freshness
from flora_assets.config.schema import Settings
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.pipeline.backlog import Steps
from flora_assets.pipeline.postprocess import PostprocessJob
from flora_assets.quality.catalog import all_checks

LABEL_JOB, POSTPROCESS_JOB, CURATE_JOB = "label_batch", "finish_batch", "curate"
INPUTS_TAG = "flora/inputs"
_CURATING = ("skill_coverage", "mixtures", "training_manifests", "delta_export")
_PREPARING = ("episodes", "windows")
_POSTPROCESSING = ("near_duplicates", "failure_modes", *DERIVED_STEPS, "check_results")


def asset_jobs() -> list[Any]:  # Dagster does not export the type of an asset job.
    """Return the three jobs. Postprocessing is a separate run, so that no server waits for it."""
    labels = [label.table.name for label in LABELS.values()]
    return [
        dg.define_asset_job(
            LABEL_JOB,
            selection=dg.AssetSelection.assets(*_PREPARING, *labels).without_checks(),
            description="Label one batch with the settings that the lake stores for its dataset.",
        ),
        dg.define_asset_job(
            POSTPROCESS_JOB,
            selection=dg.AssetSelection.assets(*_POSTPROCESSING)
            | (dg.AssetSelection.all_asset_checks() - dg.AssetSelection.checks(freshness)),
            description="Build one batch's skills and clips from its labels, and check them.",
            executor_def=dg.in_process_executor,
        ),
        dg.define_asset_job(
            CURATE_JOB,
            selection=dg.AssetSelection.assets(*_CURATING),
            description="Refresh the coverage, and flora.toml's manifests and Delta export.",
            executor_def=dg.in_process_executor,
        ),
    ]


def assets_of(steps: Iterable[str]) -> list[dg.AssetKey]:
    """Return the assets that these steps write, leaving out labels that are not installed."""
    tables = {name: name for name in (*_PREPARING, *_POSTPROCESSING)}
    tables |= {name: label.table.name for name, label in LABELS.items()}
    names = dict.fromkeys(map(label_of, steps))
    return [dg.AssetKey(tables[name]) for name in names if name in tables]


def curated_assets(settings: Settings) -> list[dg.AssetKey]:
    """Return those assets of the job `curate` for which the settings have any work."""
    idle = ("mixtures", "training_manifests") if not settings.recipes else ()
    names = (name for name in _CURATING if name != "delta_export" or settings.delta_export)
    return [dg.AssetKey(name) for name in names if name not in idle]


def request_steps(
    batch_id: str, steps: Steps, run_key: str | None = None, *, retry_failed: bool = False
) -> dg.RunRequest:
    """Return the request that runs these steps on a batch."""
    recordings = {step: sorted(ids) for step, ids in steps.items() if ids is not None}
    options = {"retry_failed": retry_failed, "steps": list(steps), "recordings": recordings}
    return dg.RunRequest(
        run_key,
        {"resources": {"options": {"config": options}}},
        partition_key=batch_id,
        asset_selection=assets_of(steps),
        asset_check_keys=[],
    )


def request_postprocessing(job: PostprocessJob) -> dg.RunRequest:
    """Return the request that postprocesses a batch."""
    checks = [
        dg.AssetCheckKey(dg.AssetKey(check.asset), check.name)
        for check in all_checks()
        if set(check.reads) <= job.labels
    ]
    return dg.RunRequest(
        # A run key is spent even if its run fails, and the lake records what is done.
        f"{job.key}@{time.time():.0f}",
        tags={INPUTS_TAG: job.key},
        partition_key=job.batch_id,
        asset_selection=assets_of(job.steps),
        asset_check_keys=checks if "check_results" in job.steps else [],
    )
