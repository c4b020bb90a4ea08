"""Where references come from."""

from collections.abc import Callable, Iterable

import polars as pl

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.copies import same_footage
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.episode_names import EpisodeNames, require_one
from flora_assets.catalog.forget_targets import places
from flora_assets.catalog.views import connect
from flora_assets.config.checks import CheckSettings
from flora_assets.config.rows import CSV_SUFFIXES, JSON_SUFFIXES
from flora_assets.core.storage import describe_files, to_uri
from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.errors import UsageError
from flora_assets.evaluation.references import References, read_labels, settled_score
from flora_assets.evaluation.subtasks import read_subtasks
from flora_assets.labels.spec import LabelSpec, with_parts
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND

FROM_REVIEWS = "reviews"
_REVIEWED = "SELECT DISTINCT episode_id FROM reviews WHERE episode_id NOT NULL"


def locate_references(given: str) -> str:
    """Return the URI for a `--references` value. `reviews` is returned unchanged."""
    return given if given == FROM_REVIEWS else to_uri(given)


def is_file(uri: str) -> bool:
    """Return whether a URI names a CSV or JSON Lines file."""
    return uri.lower().endswith((*CSV_SUFFIXES, ".txt", *JSON_SUFFIXES))


def load_references(
    lake: Lake, uri: str, label: str, note: Callable[[str], None] = lambda text: None
) -> References:
    """Load a label's references from the reviews, a file, or a LeRobot dataset's subtasks."""
    if uri == FROM_REVIEWS:
        return read_reviews(lake, label)
    if label in ("segments", "captions") and not is_file(uri):
        return read_subtasks(lake, uri)
    for text in (file := read_labels(uri)).notes:
        note(text)
    references = _by_episode_id(lake, file.by_label.get(label, {}))
    _require_current_ids(lake, uri, references)
    return references


def _by_episode_id(lake: Lake, references: References) -> References:
    """Read names and outcomes as an import does. A name that the lake does not know stays."""
    datasets, found = load_datasets(lake), dict[str, list[Row]]()
    ids = connect(lake).sql("SELECT episode_id FROM episodes").fetchall() if datasets else []
    known = EpisodeNames(id_ for (id_,) in ids)
    for name, rows in references.items():
        require_one(name, matches := known.matches(name) or [name], "add a column dataset")
        if (id_ := matches[0]) in found:
            raise UsageError(f"{id_} is named in two ways, such as by its id and by its key.")
        dataset = datasets.get(id_.partition("/")[0])
        limit = (dataset.checks if dataset else CheckSettings()).success_score
        found[id_] = [
            row
            | {"episode_id": id_}
            | ({"score": settled_score(row, limit)} if "score" in row else {})
            for row in rows
        ]
    return found


def _require_current_ids(lake: Lake, uri: str, ids: Iterable[str]) -> None:
    """Raise if one of these ids has passed to another video since the file was saved."""
    rows = lake.collect(places(lake).filter(pl.col("episode_id").is_in(set(ids))))
    saved_at, rows = describe_files([uri])[uri].modified, rows.drop_nulls("revision")
    newer = rows.filter("is_there", pl.col("written_at") > saved_at)
    moves = newer.join(rows, "episode_id").select("episode_id", "revision", "revision_right")
    footage = same_footage(lake, set(moves["revision"]))
    if moved := sorted(id_ for id_, now, before in moves.rows() if before not in footage[now]):
        raise UsageError(
            f"{moved[0]} has become another video since {uri} was saved. "
            "Give the file today's ids, and save it again."
        )


def read_reviews(lake: Lake, label: str) -> References:
    """Return a label's references from the reviews. What no person has reviewed is left out."""
    reviews = lake.read(REVIEWS)
    corrections, references, datasets = by_revision(reviews), {}, load_datasets(lake)
    ids = [id_ for (id_,) in connect(lake.trial(None)).sql(_REVIEWED).fetchall()]
    for batch_id, recording in find_recordings(lake, ids):
        edits = corrections.pop(recording.revision, Corrections())
        dataset = datasets[recording.episode_id.partition("/")[0]]
        dataset = dataset.for_group(batch_id, {str(recording.recording_id)})
        specs = [dataset.specs[step] for step in dataset.steps]
        rows = _rows(edits, label, recording.clock.duration / SECOND, specs)
        if rows or (edits.is_complete and label == "segments"):
            references[recording.episode_id] = rows
    return references


def _rows(edits: Corrections, label: str, duration_s: float, specs: list[LabelSpec]) -> list[Row]:
    variants = [spec.variant for spec in specs if spec.variant and spec.label in with_parts(label)]
    if label == "rubric":
        graded = ((rubric["name"], edits.step_scores(rubric)) for rubric in variants)
        return [{"rubric": name, "step_scores": own} for name, own in graded if None not in own]
    if label == "answers":
        return [
            {"question": question["name"], "segment_id": segment_id, "value": value}
            for question in variants
            for segment_id, value in edits.answers(question).items()
        ]
    if label == "outcome":
        return [{"score": row["score"], "quality_label": None} for row in edits.outcome([])]
    if label == "dense":
        return [run for run in edits.runs([], duration_s) if run["quality"]]
    # Only fully reviewed episodes count: otherwise an unreviewed action would be a false positive.
    actions = edits.actions([]) if edits.is_complete else []
    return [action for action in actions if action["caption"] or label == "segments"]
