"""The clips to export, and the state of the lake that they come from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from flora_assets.catalog.arrivals import find_recordings, present
from flora_assets.catalog.names import Names
from flora_assets.catalog.opening import open_lake
from flora_assets.catalog.views import connect
from flora_assets.core.notices import model_notices
from flora_assets.core.progress import Progress
from flora_assets.core.text import count, natural_order
from flora_assets.curation.manifests import Manifest, find_manifest
from flora_assets.errors import FloraError, UsageError
from flora_assets.export.rewards import DISCOUNT
from flora_assets.export.subtasks import frames_of
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.video.recording import Recording

_USABLE_CLIPS = """
    SELECT clips.*, source_uri,
           coalesce(tracks[1].start_s, 0) + start_s AS source_start_s,
           coalesce(tracks[1].start_s, 0) + end_s AS source_end_s
    FROM clips JOIN episodes USING (episode_id)
    WHERE clips.status = 'ok' AND passed_checks AND coalesce(clips.dataset = $dataset, true)
    ORDER BY episode_id, start_s, end_s, segment_id
"""
_SCANS = """
    SELECT recording_id, active_start_s, active_end_s, gaps, pauses, takeovers, grippers FROM motion
"""
_MODELS = """
    SELECT dataset, step, model, source_uri AS imported_from, count(*) AS episodes
    FROM (
        FROM label_status SEMI JOIN exported USING (episode_id) WHERE status != 'unsure'
    ) AS status
    LEFT JOIN (
        SELECT episodes.episode_id, label, if(arg_max_null(rows, imported_at) IS NULL, NULL,
               parse_filename(arg_max(imports.source_uri, imported_at))) AS source_uri
        FROM raw_imported_labels AS imports JOIN episodes USING (dataset, revision)
        WHERE change_id IS NULL OR change_id IN (SELECT change_id FROM raw_completions)
        GROUP BY ALL
    ) AS imports ON imports.episode_id = status.episode_id AND model IS NULL
        AND label = if(step = 'captions', 'segments', step)
    GROUP BY ALL ORDER BY ALL
"""
_COUNT_HELD_CLIPS = """
    SELECT count(*) FROM clips
    WHERE passed_checks IS NOT TRUE AND coalesce(dataset = $dataset, true)
"""


@dataclass(frozen=True)
class ExportJob:
    """The clips to export, with their lake and the export options."""

    lake: Lake
    manifest: Manifest | None
    clips: pl.DataFrame
    models: pl.DataFrame
    """For each dataset and step: what made the labels, and for how many of the episodes."""
    notices: list[str]
    repo_id: str = ""
    link: bool = False
    layout: str = "v3"
    trim_idle: bool = False
    action_horizon: int = 1
    with_rewards: bool = True
    discount: float = DISCOUNT
    progress: Progress = field(default_factory=Progress)
    outdated: str | None = None
    """If some of a manifest's episodes have left or have another video now, a sentence on that."""

    @property
    def labels(self) -> Lake:
        """The lake to read labels from: at the manifest's table versions, or else the latest."""
        return self.manifest.lake_as_read if self.manifest else self.lake

    @cached_property
    def scans(self) -> dict[str, Row]:
        """By episode, what today's scan says of its idle time, gaps and grippers."""
        ids = (
            connect(self.labels)
            .sql("SELECT episode_id, recording_id, duration_s FROM episodes")
            .pl()
        )
        ids = ids.join(self.clips, "episode_id", "semi")
        rows = ids.join(connect(self.lake).sql(_SCANS).pl(), "recording_id")
        return dict(rows.rows_by_key("episode_id", named=True, unique=True))

    @property
    def cut_idle(self) -> set[str]:
        """The idle time to leave out: what the recipe names, and with `trim_idle` both ends."""
        by_recipe = self.manifest.recipe.cut_idle if self.manifest else ()
        return {*by_recipe, *(("start", "end") if self.trim_idle else ())}

    @cached_property
    def trimmed(self) -> dict[str, Row]:
        """If idle ends are trimmed: the `start_s` and `end_s` that each episode keeps."""
        parts = self.cut_idle
        return {
            id_: {
                "start_s": scan["active_start_s"] if "start" in parts else 0,
                "end_s": scan["active_end_s"] if "end" in parts else scan["duration_s"],
            }
            for id_, scan in (self.scans if parts - {"pauses"} else {}).items()
            if scan["active_start_s"] is not None
        }

    def kept_frames(self, recording: Recording) -> range:
        """Return an episode's frames, without any idle ends that are trimmed."""
        span = self.trimmed.get(recording.episode_id)
        return range(*frames_of(span, recording.clock) if span else [len(recording.clock.times)])

    @property
    def episode_ids(self) -> list[str]:
        """The episodes that have any of the clips, in order."""
        return self.clips["episode_id"].unique(maintain_order=True).to_list()

    def by_episode(self) -> Iterator[tuple[str, list[Row]]]:
        """Yield each episode's ID and clips."""
        for (episode_id,), clips in self.clips.group_by("episode_id", maintain_order=True):
            yield episode_id, clips.to_dicts()

    def in_order(self, key: Callable[[str], Any]) -> Self:
        """Return it with its episodes sorted by this function of their ids."""
        places = {id_: n for n, id_ in enumerate(sorted(self.episode_ids, key=key))}
        clips = self.clips.sort(pl.col("episode_id").replace_strict(places), maintain_order=True)
        return replace(self, clips=clips)


