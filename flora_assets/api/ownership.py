"""Forgetting datasets and episodes, and following folders that were renamed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from flora_assets.catalog import forgetting, renaming
from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.changes import require_same_videos
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.forget_targets import describe_videos, places
from flora_assets.catalog.forgetting import Forgetting
from flora_assets.catalog.renaming import find_renaming
from flora_assets.catalog.tables import all_tables
from flora_assets.core.progress import Progress
from flora_assets.core.text import count
from flora_assets.curation.coverage import refresh_coverage
from flora_assets.lake.curation_tables import MIXTURES, TRAINING_MANIFESTS
from flora_assets.lake.location import FORGETTING_FILE
from flora_assets.lake.store import Lake
from flora_assets.pipeline.plan import LabelPlan


@dataclass(frozen=True)
class ForgetResult:
    """What was forgotten, or would be."""

    target: str
    is_done: bool
    rows: dict[str, int]
    """By table, without those of earlier table versions, which go too."""
    manifests: dict[str, int]
    """The clips that each manifest loses, by `name@version`."""
    copies: list[str]
    """Other episodes that have or had the same video. They stay."""
    earlier_ids: list[str] = field(default_factory=list)
    """The ids that the episode had before its files were moved. Its rows there go too."""
    videos: list[str] = field(default_factory=list)
    """For an episode: a line about each of its id's videos that goes."""


def forget(lake: Lake, target: str, progress: Progress, *, yes: bool) -> ForgetResult:
    """Say what forgetting a dataset or an episode removes. With `yes`, remove it."""
    target = target.removesuffix("/")
    resumed = finish_forgetting(lake, progress) if yes else None
    if resumed and resumed.target == target:
        return ForgetResult(target, True, {}, {}, [])
    lake.require_not_forgetting()
    if dataset := load_datasets(lake).get(target.partition("/")[0]):
        known = find_recordings(lake, [target])
        require_same_videos(lake, dataset, {each.episode_id: each.revision for _, each in known})
    result = _describe(lake, Forgetting.of(lake, target), is_done=yes)
    if yes:
        rows, changed = count(sum(result.rows.values()), "row"), len(result.manifests)
        progress.info(f"Forgetting {target}: {rows}, which changes {count(changed, 'manifest')}.")
        _forget(lake, target, progress)
    return result


def finish_forgetting(lake: Lake, progress: Progress) -> Forgetting | None:
    """Finish a forgetting that was interrupted, and return its plan."""
    if not lake.read_file(FORGETTING_FILE):
        return None
    progress.info("Finishing a forgetting that was interrupted.")
    return _forget(lake, None, progress)


def follow_renamed_folders(lake: Lake, plans: Sequence[LabelPlan], progress: Progress) -> bool:
    """Rename each dataset whose folder was renamed, and return whether there was any."""
    new = [plan.changes for plan in plans if plan.previous is None and not lake.trial_name]
    found = False
    for moved in filter(None, map(find_renaming, new)):
        progress.info(
            f"The episodes of {moved.old_path} have moved to {moved.new_path}, so the "
            f"dataset {moved.old} is now {moved.new}."
        )
        renaming.rename(lake, moved.old, moved.new, moved.new_path)
        found = True
    return found


def _describe(lake: Lake, plan: Forgetting, *, is_done: bool) -> ForgetResult:
    tables = [table for table in all_tables() if "recording_id" in table.columns]
    counts = {t.name: lake.collect(plan.rows(lake, t).select(pl.len())).item() for t in tables}
    lost = plan.rows(lake, TRAINING_MANIFESTS).group_by("manifest_id").len()
    manifests = lake.scan(MIXTURES).join(lost, "manifest_id").sort("manifest", "version")
    titles = manifests.select(pl.format("{}@{}", "manifest", "version"), "len")
    is_own, everywhere = pl.col("recording_id").is_in(plan.recordings), places(lake)
    own = lake.collect(everywhere.filter(is_own))
    copies = everywhere.filter(~is_own).join(own.lazy(), "revision", "semi")
    episode_id = plan.target if plan.target in own["episode_id"] else plan.target.rpartition("@")[0]
    return ForgetResult(
        plan.target,
        is_done,
        {name: rows for name, rows in counts.items() if rows},
        dict(lake.collect(titles).rows()),
        sorted(set(lake.collect(copies)["episode_id"])),
        [] if plan.whole_dataset else sorted(set(own["episode_id"]) - {episode_id}),
        describe_videos(own, own.filter(episode_id=episode_id)),
    )


def _forget(lake: Lake, target: str | None, progress: Progress) -> Forgetting | None:
    def afterwards(plan: Forgetting) -> None:
        from flora_assets.definitions.history import delete_runs  # Dagster imports slowly.

        delete_runs(lake, plan.batches, plan.emptied_batches)

    plan = forgetting.forget(lake, target, afterwards, progress)
    refresh_coverage(lake)
    return plan
