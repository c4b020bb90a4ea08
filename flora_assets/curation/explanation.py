"""Explaining why an episode's clips are in a manifest or not, using the tables that it read."""

from flora_assets.catalog.arrivals import find_arrivals, present
from flora_assets.catalog.names import Names
from flora_assets.catalog.views import connect
from flora_assets.curation.manifests import Manifest
from flora_assets.curation.mixture import OVER_QUOTA
from flora_assets.curation.screening import DUPLICATE, HELD, RANDOM_KEY, screen
from flora_assets.errors import UsageError
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

_EVER_ARRIVED = "SELECT 1 FROM stored_arrivals WHERE episode_id = ?"
_HOLDS = "SELECT DISTINCT check_name FROM holds WHERE episode_id = $id ORDER BY 1"
_KEPT_DUPLICATE = (
    "SELECT min(episode_id) AS id FROM screened WHERE stopped_by = -1 AND episode_id != $id"
)
_CLIPS = """
    SELECT segment_id, clips.start_s, end_s, caption, stopped_by
    FROM screened
    JOIN (SELECT *, {random_key} AS random_key FROM candidates) AS clips
        USING (episode_id, random_key)
    WHERE episode_id = $id ORDER BY 2, 3, 1
"""


def explain(manifest: Manifest, episode_id: str) -> list[Row]:
    """Return one row per clip, with whether it is in the manifest and why.

    For an episode that had no clips, return a single row without times.
    """
    then = manifest.lake.at(manifest.versions)  # The recipe may use the names of that time.
    views, id_then = connect(then), _id_in(then, manifest.lake, episode_id)

    def rows(query: str, **values: str) -> list[Row]:
        return list(views.sql(query, params={"id": id_then, **values}).pl().to_dicts())

    episodes = rows(
        "SELECT status, error, revision, recording_id FROM episodes WHERE episode_id = $id"
    )
    if not episodes:
        if not connect(manifest.lake).execute(_EVER_ARRIVED, [episode_id]).fetchall():
            raise UsageError(f"The lake has no episode {episode_id}.")
        return [_excluded("it had not arrived, or had left its source")]
    (episode,) = episodes
    if episode["status"] != "ok":
        return [_excluded(f"it was {episode['status']}: {episode['error'] or 'not read yet'}")]
    reasons = screen(views, manifest.recipe, episode["revision"])
    clips = rows(_CLIPS.format(random_key=RANDOM_KEY), seed=str(manifest.recipe.seed))
    if not clips:
        states = rows(
            "SELECT status FROM label_status WHERE episode_id = $id AND step = 'segments'"
        )
        status = states[0]["status"] if states else "not asked for"
        return [
            _excluded("its batch was not finished" if status == "ok" else f"no segments: {status}")
        ]
    checks = ", ".join(row["check_name"] for row in rows(_HOLDS))
    duplicate = rows(_KEPT_DUPLICATE)
    details = {HELD: f": {checks}", DUPLICATE: f": {duplicate[0]['id']}"}
    taken = manifest.lake.collect(manifest.rows().filter(recording_id=episode["recording_id"]))
    manifest_rows = {row["segment_id"]: row for row in taken.to_dicts()}
    explained = []
    for clip in clips:
        stopped_by, manifest_row = clip.pop("stopped_by"), manifest_rows.get(clip.pop("segment_id"))
        if stopped_by == -1:
            reason = OVER_QUOTA
        else:
            reason = reasons[stopped_by] + details.get(reasons[stopped_by], "")
        if manifest_row:
            reason = f"{manifest_row['split']}, at weight {manifest_row['weight']:.3g}"
        explained.append(clip | {"is_in": bool(manifest_row), "reason": reason})
    return explained


def _id_in(then: Lake, now: Lake, episode_id: str) -> str:
    """Return the id that an episode had then, or else an empty one."""
    names, (name, _, key) = Names.load(then), episode_id.partition("/")
    for arrival in find_arrivals(now, [episode_id]):
        found = then.collect(names.joined(present(then, recording_id=arrival["recording_id"])))
        return str(found["episode_id"].first() or "")
    return f"{names.names.get(Names.load(now).id_of(name) or '')}/{key}"  # It has left since.


def _excluded(reason: str) -> Row:
    return {"start_s": None, "end_s": None, "caption": None, "is_in": False, "reason": reason}
