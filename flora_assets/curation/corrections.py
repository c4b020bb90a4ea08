"""Applying reviewers' corrections of one recording on top of the model's current labels."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import polars as pl

from flora_assets.labels.answer_parsing import Variant
from flora_assets.labels.dense import with_progress
from flora_assets.labels.matching import Interval, match, tiou
from flora_assets.lake.table import Row

span = itemgetter("start_s", "end_s")
_SAME_ACTION_OVERLAP = 0.5


@dataclass(frozen=True)
class Corrections:
    """The review history of one recording."""

    history: Sequence[Row] = ()
    """Rows of `reviews`, oldest first."""

    @property
    def sequence(self) -> int:
        """The sequence number of the latest edit, or 0 if there is none."""
        return max((row["sequence"] for row in self.history), default=0)

    def standing(self, *labels: str) -> list[Row]:
        """Return the corrections that have not been undone, for these labels or for all."""
        undone = {row["undoes"] for row in self.history}
        rows = (row for row in self.history if row["sequence"] not in undone and row["label"])
        return [row for row in rows if not labels or row["label"] in labels]

    @property
    def is_complete(self) -> bool:
        """Whether a reviewer has accepted the whole episode, so that it has no other actions."""
        return bool(self.standing("episode"))

    def edits(self, *labels: str) -> dict[str, list[Row]]:
        """Return the rows of each standing edit, by its id, oldest first."""
        return by_edit(self.standing(*labels))

    def actions(self, model_rows: Sequence[Row]) -> list[Row]:
        """Return the reviewers' actions plus the model's that they do not replace, sorted.

        The edits are applied in order, and none brings back what an earlier one has hidden.
        """
        own, spared, claimed = dict[str, Row](), dict[str, Row](), list[Interval]()
        kept = [] if self.is_complete else list(model_rows)
        for rows in self.edits("action").values():
            old = {each["segment_id"]: each for row in rows for each in row["replaced"]}
            beside = {each["segment_id"]: each for row in rows for each in row["spared"]}
            new = {row["segment_id"]: _own_action(row) for row in rows if row["segment_id"]}
            own = {id_: each for id_, each in own.items() if id_ not in old} | new
            spared = {id_: each for id_, each in (spared | beside).items() if id_ not in old}
            claimed += (edited := [span(each) for each in (*old.values(), *new.values())])
            kept = [each for each in kept if each["segment_id"] not in old | new]
            superseded = _superseded(list(map(span, kept)), claimed, [*map(span, spared.values())])
            kept = [
                each
                for each, is_superseded in zip(kept, superseded, strict=True)
                if not (is_superseded and _covered_share(span(each), edited))
                or each["segment_id"] in beside
            ]
        return sorted([*own.values(), *kept], key=itemgetter("start_s", "end_s", "segment_id"))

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


def _own_action(row: Row) -> Row:
    return {
        **{name: row[name] for name in ("segment_id", "start_s", "end_s", "caption")},
        "status": "ok" if row["caption"] else "no_caption",
        "is_uncertain": False,
        "is_reviewed": True,
    }


def _superseded(
    actions: list[Interval], claimed: list[Interval], spared: list[Interval]
) -> list[bool]:
    """Return whether reviewed intervals (`claimed`) cover each model action by half or more.

    This matters after relabeling, when the model's actions have new ids. An action does not count
    if it is more like one that a reviewer left in place (`spared`), such as the other hand's.
    """
    to_spared, to_claimed = tiou(actions, spared), tiou(actions, claimed)
    pairs = match(actions, spared, _SAME_ACTION_OVERLAP, lambda i, j: to_spared[i, j])
    successors = {i for i, j in pairs if to_spared[i, j] > to_claimed[i].max()}
    return [
        i not in successors and _covered_share(action, claimed) >= _SAME_ACTION_OVERLAP
        for i, action in enumerate(actions)
    ]


def _covered_share(interval: Interval, others: Iterable[Interval]) -> float:
    (start, end), covered = interval, 0.0
    reached = start
    for first, last in sorted(others):
        covered += max(0, min(last, end) - max(first, reached))
        reached = max(reached, last)
    return covered / (end - start)
