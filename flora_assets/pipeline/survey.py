"""The two steps that ask no model: reading a batch's episodes, and planning their windows."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flora_assets.errors import EpisodeError
from flora_assets.identity import digest
from flora_assets.ingest.batch import Batch, StepOutput, episode_row, stored_tracks
from flora_assets.ingest.datasets import Dataset
from flora_assets.labels.dense import Dense
from flora_assets.labels.registry import segmenter_for
from flora_assets.labels.segments import Segments
from flora_assets.lake.table import Row
from flora_assets.lake.tables import EPISODES, WINDOWS
from flora_assets.pipeline.dispatch import current_dispatcher
from flora_assets.progress import Progress
from flora_assets.sources.frames import DECODERS, read_recording
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording

EPISODES_VERSION = "1"


def read_episodes(batch: Batch, progress: Progress) -> StepOutput:
    # An episode keeps the revision that its labels were made from; a change is a new arrival.
    stored = batch.lake.read(EPISODES, batch_id=batch.batch_id).to_dicts()
    read = {row["episode_id"]: row for row in stored}
    unread = [member for member in batch.members if member["episode_id"] not in read]
    progress.begin("episodes", len(unread))
    dispatcher = current_dispatcher()
    # One batch at a time, with every core, so that the first reaches its model soon.
    with dispatcher.claim({"episodes"}), ThreadPoolExecutor(DECODERS) as threads:
        for member, row in zip(unread, threads.map(_read, unread), strict=True):
            dispatcher.raise_if_cancelled()
            read[member["episode_id"]] = row
            if row["status"] == "missing":
                batch.require_source()
            if mismatch := _length_mismatch(member, row):
                progress.warn(mismatch)
            progress.episode_done()
    rows = [read[member["episode_id"]] for member in batch.members]
    return batch.write(EPISODES, "episodes", EPISODES_VERSION, rows)


def _read(arrival: Row) -> Row:
    try:
        if arrival["error"]:
            raise EpisodeError("unreadable", arrival["error"])
        return episode_row(
            read_recording(arrival["episode_id"], arrival["task"], stored_tracks(arrival))
        )
    except EpisodeError as error:
        return {"episode_id": arrival["episode_id"], "status": error.status, "error": str(error)}


def _length_mismatch(arrival: Row, probed: Row) -> str | None:
    declared = arrival["tracks"][0]["declared_s"] if probed["status"] == "ok" else None
    if not declared or abs(declared - probed["duration_s"]) <= max(0.25, 0.05 * declared):
        return None
    return (
        f"{arrival['episode_id']}: its stated length is {declared:.2f} s but its video lasts "
        f"{probed['duration_s']:.2f} s; using the video's"
    )


def windows_version(dataset: Dataset) -> str:
    return digest([dataset.specs[label].options for label in ("segments", "dense")], length=16)


def plan_windows(batch: Batch) -> StepOutput:
    specs = batch.dataset.specs
    segments, dense = segmenter_for(specs["segments"]), Dense(specs["dense"])
    rows = [row for each in batch.recordings for row in _windows(each, segments, dense)]
    return batch.write(WINDOWS, "windows", windows_version(batch.dataset), rows)


def _windows(recording: Recording, segments: Segments, dense: Dense) -> Iterator[Row]:
    spans: list[tuple[Any, ...]] = [
        ("segments", w.origin, *w.visible, *w.kept) for w in segments.windows(recording)
    ]
    spans += [
        ("dense", w.origin, *map(w.start_of, (0, w.groups, w.kept.start, w.kept.stop)))
        for w in dense.windows(recording)
    ]
    for kind, origin, *times in spans:
        seconds = [min(max(time, 0), recording.clock.duration) / SECOND for time in times]
        yield {
            "episode_id": recording.episode_id,
            "revision": recording.revision,
            "kind": kind,
            "origin_s": origin / SECOND,
            **dict(zip(("start_s", "end_s", "core_start_s", "core_end_s"), seconds, strict=True)),
        }
