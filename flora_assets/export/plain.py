"""The export formats that do not read the source dataset."""

import json
from collections.abc import Mapping
from html import escape
from pathlib import Path
from urllib.parse import quote

import polars as pl

from flora_assets.catalog.changes import SourceChanges, look_at_source
from flora_assets.catalog.datasets import load_datasets
from flora_assets.errors import FloraError, UsageError
from flora_assets.export.job import ExportJob


def parquet(job: ExportJob, out: Path) -> list[str]:
    """Write the clips as one Parquet file."""
    job.clips.write_parquet(out)
    return []


def jsonl(job: ExportJob, out: Path) -> list[str]:
    """Write the clips as one JSON Lines file."""
    job.clips.write_ndjson(out)
    return []


def webvtt(job: ExportJob, out: Path) -> list[str]:
    """Write one WebVTT subtitle file per episode, timed from the episode's first frame."""
    for episode_id, clips in job.by_episode():
        cues = (
            f"\n{_format_timestamp(c['start_s'])} --> {_format_timestamp(c['end_s'])}\n"
            f"{escape(c['caption'], quote=False)}\n"
            for c in clips
            if c["caption"]
        )
        dataset, _, key = episode_id.partition("/")
        folder = out / _file_name(dataset)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{_file_name(key)}.vtt").write_text(f"WEBVTT\n{''.join(cues)}", "utf-8")
    return []


def episode_lists(job: ExportJob, out: Path) -> list[str]:
    """Write the train and validation episodes of each dataset as JSON lists.

    This is for LeRobot's trainer, which takes one dataset and the indices of whole episodes.
    """
    if job.manifest is None:
        raise UsageError("Episode lists are of a manifest: pass --manifest NAME.")
    if job.outdated:
        raise FloraError(f"{job.outdated} The lists would name the wrong episodes: mix again.")
    notes, datasets = [], load_datasets(job.lake)
    for (name,), clips in job.clips.group_by("dataset", maintain_order=True):
        if source := look_at_source(job.lake, datasets[name]):
            _require_same_videos(source, clips)
        else:
            notes.append(f"The source of {name} cannot be reached, so its ids were not checked.")
        (folder := out / _file_name(name)).mkdir(parents=True)
        write_episode_lists(clips, folder)
    notes.append("Pass the text of a train.json as --dataset.episodes. It carries no weights.")
    if job.manifest.recipe.unit == "clips":
        notes.append('The trainer also sees their clips that are out, unless unit = "episodes".')
    return notes


def write_episode_lists(
    clips: pl.DataFrame, folder: Path, numbers: Mapping[str, int] | None = None
) -> None:
    """Write `train.json` and `validation.json`, with the source's numbers unless given others."""
    for split in ("train", "validation"):
        ids = clips.filter(split=split)["episode_id"]
        keys = {str(numbers[id_]) if numbers else id_.partition("/")[2] for id_ in ids}
        is_indexed = all(key.isdecimal() for key in keys)
        listed = sorted(map(int, keys)) if is_indexed else sorted(keys)
        (folder / f"{split}.json").write_text(json.dumps(listed, separators=(",", ":")))


def _require_same_videos(source: SourceChanges, clips: pl.DataFrame) -> None:
    if ids := source.without_video(dict(clips["episode_id", "revision"].rows())):
        raise FloraError(
            f"The source no longer has the video that was labeled as {ids[0]} under that id, so "
            "the lists would name the wrong episodes. Scan or label it, and mix again."
        )


def _file_name(text: str) -> str:
    """Escape text for use as a file name. IDs from an episode list may contain even `../`."""
    name = quote(text, safe=" ")
    return f"%2E{name[1:]}" if name.startswith(".") else name


def _format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"
