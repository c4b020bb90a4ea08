"""Turning a reviewer's edit into rows of the `reviews` table."""

from datetime import UTC, datetime
from typing import Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, field_validator

from flora_assets.curation.corrections import span
from flora_assets.errors import UsageError
from flora_assets.identity import digest
from flora_assets.labels.captions import MAX_CHARACTERS
from flora_assets.lake.review_tables import ACTION, REVIEWS
from flora_assets.lake.table import Row
from flora_assets.review.episode import EpisodeReview

_ACTION_COLUMNS = [field.name for field in ACTION.fields]
_ACTIONS_NEEDED = {"accept": 1, "caption": 1, "boundary": 1, "split": 1, "delete": 1, "merge": 2}


class ConflictError(Exception):
    """The episode has changed since the page read it."""


class Edit(BaseModel):
    """One change that a reviewer made on the episode page."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    state: str
    """The episode's `state` when the page read it."""
    change: Literal[
        "accept", "caption", "boundary", "split", "merge", "add", "delete", "quality", "outcome",
        "undo",
    ]  # fmt: skip
    segment_ids: list[str] = Field(default_factory=list)
    """The actions to change. Leave it empty to accept the whole episode."""
    start_s: float = 0
    """The start of the interval or, for a split, the time to split at."""
    end_s: float = 0
    caption: str = Field("", max_length=MAX_CHARACTERS)
    quality: Literal[1, 2, 3] | None = None
    score: Literal[1, 2, 3, 4, 5] | None = None

    @field_validator("caption")
    @classmethod
    def _one_line(cls, caption: str) -> str:
        return " ".join(caption.split())


def save(episode: EpisodeReview, edit: Edit, reviewer: str) -> None:
    """Append the edit to `reviews`, or raise `ConflictError` if the episode has changed."""
    recording, last_sequence = episode.recording, episode.corrections.sequence
    common = {
        "episode_id": recording.episode_id,
        "revision": recording.revision,
        "sequence": last_sequence + 1,
        "change": edit.change,
        "reviewer": reviewer,
        "reviewed_at": datetime.now(UTC),
        "batch_id": episode.batch.batch_id,
    }

    def rows_if_unchanged(reviews: pl.LazyFrame) -> list[Row]:
        later = reviews.filter(pl.col("sequence") > last_sequence, revision=recording.revision)
        if edit.state != episode.state or later.collect().height:
            raise ConflictError
        return [row | common for row in _rows(episode, edit)]

    episode.batch.lake.append_if_unchanged(REVIEWS, rows_if_unchanged)


def _rows(episode: EpisodeReview, edit: Edit) -> list[Row]:
    whole = {"start_s": 0.0, "end_s": episode.duration_s}
    if edit.change == "undo":
        if not (in_effect := episode.corrections.standing()):
            raise UsageError("There is nothing to undo.")
        return [{"undoes": in_effect[-1]["sequence"]}]
    if edit.change == "outcome":
        return [whole | {"label": "outcome", "score": _required(edit.score, "score")}]
    if edit.change == "quality":
        interval = _interval(episode, edit.start_s, edit.end_s)
        return [interval | {"label": "dense", "quality": _required(edit.quality, "quality")}]
    if edit.change == "accept" and not edit.segment_ids:
        return [whole | row for row in _accept_all(episode)]
    actions = {row["segment_id"]: row for row in episode.reviewed.actions.to_dicts()}
    old = sorted((actions[id_] for id_ in set(edit.segment_ids) & set(actions)), key=span)
    if len(old) != (needed := _ACTIONS_NEEDED.get(edit.change, 0)):
        raise UsageError(f"To {edit.change} takes {needed} of the episode's actions.")
    return [_action_row(episode, old, new) for new in _new_actions(episode, edit, old)]


def _new_actions(episode: EpisodeReview, edit: Edit, old: list[Row]) -> list[Row]:
    def new(start: float, end: float, caption: str | None) -> Row:
        interval = _interval(episode, start, end)
        seed = episode.recording.revision, episode.corrections.sequence, interval
        return interval | {"segment_id": digest(*seed, length=20), "caption": caption}

    if edit.change == "add":
        return [new(edit.start_s, edit.end_s, edit.caption or None)]
    first = {name: old[0][name] for name in _ACTION_COLUMNS}
    (start, end), caption = span(first), first["caption"]
    match edit.change:
        case "caption":
            if not edit.caption:
                raise UsageError("A caption cannot be empty. Delete the action instead.")
            return [first | {"caption": edit.caption}]
        case "boundary":
            return [new(edit.start_s, edit.end_s, caption)]
        case "split":
            if not start < edit.start_s < end:
                raise UsageError("To split an action, move the playhead inside it.")
            return [new(start, edit.start_s, caption), new(edit.start_s, end, caption)]
        case "merge":
            return [new(start, max(end, old[1]["end_s"]), caption or old[1]["caption"])]
        case "delete":
            return [first | {"segment_id": None, "caption": None}]
    return [first]


def _action_row(episode: EpisodeReview, old: list[Row], new: Row) -> Row:
    replaced = [{name: action[name] for name in _ACTION_COLUMNS} for action in old]
    spared = episode.reviewed.actions.filter(
        ~pl.col("is_reviewed"),
        ~pl.col("segment_id").is_in([action["segment_id"] for action in old]),
        pl.col("start_s") < max(action["end_s"] for action in (*old, new)),
        pl.col("end_s") > min(action["start_s"] for action in (*old, new)),
    )
    others = spared.select(_ACTION_COLUMNS).to_dicts()
    return new | {"label": "action", "replaced": replaced, "spared": others}


def _accept_all(episode: EpisodeReview) -> list[Row]:
    """Return the rows that accept every unreviewed label. Unknown quality stays unknown."""
    reviewed, is_unreviewed = episode.reviewed, ~pl.col("is_reviewed")
    actions = reviewed.actions.filter(is_unreviewed).select(_ACTION_COLUMNS).to_dicts()
    runs = reviewed.runs.filter(is_unreviewed).select("start_s", "end_s", "quality", "rationale")
    scores = reviewed.outcomes.filter(is_unreviewed)["score"].drop_nulls()
    return [
        {"label": "episode"},
        *(action | {"label": "action", "replaced": [action], "spared": []} for action in actions),
        *(run | {"label": "dense"} for run in runs.drop_nulls("quality").to_dicts()),
        *({"label": "outcome", "score": score} for score in scores),
    ]


def _interval(episode: EpisodeReview, start: float, end: float) -> Row:
    start, end = round(max(0, start), 6), round(min(end, episode.duration_s), 6)
    if start >= end:
        raise UsageError("An interval must end after it starts, within the episode.")
    return {"start_s": start, "end_s": end}


def _required(value: int | None, name: str) -> int:
    if value is None:
        raise UsageError(f"This edit needs a {name}.")
    return value
