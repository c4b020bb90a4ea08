"""Applying reviewers' corrections of one recording on top of the model's current labels."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import polars as pl

from flora_assets.labels.answer_parsing import Variant
from flora_assets.labels.dense import with_progress
from flora_assets.lake.review_tables import SECOND_OPINION, span
from flora_assets.lake.table import Row

_FROM_GRIPS = ("origin", "hand", "event")
content = itemgetter("start_s", "end_s", "caption")


@dataclass(frozen=True)
class Corrections:
    """The review history of one recording."""

    history: Sequence[Row] = ()
    """Rows of `reviews`, oldest first."""
    blind_reviewer: str | None = None
    """With one, only their second opinion counts. Without one, no second opinion does."""

    @property
    def sequence(self) -> int:
        """The sequence number of the latest edit, or 0 if there is none."""
        return max((row["sequence"] for row in self.history), default=0)

    @property
    def counted(self) -> list[Row]:
        """The rows of the history that are, or were, applied."""
        return [row for row in self.history if blind_reviewer(row) == self.blind_reviewer]

    def standing(self, *labels: str) -> list[Row]:
        """Return the corrections that have not been undone, for these labels or for all."""
        undone = {row["undoes"] for row in self.history}
        rows = (row for row in self.counted if row["sequence"] not in undone and row["label"])
        return [row for row in rows if not labels or row["label"] in labels]

    @property
    def on_actions(self) -> list[Row]:
        """The standing corrections that are about actions, since the model's were last taken."""
        taken = max((row["sequence"] for row in self.standing("list")), default=0)
        return [row for row in self.standing() if row["sequence"] > taken and is_on_actions(row)]

    @property
    def listed(self) -> list[Row] | None:
        """The model's actions as reviewers found them. None if the episode follows the model."""
        last = max((row["sequence"] for row in self.on_actions), default=0)
        rows = (row for row in reversed(self.counted) if row["sequence"] <= last)
        return next((row["listed"] for row in rows if row["listed"] is not None), None)

    @property
    def is_complete(self) -> bool:
        """Whether a reviewer has accepted the whole episode, so that it has no other actions."""
        return any(row["label"] == "episode" for row in self.on_actions)

    @property
    def reviewed_steps(self) -> set[str]:
        """The labels that reviewers have judged, with the name of any rubric or question."""
        return {":".join(filter(None, (row["label"], row["name"]))) for row in self.standing()}

    def edits(self, *labels: str) -> dict[str, list[Row]]:
        """Return the rows of each standing edit, by its id, oldest first."""
        return by_edit(self.standing(*labels))

    def actions(self, model_rows: Sequence[Row]) -> list[Row]:
        """Return the episode's actions in order. Once reviewed, they no longer follow the model."""
        listed = model_rows if self.listed is None else self.listed
        actions = {each["segment_id"]: {"is_reviewed": False} | each for each in listed}
        for rows in by_edit(row for row in self.on_actions if row["label"] == "action").values():
            old = [actions.pop(each["segment_id"], each) for each in _replaced(rows)]
            actions |= {r["segment_id"]: _own_action(r, old) for r in rows if r["segment_id"]}
        return sorted(actions.values(), key=itemgetter("start_s", "end_s", "segment_id"))

    def differs_from(self, model_rows: Sequence[Row]) -> bool:
        """Return whether these actions are others than those that reviewers found."""
        listed = self.listed
        return listed is not None and set(map(content, listed)) != set(map(content, model_rows))

    def runs(self, model_rows: Sequence[Row], duration_s: float) -> list[Row]:
        """Return the dense quality runs with corrections applied. They still tile the episode."""
        if not (edits := self.standing("dense")):
            return list(model_rows)
        runs = list(model_rows) or [{"start_s": 0.0, "end_s": duration_s, "quality": None}]
        for row in edits:
            start, end = span(row)
            corrected = {name: row[name] for name in ("start_s", "end_s", "quality", "rationale")}
            runs = [
                *(r | {"end_s": min(r["end_s"], start)} for r in runs if r["start_s"] < start),
                corrected | {"is_reviewed": True},
                *(r | {"start_s": max(r["start_s"], end)} for r in runs if r["end_s"] > end),
            ]
        return with_progress(runs, duration_s)

    def outcome(self, model_rows: Sequence[Row]) -> list[Row]:
        """Return the latest corrected outcome, or else the model's. There is at most one row."""
        for row in self.standing("outcome")[-1:]:
            return [{"score": row["score"], "reward": (row["score"] - 1) / 4, "is_reviewed": True}]
        return list(model_rows)

    def step_scores(self, rubric: Variant) -> list[float | None]:
        """Return the latest points that reviewers gave each step, or None where they gave none."""
        scores: list[float | None] = [None] * len(rubric["steps"])
        for row in self._about("rubric", rubric):
            pairs = zip(scores, row["step_scores"], strict=True)
            scores = [old if new is None else new for old, new in pairs]
        return scores

    def answers(self, question: Variant) -> dict[str | None, str]:
        """Return the reviewers' latest answers, by action. An episode's has the key None."""
        return {row["segment_id"]: row["value"] for row in self._about("answers", question)}

    def _about(self, label: str, variant: Variant) -> list[Row]:
        return [row for row in self.standing(label) if json.loads(row["definition"]) == variant]


def blind_reviewer(row: Row) -> str | None:
    """Return who made a review, if it is a second opinion."""
    return row["reviewer"] if row["queue"] == SECOND_OPINION else None


def is_on_actions(row: Row) -> bool:
    """Return whether a review changes or accepts actions, or answers a question about one."""
    return row.get("label") in ("action", "episode") or bool(row.get("segment_id"))


def by_edit(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Group one recording's reviews by edit. An edit without an id goes by its sequence."""
    edits = defaultdict(list)
    for row in rows:
        edits[row.get("edit_id") or str(row["sequence"])].append(row)
    return dict(edits)


def by_revision(reviews: pl.DataFrame) -> dict[str, Corrections]:
    """Group the rows of `reviews` by the revision of their recording."""
    rows = defaultdict(list)
    for row in reviews.sort("sequence", "start_s").to_dicts():
        rows[row["revision"]].append(row)
    return {revision: Corrections(history) for revision, history in rows.items()}


def _replaced(rows: list[Row]) -> Iterable[Row]:
    return {each["segment_id"]: each for row in rows for each in row["replaced"]}.values()


def _own_action(row: Row, old: list[Row]) -> Row:
    """What the grips showed holds for as long as the caption stays."""
    ids = {each["segment_id"] for each in row["replaced"]}
    alike = (e for e in old if e["segment_id"] in ids and e["caption"] == row["caption"])
    before = next(alike, {})
    return {
        **{name: before.get(name) for name in _FROM_GRIPS},
        **{name: row[name] for name in ("segment_id", "start_s", "end_s", "caption")},
        "status": "ok" if row["caption"] else "no_caption",
        "is_uncertain": False,
        "is_reviewed": True,
    }
