"""People's reviews, as references. Nothing that only the model said is among them."""

from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.errors import UsageError
from flora_assets.evaluation.references import References
from flora_assets.ingest.batch import find_recordings
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND


def read_reviews(lake: Lake, label: str) -> References:
    reviews = lake.read(REVIEWS)
    corrections, references = by_revision(reviews), {}
    for _, recording in find_recordings(lake, set(reviews["episode_id"])):
        own = corrections.pop(recording.revision, Corrections())
        rows = _rows(own, label, recording.clock.duration / SECOND)
        if rows or (own.is_complete and label == "segments"):
            references[recording.episode_id] = rows
    return references


def _rows(own: Corrections, label: str, duration_s: float) -> list[Row]:
    if label == "rubric":
        raise UsageError("Reviews hold no rubric grades: pass a file as --references.")
    if label == "outcome":
        return [{"score": row["score"], "quality_label": None} for row in own.outcome([])]
    if label == "dense":
        return [run for run in own.runs([], duration_s) if run["quality"]]
    # Elsewhere, an action that nobody looked at would count as the model's invention.
    actions = own.actions([]) if own.is_complete else []
    return [action for action in actions if action["caption"] or label == "segments"]
