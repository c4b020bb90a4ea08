"""Reading a batch's episodes: hashing their video, and finding their clocks and cameras."""

from collections.abc import Iterator

from flora_assets.catalog.batch import Batch, StepOutput, episode_row, stored_tracks
from flora_assets.catalog.forgotten import forgotten_revisions
from flora_assets.catalog.imports import apply_imports
from flora_assets.catalog.moved_imports import follow_moved_videos
from flora_assets.core.text import count
from flora_assets.errors import EpisodeError
from flora_assets.inference.context import RunContext
from flora_assets.lake.table import Row
from flora_assets.lake.tables import EPISODES
from flora_assets.sources.frames import decoder_threads, read_recording
from flora_assets.video.clock import SECOND
from flora_assets.video.coverage import main_camera_gaps
from flora_assets.video.recording import Recording

EPISODES_VERSION = "1"


def read_episodes(batch: Batch, run: RunContext) -> StepOutput:
    """Read the batch's episodes that are not read yet, and write the `episodes` table."""
    progress, coordinator = run.progress, run.coordinator
    # An episode keeps the revision that its labels were made from; a change is a new arrival.
    stored = batch.lake.read(EPISODES, batch_id=batch.batch_id).to_dicts()
    by_id = {row["episode_id"]: row for row in stored}
    unread = [member for member in batch.members if member["episode_id"] not in by_id]
    progress.begin("episodes", len(unread))
    # One batch at a time, with every core, so that the first reaches its model soon.
    with coordinator.lock({"episodes"}), decoder_threads() as threads:
        for member, (row, warnings) in zip(unread, threads.map(_read, unread), strict=True):
            coordinator.raise_if_cancelled()
            by_id[member["episode_id"]] = row
            if row["status"] == "missing":
                batch.require_source()
            for warning in warnings:
                progress.warn(f"{member['episode_id']}: {warning}")
            progress.episode_done()
    rows = [by_id[member["episode_id"]] for member in batch.members]
    forgotten = forgotten_revisions(batch.lake, filter(None, (r.get("revision") for r in rows)))
    rows = [_refused(r["episode_id"]) if r.get("revision") in forgotten else r for r in rows]
    revisions = {row["episode_id"]: row["revision"] for row in rows if row.get("revision")}
    if ids := follow_moved_videos(batch, revisions):
        progress.warn(
            f"The metadata imported for {count(len(ids), 'episode id')}, such as {ids[0]}, no "
            "longer applies: the id has another video now."
        )
    output = batch.write(EPISODES, "episodes", EPISODES_VERSION, rows)
    apply_imports(batch)  # An episode that joins a new batch with the same video keeps its imports.
    return output


def _read(arrival: Row) -> tuple[Row, list[str]]:
    """Return an episode's row, and what to warn the user of."""
    episode_id = arrival["episode_id"]
    try:
        if arrival["error"]:
            raise EpisodeError("unreadable", arrival["error"])
        recording = read_recording(episode_id, arrival["task"], stored_tracks(arrival))
    except EpisodeError as error:
        return {"episode_id": episode_id, "status": error.status, "error": str(error)}, []
    return episode_row(recording), list(_warnings(recording))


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