def gather(location: str, title: str | None, dataset: str | None) -> ExportJob:
    """Build an export job from a manifest, or else from all captioned clips that passed checks."""
    lake = open_lake(location)
    manifest = find_manifest(lake, title) if title else None
    views, notices = connect(manifest.lake_as_read if manifest else lake), []
    names = [name for (name,) in views.sql("SELECT DISTINCT dataset FROM batches").fetchall()]
    if dataset and dataset not in names:
        raise UsageError(f"There is no dataset {dataset}, only {', '.join(sorted(names))}.")
    if manifest and (lost := manifest.summary["forgotten_clips"]):
        notices.append(f"{manifest.title} has lost {lost:,} of its clips, which were forgotten.")
    if manifest:
        is_wanted = pl.col("dataset") == dataset if dataset else True
        clips = lake.collect(manifest.rows().filter(is_wanted))
    else:
        clips = views.sql(_USABLE_CLIPS, params={"dataset": dataset}).pl()
        if held := views.execute(_COUNT_HELD_CLIPS, {"dataset": dataset}).fetchall()[0][0]:
            notices.append(f"Left out {held:,} of the clips, which have not passed `flora check`.")
    if clips.is_empty():
        raise FloraError(" ".join(["There are no captioned clips to export.", *notices]))
    views.register("exported", clips.select("episode_id"))
    models = views.sql(_MODELS).pl()
    notices += model_notices(models["model"])
    outdated = _describe_outdated(lake, manifest, clips) if manifest else None
    return ExportJob(lake, manifest, clips, models, notices, outdated=outdated).in_order(
        natural_order
    )


def _describe_outdated(lake: Lake, manifest: Manifest, clips: pl.DataFrame) -> str | None:
    query = "SELECT episode_id, revision FROM episodes"
    now = connect(lake).sql(query).pl()
    if not (ids := sorted(set(clips.join(now, now.columns, "anti")["episode_id"]))):
        return None
    return (
        f"Since {manifest.title} was made, {count(len(ids), 'episode')} of it changed, moved or "
        f"left the source, such as {ids[0]}."
    )


def recordings(lake: Lake, labels: Lake, episode_ids: list[str]) -> dict[str, Recording]:
    """Return the recordings as labeled in `labels`, with current paths if their files moved."""
    labeled = {
        recording.episode_id: recording for _, recording in find_recordings(labels, episode_ids)
    }
    ids = {each.recording_id: id_ for id_, each in labeled.items()}
    now = Names.load(lake).joined(present(lake, pl.col("recording_id").is_in(list(ids))))
    current = find_recordings(lake, lake.collect(now.select("episode_id"))["episode_id"].to_list())
    return labeled | {
        ids[each.recording_id]: replace(each, episode_id=ids[each.recording_id])
        for _, each in current
    }
