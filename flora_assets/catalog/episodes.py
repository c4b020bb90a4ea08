"""Reading a batch's episodes: hashing their video, and finding their clocks and cameras."""

from collections.abc import Iterator
from dataclasses import asdict

import polars as pl

from flora_assets.catalog.arrivals import stored_tracks
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.forgotten import forgotten
from flora_assets.catalog.imports import stage_imports
from flora_assets.core.text import count
from flora_assets.errors import EpisodeError
from flora_assets.inference.context import RunContext
from flora_assets.lake.import_tables import IMPORTED_METADATA
from flora_assets.lake.table import Row
from flora_assets.lake.tables import EPISODES
from flora_assets.sources.frames import decoder_threads, read_recording
from flora_assets.video.clock import SECOND
from flora_assets.video.coverage import main_camera_gaps
from flora_assets.video.recording import Recording

EPISODES_VERSION = "1"


def read_episodes(batch: Batch, run: RunContext) -> pl.DataFrame:
    """Read the batch's recordings that are not read yet, and return its rows of `episodes`."""
    progress, coordinator, rows = run.progress, run.coordinator, []
    # A recording keeps the revision that its labels were made from. A change makes a new one.
    unread = [member for member in batch.members if member["recording_id"] not in batch.episodes]
    progress.begin("episodes", len(unread))
    # One batch at a time, with every core, so that the first reaches its model soon.
    with coordinator.lock({"episodes"}), decoder_threads() as threads:
        for member, (row, warnings) in zip(unread, threads.map(_read, unread), strict=True):
            coordinator.raise_if_cancelled()
            rows.append(row)
            if row["status"] == "missing":
                batch.require_source()
            for warning in warnings:
                progress.warn(f"{member['episode_id']}: {warning}")
            progress.episode_done()
    revisions = filter(None, (row.get("revision") for row in rows))
    barred = forgotten(batch.lake, "video", revisions, batch.dataset.id)
    rows = [_refused(row["episode_id"]) if row.get("revision") in barred else row for row in rows]
    batch.lake.append(EPISODES, read := batch.frame(EPISODES, rows))
    batch.episodes.update((row["recording_id"], row) for row in read.to_dicts())
    if keys := _keys_without_their_metadata(batch, unread):
        progress.warn(
            f"The metadata imported for {count(len(keys), 'episode id')}, such as "
            f"{batch.dataset.name}/{keys[0]}, no longer applies: the id has another video now."
        )
    is_new = any("episodes" not in group.done for group in batch.groups())
    done = [batch.completion("episodes", EPISODES_VERSION, batch.ids)] if is_new else []
    batch.complete(done + stage_imports(batch))
    return episode_frame(batch)


def episode_frame(batch: Batch) -> pl.DataFrame:
    """Return the `episodes` rows of the batch's members. One that is not read has only its ids."""
    ids = batch.episode_ids.items()
    return batch.frame(EPISODES, (batch.episodes.get(i, {}) | {"episode_id": e} for i, e in ids))


def _keys_without_their_metadata(batch: Batch, arrivals: list[Row]) -> list[str]:
    revisions = {row["key"]: batch.episodes[row["recording_id"]]["revision"] for row in arrivals}
    imports = batch.lake.scan(IMPORTED_METADATA).filter(dataset_id=batch.dataset.id)
    stored = batch.lake.collect(imports.select("key", "revision").drop_nulls())
    videos = {None, *stored["revision"]}
    return sorted(key for key in revisions.keys() & stored["key"] if revisions[key] not in videos)


def _read(arrival: Row) -> tuple[Row, list[str]]:
    """Return an episode's row, and what to warn the user of."""
    episode_id = arrival["episode_id"]
    try:
        if arrival["error"]:
            raise EpisodeError("unreadable", arrival["error"])
        recording = read_recording(episode_id, arrival["task"], stored_tracks(arrival))
    except EpisodeError as error:
        return {"episode_id": episode_id, "status": error.status, "error": str(error)}, []
    return _episode_row(recording), list(_warnings(recording))


def _episode_row(recording: Recording) -> Row:
    return {
        "episode_id": recording.episode_id,
        "revision": recording.revision,
        "duration_s": recording.clock.duration / SECOND,
        "fps": round(recording.clock.fps, 4),
        "cameras": [asdict(camera) for camera in recording.cameras],
        "clock": recording.clock.pack(),
        "last_frames_us": list(recording.last_frames_us),
        "status": "ok",
    }


def _refused(episode_id: str) -> Row:
    error = (
        "the lake has forgotten this video under another name, so it is not labeled. "
        "To remove its new name too, run `flora lake forget` on this episode"
    )
    return {"episode_id": episode_id, "status": "forgotten", "error": error}


def _warnings(recording: Recording) -> Iterator[str]:
    declared, seconds = recording.tracks[0].declared_s, recording.clock.duration / SECOND
    if declared and abs(declared - seconds) > max(0.25, 0.05 * declared):
        yield (
            f"its stated length is {declared:.2f} s but its video lasts {seconds:.2f} s; "
            "using the video's"
        )
    for gap in main_camera_gaps(recording):
        yield f"its main camera, {recording.cameras[0].name}, {gap}"
