"""The names that one lake's definitions have in Dagster, which a team's own may share."""

import re
from dataclasses import dataclass
from typing import Self

import dagster as dg

from flora_assets.errors import UsageError
from flora_assets.labels.registry import LABELS
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.lake.store import Lake

LABEL_JOB, POSTPROCESS_JOB, CURATE_JOB = "label_batch", "finish_batch", "curate"
TIDY_JOB, ACCEPT_JOB = "tidy_lake", "accept_failures"
SET_JOB, TRAIN_JOB = "write_training_set", "train_model"
PREPARING = ("episodes", "windows", "embeddings")
POSTPROCESSING = ("near_duplicates", "failure_modes", *DERIVED_STEPS, "check_results")
CURATING = ("skill_coverage", "mixtures", "training_manifests", "delta_export")

LAKE_TAG, PREFIX_TAG, PARTITION_TAG = "flora/lake", "flora/key_prefix", "dagster/partition"
DEFAULT_PREFIX = "flora"
_JOBS = (LABEL_JOB, POSTPROCESS_JOB, CURATE_JOB, TIDY_JOB, ACCEPT_JOB, SET_JOB, TRAIN_JOB)


@dataclass(frozen=True)
class Namespace:
    """Puts a prefix before every name. Where Flora has Dagster to itself, there is none."""

    prefix: str | None = None

    def __post_init__(self) -> None:
        if self.prefix is not None and not re.fullmatch(r"[A-Za-z]\w*", str(self.prefix), re.ASCII):
            raise UsageError(
                f"key_prefix is a letter and then letters, digits or _, not {self.prefix!r}."
            )

    @classmethod
    def on(cls, instance: dg.DagsterInstance, lake: Lake) -> Self:
        """Return the names under which an instance knows a lake, for a command that runs on it."""
        if own := instance.get_runs(dg.RunsFilter(tags={LAKE_TAG: lake.id}), limit=1):
            return cls(own[0].tags.get(PREFIX_TAG))
        has_labeled = instance.get_run_ids(dg.RunsFilter(job_name=LABEL_JOB), limit=1)
        is_shared = instance.get_run_ids(limit=1) and not has_labeled
        return cls(DEFAULT_PREFIX if is_shared else None)

    def name(self, name: str) -> str:
        """Return the name of a job, op, sensor, schedule, group or pool."""
        return f"{self.prefix}_{name}" if self.prefix else name

    def key(self, name: str) -> dg.AssetKey:
        """Return an asset's key."""
        return dg.AssetKey([self.prefix, name] if self.prefix else name)

    @property
    def resource_key(self) -> str:
        """The name of the one resource."""
        return self.prefix or DEFAULT_PREFIX

    @property
    def partitions(self) -> dg.DynamicPartitionsDefinition:
        """The batches, as partitions."""
        return dg.DynamicPartitionsDefinition(name=self.name("batches"))

    def is_labeling(self, run: dg.DagsterRun) -> bool:
        """Return whether a run labels a batch, as a job or as assets chosen in the UI."""
        labels = (label.table.name for label in LABELS.values())
        keys = set(map(self.key, (*PREPARING, *labels)))
        return run.job_name == self.name(LABEL_JOB) or bool(keys & (run.asset_selection or set()))

    def takes_part_in(self, run: dg.DagsterRun) -> bool:
        """Return whether a run is one of these jobs, or has any of these assets."""
        return self.is_job(run) or bool(self._asset_keys() & (run.asset_selection or set()))

    def owns(self, run: dg.DagsterRun) -> bool:
        """Return whether a run is one of these jobs, or has these assets and no others."""
        selected = run.asset_selection
        return self.is_job(run) or bool(selected and selected <= self._asset_keys())

    def is_job(self, run: dg.DagsterRun) -> bool:
        """Return whether a run is one of these jobs."""
        return run.job_name in map(self.name, _JOBS)

    def _asset_keys(self) -> set[dg.AssetKey]:
        labels = (label.table.name for label in LABELS.values())
        return set(map(self.key, (*PREPARING, *labels, *POSTPROCESSING, *CURATING)))
