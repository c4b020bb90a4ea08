"""Copying a LeRobot dataset, so that labels can be written into the copy."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from flora_assets.catalog.changes import look_at_source
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.views import connect
from flora_assets.core.storage import File, is_remote, list_files, open_file, read_text
from flora_assets.errors import FloraError, SourceError, UsageError
from flora_assets.export.job import ExportJob, recordings
from flora_assets.export.subtasks import Span, spans_of
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.video.recording import Recording

_FORGOTTEN_VIDEOS = "SELECT episode_id FROM episodes WHERE dataset = ? AND status = 'forgotten'"


@dataclass(frozen=True)
class ExportedEpisode:
    """An episode and its clips to export."""

    recording: Recording
    clips: list[Row]

    @property
    def spans(self) -> list[Span]:
        """The frames and caption of each clip."""
        return spans_of(self.clips, self.recording.clock)


@dataclass(frozen=True)
class SourceDataset:
    """The LeRobot dataset that the exported clips come from."""

    files: dict[str, File]
    info: dict[str, Any]
    episodes: dict[int, ExportedEpisode]
    """The episodes to export, keyed by episode index."""

    @classmethod
    def of(cls, job: ExportJob, versions: tuple[str, ...]) -> Self:
        """Load the job's dataset, checking its LeRobot version and that its video is unchanged."""
        name, *others = sorted(set(job.clips["dataset"]))
        if others:
            raise UsageError(
                f"This format holds one dataset: pass --dataset {name} or {others[0]}."
            )
        files = list_files((dataset := load_datasets(job.lake)[name]).source.path)
        if "meta/info.json" not in files:
            raise UsageError(
                f"{name} is no LeRobot dataset: export it as trainset, parquet, jsonl or webvtt."
            )
        info = json.loads(read_text(files["meta/info.json"].uri))
        if not str(info["codebase_version"]).startswith(versions):
            raise UsageError(f"{name} is not LeRobot v2: use the lerobot format, since it is v3.")
        if (source := look_at_source(job.lake, dataset)) is None:
            raise SourceError(f"The episodes of {dataset.source.path} cannot be listed.")
        _require_none_forgotten(job.lake, name, [each.key for each in source.left_out])
        clips = dict(job.by_episode())
        found = recordings(job.lake, job.labels, list(clips))
        if changed := source.without_video({id_: each.revision for id_, each in found.items()}):
            raise FloraError(
                f"{changed[0]} has changed or left since it was labeled. "
                "Run `flora scan` or `flora label`, and `flora mix` for a manifest."
            )
        episodes = {
            int(id_.partition("/")[2]): ExportedEpisode(found[id_], clips[id_]) for id_ in clips
        }
        return cls(files, info, episodes)

    def copy_to(self, out: Path, *, link: bool, skip: Callable[[str], bool]) -> None:
        """Copy the files to `out`, except where `skip(path)`. `link` symlinks local videos."""
        for path, file in self.files.items():
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            if skip(path):
                continue
            if link and path.startswith("videos/") and not is_remote(file.uri):
                (out / path).symlink_to(file.uri)
                continue
            with open_file(file.uri) as source, (out / path).open("wb") as copy:
                shutil.copyfileobj(source, copy)


def _require_none_forgotten(lake: Lake, name: str, left_out: list[str]) -> None:
    """Raise if the source has an episode that was forgotten, under this name or another."""
    known_videos = connect(lake).execute(_FORGOTTEN_VIDEOS, [name]).fetchall()
    forgotten = {*left_out, *(episode_id.partition("/")[2] for (episode_id,) in known_videos)}
    if forgotten:
        raise FloraError(
            f"This format copies all of {name}'s source, including the episodes that the lake has "
            f"forgotten: {', '.join(sorted(forgotten, key=int))}. `flora export trainset` leaves "
            "those out."
        )
