"""Forgetting and renaming datasets and episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from flora_assets.catalog.tables import all_tables
from flora_assets.core.progress import Progress
from flora_assets.core.text import count
from flora_assets.curation.coverage import refresh_coverage
from flora_assets.lake.curation_tables import MIXTURES, TRAINING_MANIFESTS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Table
from flora_assets.lake.tables import EPISODES
from flora_assets.pipeline.editing import Edit, edit_lake
from flora_assets.pipeline.forgetting import Forgetting
from flora_assets.pipeline.plan import LabelPlan
from flora_assets.pipeline.renaming import Renaming, find_renaming
from flora_assets.pipeline.video_history import describe_video, video_history, videos_of


@dataclass(frozen=True)
class ForgetResult:
    """What was forgotten, or would be."""

    target: str
    is_done: bool
    rows: dict[str, int]
    """By table, without those of trials and of earlier versions, which go too."""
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
    resumed = finish_edit(lake, progress) if yes else None
    if isinstance(resumed, Forgetting) and resumed.target in (target, target.rpartition("@")[0]):
        return ForgetResult(target, True, {}, {}, [])
    lake.require_no_edit()
    forgetting = Forgetting.of(lake, target)

    def own_rows(table: Table) -> pl.LazyFrame:
        return lake.scan(table).filter(forgetting.owns(table.columns))

    tables = [table for table in all_tables() if "episode_id" in table.columns]
    counts = {t.name: lake.collect(own_rows(t).select(pl.len())).item() for t in tables}
    lost = own_rows(TRAINING_MANIFESTS).group_by("manifest_id").len()
    manifests = lake.scan(MIXTURES).join(lost, "manifest_id").sort("manifest", "version")
    titles = manifests.select(pl.format("{}@{}", "manifest", "version"), "len")
    others = lake.scan(EPISODES).filter(~forgetting.owns(EPISODES.columns))
    copies = others.join(own_rows(EPISODES), "revision", "semi").select("episode_id")
    result = ForgetResult(
        target,
        yes,
        {name: rows for name, rows in counts.items() if rows},
        dict(lake.collect(titles).rows()),
        sorted(set(lake.collect(copies)["episode_id"])),
        [id_ for id_ in forgetting.earlier_ids if id_ != forgetting.target],
        _videos(lake, forgetting),
    )
    if yes:
        rows, changed = count(sum(counts.values()), "row"), count(len(result.manifests), "manifest")
        progress.info(f"Forgetting {target}: {rows}, which changes {changed}.")
        _edit(lake, partial(Forgetting.of, lake, target), progress)
        refresh_coverage(lake)
    return result


def _videos(lake: Lake, forgetting: Forgetting) -> list[str]:
    if forgetting.key is None:
        return []
    history = lake.collect(video_history(lake).filter(forgetting.owns(EPISODES.columns)))
    return list(map(describe_video, videos_of(history, forgetting.target)))


def rename(lake: Lake, old: str, new: str, progress: Progress) -> Renaming:
    """Rename a dataset in every table and manifest."""
    renaming = finish_edit(lake, progress)
    if not (isinstance(renaming, Renaming) and (renaming.old, renaming.new) == (old, new)):
        renaming = _edit(lake, partial(Renaming.of, lake, old, new), progress)
    assert isinstance(renaming, Renaming)
    return renaming


def follow_renamed_folders(lake: Lake, plans: Sequence[LabelPlan], progress: Progress) -> bool:
    """Rename each dataset whose folder was renamed, and return whether there was any."""
    new = [plan.changes for plan in plans if plan.previous is None and not lake.trial_name]
    found = False
    for changes in new:
        if renaming := find_renaming(changes):
            progress.info(
                f"The episodes of {renaming.old_path} have moved to {renaming.new_path}, so the "
                f"dataset {renaming.old} is now {renaming.new}."
            )
            _edit(Lake.create(lake.uri), partial(replace, renaming), progress)
            found = True
    return found


def finish_edit(lake: Lake, progress: Progress) -> Edit | None:
    """Finish a forgetting or a renaming that was interrupted, and return it."""
    if not lake.unfinished_edit():
        return None
    progress.info("Finishing a forgetting or a renaming that was interrupted.")
    return _edit(lake, None, progress)


def _edit(lake: Lake, plan: Callable[[], Edit] | None, progress: Progress) -> Edit | None:
    def afterwards(edit: Edit) -> None:
        from flora_assets.definitions.history import delete_runs  # Dagster imports slowly.

        if isinstance(edit, Forgetting):
            delete_runs(lake, edit.batches, edit.emptied_batches)

    return edit_lake(lake, plan, afterwards, progress)
