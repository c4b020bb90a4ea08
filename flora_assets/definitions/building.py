"""Wiring one lake's assets, jobs, sensors and resource into Dagster definitions."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import dagster as dg

from flora_assets.assets import accepting, checks, curation, labels, training, video
from flora_assets.assets.declaring import in_namespace, single_op_job
from flora_assets.assets.jobs import asset_jobs
from flora_assets.labels.registry import LABELS
from flora_assets.resources import namespace
from flora_assets.resources.flora import FloraResource, explained
from flora_assets.resources.namespace import DEFAULT_PREFIX, Namespace
from flora_assets.sensors import alerts, labeling, postprocess, tidying

Tick = Callable[[Any, FloraResource], Any]


def build_definitions(
    lake: str | Path = "flora-lake",
    config: str | Path | None = None,
    key_prefix: str = DEFAULT_PREFIX,
) -> dg.Definitions:
    """Return Flora's definitions for one lake, to merge with your own.

    Every name starts with `key_prefix`, which is also the resource's name. The sensor and the
    schedule that pay for model calls are off until you start them.

    Args:
        lake: The lake's path or URL.
        config: The settings file. By default $FLORA_CONFIG, or ./flora.toml.
        key_prefix: Give each lake in a deployment its own.
    """
    location, settings_file, names = str(lake), str(config or ""), Namespace(key_prefix or "")

    class LakeResource(FloraResource):
        __doc__ = f"The lake at {location}. Your own assets read it through `connect()`."
        lake: ClassVar = location
        config: ClassVar = settings_file
        key_prefix: ClassVar = names.prefix

    return wire(LakeResource(), dg.in_process_executor, starts_labeling=False)


def batch_partitions(key_prefix: str = DEFAULT_PREFIX) -> dg.DynamicPartitionsDefinition:
    """Return the partitions of Flora's assets, one for each batch, for your own assets to share."""
    return Namespace(key_prefix).partitions


def wire(
    flora: FloraResource, label_executor: dg.ExecutorDefinition, *, starts_labeling: bool
) -> dg.Definitions:
    """Return the definitions for the labels that are registered now."""
    names = flora.names
    assets, asset_checks = _assets(names, *LABELS.values())

    def trigger(tick: Tick, job: str | None = None) -> dict[str, Any]:
        target = {"job_name": names.name(job)} if job else {}
        return {"name": names.name(tick.__name__), "description": tick.__doc__, **target}

    def with_flora(tick: Tick) -> Callable[[Any], Any]:
        def evaluate(context: Any) -> Any:
            with explained():
                return tick(context, flora)

        return evaluate

    def sensor(tick: Tick, every_s: int, job: str | None = None) -> dg.SensorDefinition:
        is_on = starts_labeling or job != namespace.LABEL_JOB
        status = dg.DefaultSensorStatus["RUNNING" if is_on else "STOPPED"]
        define = dg.sensor(
            **trigger(tick, job), minimum_interval_seconds=every_s, default_status=status
        )
        return define(with_flora(tick))

    return dg.Definitions(
        assets=assets,
        asset_checks=asset_checks,
        resources={names.resource_key: flora},
        jobs=[
            *asset_jobs(names, label_executor),
            single_op_job(names, namespace.TIDY_JOB, tidying.tidy_tables),
            single_op_job(names, namespace.ACCEPT_JOB, accepting.accept, accepting.AcceptConfig),
            single_op_job(names, namespace.SET_JOB, training.training_sets, training.SetConfig),
            single_op_job(
                names, namespace.TRAIN_JOB, training.trained_models, training.ModelConfig
            ),
        ],
        sensors=[
            sensor(labeling.new_episodes, 10, namespace.LABEL_JOB),
            sensor(postprocess.labeled_batches, 10, namespace.POSTPROCESS_JOB),
            sensor(postprocess.changed_clips, 10, namespace.CURATE_JOB),
            sensor(alerts.source_freshness, 30),
            sensor(tidying.small_files, 300),
            sensor(tidying.partitions, 300),
            dg.run_failure_sensor(
                **trigger(alerts.failed_runs), default_status=dg.DefaultSensorStatus.RUNNING
            )(with_flora(alerts.failed_runs)),
        ],
        schedules=[
            dg.schedule(
                "*/15 * * * *",
                **trigger(labeling.backfill, namespace.LABEL_JOB),
                default_status=dg.DefaultScheduleStatus[
                    "RUNNING" if starts_labeling else "STOPPED"
                ],
            )(with_flora(labeling.backfill)),
            dg.ScheduleDefinition(
                names.name("nightly_tidy"),
                job_name=names.name(namespace.TIDY_JOB),
                cron_schedule="7 3 * * *",
                default_status=dg.DefaultScheduleStatus.RUNNING,
            ),
        ],
    )


@lru_cache(maxsize=2)
def _assets(
    names: Namespace, *registered_labels: type
) -> tuple[list[dg.AssetsDefinition | dg.AssetSpec], list[dg.AssetsDefinition]]:
    """The labels are only the cache's key."""
    ops = [
        video.episodes,
        video.windows,
        video.embeddings,
        *labels.label_ops(),
        checks.check_results_op(),
        curation.near_duplicates,
        curation.skills_and_clips_op(),
        curation.skill_coverage,
        curation.manifests,
        curation.delta_export,
    ]
    made_elsewhere = video.sources, curation.reviews, *training.specs
    return (
        [*(op.define(names) for op in ops), *(in_namespace(s, names) for s in made_elsewhere)],
        [checks.asset_checks(names), checks.freshness_check(names)],
    )
