"""Applying reviewers' corrections of one recording on top of the model's current labels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import polars as pl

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

    def actions(self, model_rows: Sequence[Row]) -> list[Row]:
        """Return the reviewers' actions plus the model's that they do not replace, sorted."""
        corrected, dismissed, spared = dict[str, Row](), dict[str, Row](), dict[str, Row]()
        for row in self.standing("action"):
            for old in row["replaced"]:
                if corrected.pop(old["segment_id"], None) is None:
                    dismissed.setdefault(old["segment_id"], old)
            spared |= {each["segment_id"]: each for each in row["spared"]}
            if row["segment_id"]:
                corrected[row["segment_id"]] = {
                    **{name: row[name] for name in ("segment_id", "start_s", "end_s", "caption")},
                    "status": "ok" if row["caption"] else "no_caption",
                    "is_uncertain": False,
                    "is_reviewed": True,
                }
        others = (
            [] if self.is_complete else [a for a in model_rows if a["segment_id"] not in dismissed]
        )
        kept = _drop_superseded(
            others,
            [span(action) for action in (*corrected.values(), *dismissed.values())],
            [span(action) for id_, action in spared.items() if id_ not in dismissed],
        )
        return sorted(
            [*corrected.values(), *kept], key=itemgetter("start_s", "end_s", "segment_id")
        )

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


def by_revision(reviews: pl.DataFrame) -> dict[str, Corrections]:
    """Group the rows of `reviews` by the revision of their recording."""
    rows = defaultdict(list)
    for row in reviews.sort("sequence", "start_s").to_dicts():
        rows[row["revision"]].append(row)
    return {revision: Corrections(history) for revision, history in rows.items()}


def _drop_superseded(
    actions: list[Row], claimed: list[Interval], spared: list[Interval]
) -> list[Row]:
    """Drop the model's actions that reviewed intervals (`claimed`) cover by half or more.

    This matters after relabeling, when the model's actions have new IDs. An action is kept if it
    matches one that the reviewer left in place (`spared`), such as the other hand's.
    """
    spans = [span(action) for action in actions]
    overlaps = tiou(spans, spared)
    successors = {
        i for i, _ in match(spans, spared, _SAME_ACTION_OVERLAP, lambda i, j: overlaps[i, j])
    }
    return [
        action
        for i, action in enumerate(actions)
        if i in successors or _covered_share(spans[i], claimed) < _SAME_ACTION_OVERLAP
    ]


def _covered_share(interval: Interval, others: Iterable[Interval]) -> float:
    (start, end), covered = interval, 0.0
    reached = start
    for first, last in sorted(others):
        covered += max(0, min(last, end) - max(first, reached))
        reached = max(reached, last)
    return covered / (end - start)
