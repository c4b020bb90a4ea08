"""LeRobot v3: subtasks in its language columns, and progress in a scores file."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.catalog.views import connect
from flora_assets.core.text import count
from flora_assets.errors import FloraError
from flora_assets.export.dataset_copy import ExportedEpisode, SourceDataset
from flora_assets.export.job import ExportJob
from flora_assets.export.lerobot_scores import open_scores, weighting_flags, write_scores
from flora_assets.export.plain import write_episode_lists
from flora_assets.export.rewards import Rewards
from flora_assets.export.sources import CheckedSources
from flora_assets.export.subtasks import (
    EVENTS,
    LANGUAGE_FEATURES,
    LANGUAGE_TYPES,
    PERSISTENT,
    language_rows,
)
from flora_assets.export.trainset.dataset import DatasetWriter
from flora_assets.export.trainset.plan import Piece, PlannedDataset
from flora_assets.export.trainset.repeats import Counted
from flora_assets.export.trainset.rows import read_rows, signature_of
from flora_assets.lake.table import Row
from flora_assets.sources.parquet import open_parquet, scalars
from flora_assets.video.clock import Integers

FrameIndices = dict[int, Integers]
"""The `index` of each frame, by episode index."""

# The source's own subtasks are kept under names that no trainer reads.
_RENAMED = {"subtask_index": "source_subtask_index"}
_EPISODES = """
    SELECT episode_id, split_part(episode_id, '/', 2)::INT, embodiment FROM episodes
    WHERE dataset = ? AND status = 'ok' ORDER BY 2
