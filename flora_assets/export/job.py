"""The clips to export, and the state of the lake that they come from."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flora_assets.curation.manifests import Manifest, find_manifest
from flora_assets.errors import FloraError, UsageError
from flora_assets.ingest.batch import find_recordings
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.views import connect
from flora_assets.notices import model_notices
from flora_assets.video.recording import Recording

_USABLE_CLIPS = """
    SELECT clips.*, source_uri,
           coalesce(tracks[1].start_s, 0) + start_s AS source_start_s,
           coalesce(tracks[1].start_s, 0) + end_s AS source_end_s
    FROM clips JOIN episodes USING (episode_id)
    WHERE clips.status = 'ok' AND passed_checks AND coalesce(clips.dataset = $dataset, true)
    ORDER BY episode_id, start_s, end_s, segment_id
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
    repo_id: str
    link: bool
    notices: list[str]

    @property
    def labels(self) -> Lake:
        """The lake to read labels from: at the manifest's table versions, or else the latest."""
        return self.manifest.lake_as_read if self.manifest else self.lake

    def by_episode(self) -> Iterator[tuple[str, list[Row]]]:
        """Yield each episode's ID and clips."""
        for (episode_id,), clips in self.clips.group_by("episode_id", maintain_order=True):
            yield episode_id, clips.to_dicts()


def gather(
    location: str, title: str | None, dataset: str | None, repo_id: str, *, link: bool
) -> ExportJob:
    """Build an export job from a manifest, or else from all captioned clips that passed checks."""
    lake = Lake.open(location)
    manifest = find_manifest(lake, title) if title else None
    views, notices = connect(manifest.lake_as_read if manifest else lake), []
    names = [name for (name,) in views.sql("SELECT DISTINCT dataset FROM batches").fetchall()]
    if dataset and dataset not in names:
        raise UsageError(f"There is no dataset {dataset}, only {', '.join(sorted(names))}.")
    if manifest:
        clips = lake.collect(
            manifest.rows().filter(pl.col("dataset") == dataset if dataset else True)
        )
    else:
        clips = views.sql(_USABLE_CLIPS, params={"dataset": dataset}).pl()
        if held := views.execute(_COUNT_HELD_CLIPS, {"dataset": dataset}).fetchall()[0][0]:
            notices.append(f"Left out {held:,} of the clips, which have not passed `flora check`.")
    if clips.is_empty():
        raise FloraError(" ".join(["There are no captioned clips to export.", *notices]))
    models = views.execute(
        "SELECT DISTINCT model FROM active_versions WHERE dataset IN (SELECT unnest(?))",
        [clips["dataset"].unique().to_list()],
    )
    notices += model_notices(model for (model,) in models.fetchall())
    return ExportJob(lake, manifest, clips, repo_id, link, notices)


def recordings(lake: Lake, labels: Lake, episode_ids: list[str]) -> dict[str, Recording]:
    """Return the recordings as labeled in `labels`, with current paths if their files moved."""
    labeled = {
        recording.episode_id: recording for _, recording in find_recordings(labels, episode_ids)
    }
    current = [
        each
        for _, each in find_recordings(lake, labeled)
        if each.revision == labeled[each.episode_id].revision
    ]
    return labeled | {each.episode_id: each for each in current}
