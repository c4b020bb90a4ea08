"""Reading a batch's episodes: hashing their video, and finding their clocks and cameras."""

from flora_assets.context import RunContext
from flora_assets.errors import EpisodeError
from flora_assets.ingest.batch import Batch, StepOutput, episode_row, stored_tracks
from flora_assets.ingest.forgotten import forgotten_revisions
from flora_assets.ingest.imports import apply_imports
from flora_assets.lake.table import Row
from flora_assets.lake.tables import EPISODES
from flora_assets.sources.frames import decoder_threads, read_recording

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
        for member, row in zip(unread, threads.map(_read, unread), strict=True):
            coordinator.raise_if_cancelled()
            by_id[member["episode_id"]] = row
            if row["status"] == "missing":
                batch.require_source()
            if mismatch := _length_mismatch(member, row):
                progress.warn(mismatch)
            progress.episode_done()
    rows = [by_id[member["episode_id"]] for member in batch.members]
    forgotten = forgotten_revisions(batch.lake, filter(None, (r.get("revision") for r in rows)))
    rows = [_refused(r["episode_id"]) if r.get("revision") in forgotten else r for r in rows]
    output = batch.write(EPISODES, "episodes", EPISODES_VERSION, rows)
    apply_imports(batch)  # An episode that joins a new batch with the same video keeps its imports.
    return output


def _read(arrival: Row) -> Row:
    try:
        if arrival["error"]:
            raise EpisodeError("unreadable", arrival["error"])
        return episode_row(
            read_recording(arrival["episode_id"], arrival["task"], stored_tracks(arrival))
        )
    except EpisodeError as error:
        return {"episode_id": arrival["episode_id"], "status": error.status, "error": str(error)}


def _refused(episode_id: str) -> Row:
    error = (
        "the lake has forgotten this video under another name, so it is not labeled. "
        "`flora lake forget` removes its new name too"
    )
    return {"episode_id": episode_id, "status": "forgotten", "error": error}


def _length_mismatch(arrival: Row, row: Row) -> str | None:
    declared = arrival["tracks"][0]["declared_s"] if row["status"] == "ok" else None
    if not declared or abs(declared - row["duration_s"]) <= max(0.25, 0.05 * declared):
        return None
    return (
        f"{arrival['episode_id']}: its stated length is {declared:.2f} s but its video lasts "
        f"{row['duration_s']:.2f} s; using the video's"
    )
