"""Reviews as references. Labels that no person has reviewed are left out."""

from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.errors import UsageError
from flora_assets.evaluation.references import References
from flora_assets.ingest.batch import find_recordings
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND


def read_reviews(lake: Lake, label: str) -> References:
    """Return a label's references from the lake's reviews."""
    reviews = lake.read(REVIEWS)
    corrections, references = by_revision(reviews), {}
    for _, recording in find_recordings(lake, set(reviews["episode_id"])):
        edits = corrections.pop(recording.revision, Corrections())
        rows = _rows(edits, label, recording.clock.duration / SECOND)
        if rows or (edits.is_complete and label == "segments"):
            references[recording.episode_id] = rows
    return references


def _rows(edits: Corrections, label: str, duration_s: float) -> list[Row]:
    if label == "rubric":
        raise UsageError("Reviews hold no rubric grades: pass a file as --references.")
    if label == "outcome":
        return [{"score": row["score"], "quality_label": None} for row in edits.outcome([])]
    if label == "dense":
        return [run for run in edits.runs([], duration_s) if run["quality"]]
    # Only fully reviewed episodes count: otherwise an unreviewed action would be a false positive.
    actions = edits.actions([]) if edits.is_complete else []
    return [action for action in actions if action["caption"] or label == "segments"]
