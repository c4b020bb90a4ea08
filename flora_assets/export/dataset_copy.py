"""A copy of one LeRobot dataset, for labels to be written into."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from flora_assets.errors import EpisodeError, FloraError, UsageError
from flora_assets.export.job import ExportJob, recordings
from flora_assets.ingest.datasets import load_datasets
from flora_assets.lake.table import Row
from flora_assets.sources.frames import read_recording
from flora_assets.storage import File, is_remote, list_files, open_file, read_text
from flora_assets.video.clock import micros
from flora_assets.video.recording import Recording

_OTHER_FORMAT = {
    "v2": "use the lerobot format, since it is v3",
    "v3": "use the groot format, or convert it to v3 with LeRobot and label that",
}


@dataclass(frozen=True)
class ExportedEpisode:
    recording: Recording
    clips: list[Row]

    def spans(self) -> list[tuple[int, int, str]]:
        """Each clip's first frame, the frame after its last, and its caption."""
        times = self.recording.clock.times
        spans = [
            (*times.searchsorted([micros(c["start_s"]), micros(c["end_s"])]).tolist(), c["caption"])
            for c in self.clips
        ]
        return [(first, after, caption) for first, after, caption in spans if first < after]


@dataclass(frozen=True)
class Original:
    files: dict[str, File]
    info: dict[str, Any]
    episodes: dict[int, ExportedEpisode]
    """By episode index."""

    @classmethod
    def of(cls, job: ExportJob, version: str) -> Self:
        name, *others = sorted(set(job.clips["dataset"]))
        if others:
            raise UsageError(
                f"This format holds one dataset: pass --dataset {name} or {others[0]}."
            )
        files = list_files(load_datasets(job.lake)[name].source.path)
        if "meta/info.json" not in files:
            raise UsageError(
                f"{name} is no LeRobot dataset: export it as parquet, jsonl or webvtt."
            )
        info = json.loads(read_text(files["meta/info.json"].uri))
        if not str(info["codebase_version"]).startswith(version):
            raise UsageError(f"{name} is not LeRobot {version}: {_OTHER_FORMAT[version]}.")
        clips = dict(job.by_episode())
        found = recordings(job.lake, job.labels, list(clips))
        stamps = {file.uri: file.fingerprint for file in files.values()}
        for recording in found.values():
            _require_unchanged(recording, stamps)
        episodes = {
            int(id_.partition("/")[2]): ExportedEpisode(found[id_], clips[id_]) for id_ in clips
        }
        return cls(files, info, episodes)

    def copy_to(self, out: Path, *, link: bool, unless: Callable[[str], bool]) -> None:
        for path, file in self.files.items():
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            if unless(path):
                continue
            if link and path.startswith("videos/") and not is_remote(file.uri):
                (out / path).symlink_to(file.uri)
                continue
            with open_file(file.uri) as source, (out / path).open("wb") as copy:
                shutil.copyfileobj(source, copy)


def _require_unchanged(recording: Recording, stamps: dict[str, str]) -> None:
    """Or one recording's labels would be written onto another's frames."""
    if all(stamps.get(track.uri) == track.fingerprint for track in recording.tracks):
        return
    try:
        is_in_source = all(track.uri in stamps for track in recording.tracks)
        if (
            is_in_source
            and read_recording("", None, recording.tracks).revision == recording.revision
        ):
            return
    except EpisodeError:
        pass
    raise FloraError(
        f"{recording.episode_id} has changed or left since it was labeled. "
        "Run `flora label`, and `flora mix` for a manifest."
    )