"""
_LISTS_NOTE = "It has all episodes: pass the text of its train.json as --dataset.episodes."
_OWN_SUBTASKS = "meta/subtasks.parquet"


def write(job: ExportJob, out: Path) -> list[str]:
    """Write a copy of the dataset with subtasks and scores added, and return notes for the user."""
    source = SourceDataset.of(job, ("v2", "v3"))
    flags = weighting_flags(source.info["fps"])
    notes = [
        f"Load it as {job.repo_id}, with this folder as its root.",
        *([_LISTS_NOTE] if job.manifest else []),
        f"To weight SmolVLA, pi0 or pi05 by quality: {flags}",
    ]
    if str(source.info["codebase_version"]).startswith("v2"):
        _convert(job, source, out)
        return ["The source is LeRobot v2, and this copy is v3.", *notes]

    def is_data(path: str) -> bool:
        return path.startswith("data/") and path.endswith(".parquet")

    source.copy_to(out, link=job.link, skip=is_data)
    frames: FrameIndices = {}
    for path in filter(is_data, source.files):
        frames |= _rewrite_data_file(source, source.files[path].uri, out / path)
    features = {_RENAMED.get(name, name): each for name, each in source.info["features"].items()}
    info = source.info | {"features": features | LANGUAGE_FEATURES}
    (out / "meta/info.json").write_text(json.dumps(info, indent=4))
    if _OWN_SUBTASKS in source.files:
        (out / _OWN_SUBTASKS).rename(out / "meta/source_subtasks.parquet")
    if "subtask_index" in source.info["features"]:
        job.notices.append(
            "The source's own subtasks may contradict Flora's, so they are kept as "
            "source_subtask_index and meta/source_subtasks.parquet."
        )
    if PERSISTENT in source.info["features"]:
        job.notices.append(f"Flora's subtasks replace any that the source has in {PERSISTENT}.")
    _write_scores(job, source, frames, out)
    if job.manifest:
        write_episode_lists(job.clips, out)
    return notes


def _convert(job: ExportJob, source: SourceDataset, out: Path) -> None:
    """Write every episode whole as v3, since only that has a place for subtasks and scores."""
    name = job.clips["dataset"][0]
    listed = connect(job.labels).execute(_EPISODES, [name]).fetchall()
    ids, sources = [id_ for id_, *_ in listed], CheckedSources(job.lake, job.labels)
    pieces, signatures = [], set()
    for (_, index, robot), recording in zip(listed, sources.checked(ids), strict=True):
        stored, exported = read_rows(recording), source.episodes.get(index)
        rows = range(min(map(len, [recording.clock.times, *stored.columns.values()])))
        spans = [(a, min(b, len(rows)), t) for a, b, t in (exported.spans if exported else ())]
        pieces.append(
            Piece(recording.episode_id, rows, recording.task or "", spans, Counted(1, {}))
        )
        signatures.add(replace(signature_of(recording, stored, robot), unknown=()))
    if len(signatures) > 1:
        raise FloraError(f"The episodes of {name} differ in cameras or columns: export a trainset.")
    planned = PlannedDataset(name, "train", signatures.pop(), None, pieces)
    writer = DatasetWriter(job, planned, Rewards.load(job.labels, ids), out)
    writer.repo_id = job.repo_id
    job.progress.begin("export", len(ids))
    writer.write(sources)
    if job.manifest:
        write_episode_lists(job.clips, out, {id_: number for number, id_ in enumerate(ids)})
    if [index for _, index, _ in listed] != list(range(len(listed))):
        job.notices.append(
            f"Some episodes of {name} are missing or unreadable, so the copy numbers the others "
            "anew, and lists of the source's episodes do not fit it. With --manifest it has lists "
            "of its own. Each episode's entry has its source_episode_id."
        )


def _write_scores(job: ExportJob, source: SourceDataset, frames: FrameIndices, out: Path) -> None:
    rewards = Rewards.load(job.labels, job.episode_ids)
    with open_scores(job, job.repo_id, source.info, out) as scores:
        for index, indices in sorted(frames.items()):
            recording = source.episodes[index].recording
            by_frame = rewards.by_frame(recording.episode_id, recording.clock.times)
            write_scores(scores, index, indices, by_frame, source.info["fps"])
    if unknown := rewards.unknown_outcomes:
        job.notices.append(
            f"The outcome of {count(unknown, 'episode')} is unknown, so their progress is NaN."
        )


def _rewrite_data_file(source: SourceDataset, uri: str, path: Path) -> FrameIndices:
    """Copy a data file with language columns added. Return its labeled episodes' frame indices."""
    with open_parquet(uri) as parquet:
        names = parquet.schema_arrow.names
        indices, episode_of_row = np.unique(scalars(parquet, "episode_index"), return_inverse=True)
        ends = np.bincount(episode_of_row).cumsum()
        rows = np.split(episode_of_row.argsort(kind="stable"), ends[:-1])
        timestamps = np.array(scalars(parquet, "timestamp"), np.float32)
        existing = parquet.read([PERSISTENT])[0] if PERSISTENT in names else None
        lists = [
            _language_rows(
                source.episodes.get(index),
                timestamps[episode_rows],
                existing and existing[episode_rows[0]].as_py(),
            )
            for index, episode_rows in zip(indices.tolist(), rows, strict=True)
        ]
        language, offset = pa.array(lists, LANGUAGE_TYPES[PERSISTENT]), 0
        kept = [name for name in names if name != PERSISTENT]
        schema = [parquet.schema_arrow.field(n).with_name(_RENAMED.get(n, n)) for n in kept]
        added = [pa.field(name, kind) for name, kind in LANGUAGE_TYPES.items() if name not in kept]
        with pq.ParquetWriter(path, pa.schema([*schema, *added])) as writer:
            for group in range(parquet.num_row_groups):
                table = parquet.read_row_group(group, kept)
                new = [language.take(episode_of_row[offset : (offset := offset + len(table))])]
                new.append(pa.array([[]] * len(table), LANGUAGE_TYPES[EVENTS]))
                columns = [*table.columns, *new[: len(added)]]
                writer.write_table(pa.table(columns, schema=writer.schema))
        frame_indices = np.array(scalars(parquet, "index"))
    rows_by_episode = zip(indices.tolist(), rows, strict=True)
    return {
        index: frame_indices[episode_rows]
        for index, episode_rows in rows_by_episode
        if index in source.episodes
    }


def _language_rows(
    episode: ExportedEpisode | None, timestamps: np.ndarray, existing: list[Row] | None
) -> list[Row]:
    """Return an episode's language rows with its subtasks replaced. Other styles are kept."""
    if episode is None or not episode.spans:
        return existing or []
    others = [row for row in existing or () if row["style"] != "subtask"]
    return others + language_rows(episode.spans, episode.recording.task or "", timestamps)
