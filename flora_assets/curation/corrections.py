"""People's corrections of one recording, laid over whatever the model says now."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import polars as pl

from flora_assets.labels.dense import PROGRESS_A_SECOND
from flora_assets.labels.matching import Interval, match, tiou
from flora_assets.lake.table import Row

span = itemgetter("start_s", "end_s")
_SAME_ACTION = 0.5


@dataclass(frozen=True)
class Corrections:
    history: Sequence[Row] = ()
    """Rows of `reviews`, oldest first."""

    @property
    def sequence(self) -> int:
        return max((row["sequence"] for row in self.history), default=0)

    def standing(self, *labels: str) -> list[Row]:
        undone = {row["undoes"] for row in self.history}
        rows = (row for row in self.history if row["sequence"] not in undone and row["label"])
        return [row for row in rows if not labels or row["label"] in labels]

    @property
    def is_complete(self) -> bool:
        """Someone has vouched for the whole episode."""
        return bool(self.standing("episode"))

    def actions(self, said: Sequence[Row]) -> list[Row]:
        own, dismissed, spared = dict[str, Row](), dict[str, Row](), dict[str, Row]()
        for row in self.standing("action"):
            for old in row["replaced"]:
                if own.pop(old["segment_id"], None) is None:
                    dismissed.setdefault(old["segment_id"], old)
            spared |= {each["segment_id"]: each for each in row["spared"]}
            if row["segment_id"]:
                own[row["segment_id"]] = {
                    **{name: row[name] for name in ("segment_id", "start_s", "end_s", "caption")},
                    "status": "ok" if row["caption"] else "no_caption",
                    "is_uncertain": False,
                    "is_reviewed": True,
                }
        others = [] if self.is_complete else [a for a in said if a["segment_id"] not in dismissed]
        left = _unclaimed(
            others,
            [span(action) for action in (*own.values(), *dismissed.values())],
            [span(action) for id_, action in spared.items() if id_ not in dismissed],
        )
        return sorted([*own.values(), *left], key=itemgetter("start_s", "end_s", "segment_id"))

    def runs(self, said: Sequence[Row], duration_s: float) -> list[Row]:
        """They still tile the episode."""
        if not (painted := self.standing("dense")):
            return list(said)
        runs = list(said) or [{"start_s": 0.0, "end_s": duration_s, "quality": None}]
        for row in painted:
            start, end = span(row)
            own = {name: row[name] for name in ("start_s", "end_s", "quality", "rationale")}
            runs = [
                *(r | {"end_s": min(r["end_s"], start)} for r in runs if r["start_s"] < start),
                own | {"is_reviewed": True},
                *(r | {"start_s": max(r["start_s"], end)} for r in runs if r["end_s"] > end),
            ]
        progress = 0.0
        for run in (run for run in runs if run["quality"]):
            run["progress_start"] = progress / duration_s
            progress += PROGRESS_A_SECOND[run["quality"]] * (run["end_s"] - run["start_s"])
            run["progress_end"] = progress / duration_s
        return runs

    def outcome(self, said: Sequence[Row]) -> list[Row]:
        """One row, or none."""
        for row in self.standing("outcome")[-1:]:
            return [{"score": row["score"], "reward": (row["score"] - 1) / 4, "is_reviewed": True}]
        return list(said)


def by_revision(reviews: pl.DataFrame) -> dict[str, Corrections]:
    rows = defaultdict(list)
    for row in reviews.sort("sequence", "start_s").to_dicts():
        rows[row["revision"]].append(row)
    return {revision: Corrections(history) for revision, history in rows.items()}


def _unclaimed(actions: list[Row], claimed: list[Interval], spared: list[Interval]) -> list[Row]:
    """After relabeling, a new action gives way where a person has spoken for half of its time.

    That is, unless it is the other hand's: the successor of one that the person left standing.
    """
    spans = [span(action) for action in actions]
    likeness = tiou(spans, spared)
    successors = {i for i, _ in match(spans, spared, _SAME_ACTION, lambda i, j: likeness[i, j])}
    return [
        action
        for i, action in enumerate(actions)
        if i in successors or _covered_share(spans[i], claimed) < _SAME_ACTION
    ]


def _covered_share(interval: Interval, others: Iterable[Interval]) -> float:
    (start, end), covered = interval, 0.0
    reached = start
    for first, last in sorted(others):
        covered += max(0, min(last, end) - max(first, reached))
        reached = max(reached, last)
    return covered / (end - start)
