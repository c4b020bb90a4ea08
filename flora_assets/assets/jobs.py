"""The jobs that materialize assets, and the run requests for a lake's pending work."""

import time
from collections.abc import Iterable
from typing import Any

import dagster as dg

from flora_assets.config.schema import Settings
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.pipeline.backlog import Steps
from flora_assets.pipeline.postprocess import PostprocessJob
from flora_assets.quality.catalog import all_checks
from flora_assets.resources.namespace import (
    CURATE_JOB,
    CURATING,
    LABEL_JOB,
    POSTPROCESS_JOB,
    POSTPROCESSING,
    PREPARING,
    Namespace,
)

INPUTS_TAG = "flora/inputs"


# Dagster does not export the type of an asset job.
def asset_jobs(names: Namespace, label_executor: dg.ExecutorDefinition) -> list[Any]:
    """Return the three jobs. Postprocessing is a separate run, so that no server waits for it."""

    def only(*assets: str) -> dg.AssetSelection:
        """Leave out the checks, since a team may have put its own on these assets."""
        return dg.AssetSelection.assets(*map(names.key, assets)).without_checks()

    checks = (dg.AssetCheckKey(names.key(each.asset), each.name) for each in all_checks())
    return [
        dg.define_asset_job(
            names.name(LABEL_JOB),
            selection=only(*PREPARING, *(label.table.name for label in LABELS.values())),
            description="Label one batch with the settings that the lake stores for its dataset.",
            executor_def=label_executor,
        ),
        dg.define_asset_job(
            names.name(POSTPROCESS_JOB),
            selection=only(*POSTPROCESSING) | dg.AssetSelection.checks(*checks),
            description="Build one batch's skills and clips from its labels, and check them.",
            executor_def=dg.in_process_executor,
        ),
        dg.define_asset_job(
            names.name(CURATE_JOB),
            selection=only(*CURATING),
            description="Refresh the coverage, and flora.toml's manifests and Delta export.",
            executor_def=dg.in_process_executor,
        ),
    ]


def assets_of(names: Namespace, steps: Iterable[str]) -> list[dg.AssetKey]:
    """Return the assets that these steps write, leaving out labels that are not installed."""
    tables = {name: name for name in (*PREPARING, *POSTPROCESSING)}
    tables |= {name: label.table.name for name, label in LABELS.items()}
    labels = dict.fromkeys(map(label_of, steps))
    return [names.key(tables[name]) for name in labels if name in tables]


def request_steps(
    names: Namespace, batch_id: str, steps: Steps, run_key: str | None = None, **options: object
) -> dg.RunRequest:
    """Return the request that runs these steps on a batch, with these fields of the resource."""
    recordings = {step: sorted(ids) for step, ids in steps.items() if ids is not None}
    return dg.RunRequest(
        run_key,
        _run_config(names, **options, steps=list(steps), recordings=recordings),
        partition_key=batch_id,
        asset_selection=assets_of(names, steps),
        asset_check_keys=[],
    )


def request_postprocessing(names: Namespace, job: PostprocessJob) -> dg.RunRequest:
    """Return the request that postprocesses a batch."""
    checks = [
        dg.AssetCheckKey(names.key(check.asset), check.name)
        for check in all_checks()
        if set(check.reads[:1]) <= job.labels
    ]
    return dg.RunRequest(
        # A run key is spent even if its run fails, and the lake records what is done.
        f"{job.key}@{time.time():.0f}",
        tags={INPUTS_TAG: job.key},
        partition_key=job.batch_id,
        asset_selection=assets_of(names, job.steps),
        asset_check_keys=checks if "check_results" in job.steps else [],
    )


def request_curation(
    names: Namespace, settings: Settings, tags: dict[str, str], as_of: str | None = None
) -> dg.RunRequest:
    """Return the request for those assets of `curate` for which the settings have any work."""
    idle = ("mixtures", "training_manifests") if not settings.recipes else ()
    assets = (name for name in CURATING if name != "delta_export" or settings.delta_export)
    return dg.RunRequest(
        run_config=_run_config(names, as_of=as_of),
        tags=tags,
        asset_selection=[names.key(name) for name in assets if name not in idle],
        asset_check_keys=[],
    )


def _run_config(names: Namespace, **options: object) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    return {"resources": {names.resource_key: {"config": given}}}
