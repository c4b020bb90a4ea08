"""Saving a reviewer's edits, in order."""

from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from flora_assets.curation.corrections import by_edit, is_on_actions
from flora_assets.errors import UsageError
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.table import Row
from flora_assets.review.edit_rows import edit_rows
from flora_assets.review.episode import EpisodeReview
from flora_assets.review.messages import Edit, Edits


class ConflictError(Exception):
    """The episode has changed since the page read it."""


def with_list(episode: EpisodeReview, rows: list[Row]) -> list[Row]:
    """On the first edit of an episode's actions, keep the model's as the reviewer found them."""
    is_first = episode.corrections.listed is None and any(map(is_on_actions, rows))
    first, *others = (row | {"listed": None} for row in rows)  # A redo copies its rows.
    return [first | {"listed": episode.said if is_first else None}, *others]


def save(episode: EpisodeReview, edit: Edit, reviewer: str) -> None:
    """Append the edit to `reviews`, or raise `ConflictError` if the episode has changed."""
    for reason in save_all(episode, Edits(state=edit.state, edits=[edit]), reviewer).values():
        raise UsageError(reason)


def save_all(episode: EpisodeReview, sent: Edits, reviewer: str) -> dict[int, str]:
    """Append edits in one commit, and return why any was refused, by its place in the list.

    An edit that is saved already is passed over. Raises `ConflictError` if the episode has changed.
    """
    if sent.reviewer not in (None, reviewer):
        raise UsageError(f"This tab is {sent.reviewer}'s, but you are now {reviewer}. Reload it.")
    recording, saved = episode.recording, by_edit(episode.corrections.history)
    new = {place: edit for place, edit in enumerate(sent.edits) if edit.edit_id not in saved}
    if new and sent.state != episode.state:
        raise ConflictError
    common = {
        "recording_id": recording.recording_id,
        "revision": recording.revision,
        "reviewer": reviewer,
        "reviewed_at": datetime.now(UTC),
        "batch_id": episode.batch.batch_id,
        "queue": sent.queue,
    }
    edited, rows, refused = episode, list[Row](), {}
    for place, edit in new.items():
        own = common | {"sequence": edited.corrections.sequence + 1, "edit_id": edit.edit_id}
        try:
            made = [{"change": edit.change} | row | own for row in edit_rows(edited, edit)]
        except UsageError as error:
            refused[place] = str(error)
            continue
        rows += REVIEWS.frame(with_list(edited, made)).to_dicts()
        history = [*episode.corrections.history, *rows]
        edited = replace(episode, corrections=replace(episode.corrections, history=history))

    def rows_if_unchanged(reviews: pl.LazyFrame) -> list[Row]:
        is_later = pl.col("sequence") > episode.corrections.sequence
        if rows and reviews.filter(is_later, revision=recording.revision).collect().height:
            raise ConflictError
        return rows

    episode.batch.lake.append_if_unchanged(REVIEWS, rows_if_unchanged)
    return refused
