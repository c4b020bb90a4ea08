"""Filtering and paging the episode list."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, ConfigDict, Field

from flora_assets.curation.corrections import Corrections
from flora_assets.lake.review_tables import SECOND_OPINION
from flora_assets.lake.table import Row
from flora_assets.review.index import IndexSnapshot
from flora_assets.review.marking import varied_episodes

PAGE = 24


@dataclass(frozen=True)
class Queue:
    """A review queue: the episodes that meet a SQL condition."""

    title: str
    meaning: str
    condition: str
    order: str = "dataset, number, episode_id"


QUEUES = {
    "all": Queue("All episodes", "", "true"),
    "marking": Queue(
        "Worth marking",
        "Mark each one's steps and accept it, and `flora label --from-examples` does the rest. "
        "Varied episodes come first, then those that the examples are unsure of.",
        "is_complete IS NOT true AND (unsure NOTNULL OR (is_imported IS NOT true "
        "AND list_contains($varied::TEXT[], episode_id)))",
        "coalesce(list_position($varied::TEXT[], episode_id), 1e9), dataset, number, episode_id",
    ),
    "checks": Queue(
        "Failed checks", "A check failed on the episode or its batch.", "failed_checks IS NOT NULL"
    ),
    "scan": Queue(
        "Found by the scan",
        "A faulty camera or signal, long idle time, a copy, or an unusual episode.",
        "len(reasons) > 0",
    ),
    "uncertain": Queue(
        "Uncertain outcomes",
        "The likeliest score has under 60% of the probability.",
        "probability < 0.6 AND reviewed_score IS NULL",
    ),
    "conflicts": Queue(
        "Outcome against dense",
        "A success with a failure in it, or a failure in which nothing went wrong.",
        "(score >= success_score AND worst_quality = 1) OR (score <= 2 AND worst_quality = 3)",
    ),
    "random": Queue(
        "Random outcomes",
        "Score them in this order, as far as you like, and `flora compare` corrects the model.",
        "status = 'ok'",
        "md5_number_lower(revision), episode_id",
    ),
    SECOND_OPINION: Queue(
        "Second opinion",
        "Others have reviewed these. You see none of that, and your edits only measure agreement.",
        "wants_opinion",
        "md5_number_lower(revision), episode_id",
    ),
    "seams": Queue(
        "Unresolved seams",
        "Two windows disagree about an action.",
        "has_unresolved_seam AND is_complete IS NOT true",
    ),
}
DIFF = Queue(
    "Diff",
    "The trial's labels differ, most first.",
    "episode_id IN (SELECT unnest($differing::TEXT[]))",
    "list_position($differing::TEXT[], episode_id), episode_id",
)
_CONDITIONS = {
    "dataset": "dataset = $dataset",
    "batch": "batch_id = $batch",
    "skill": "episode_id IN (SELECT episode_id FROM actions WHERE skill = $skill)",
    "search": """(
        episode_id IN (
            SELECT episode_id FROM actions WHERE contains(searched, lower($search))
            UNION SELECT episode_id FROM rationales WHERE contains(searched, lower($search))
        )
        OR contains(lower(episode_id), lower($search)) OR contains(lower(task), lower($search))
    )""",
}
_OUTCOMES = {
    "success": "score >= success_score",
    "partial": "score >= 3 AND score < success_score",
    "failure": "score <= 2 AND score < success_score",
    "unscored": "score IS NULL",
}
# Corrections are joined at query time, because the index may lag behind them.
_REVIEWED = """
    SELECT listing.* REPLACE (coalesce(reviewed_score, score) AS score),
           reviewed_score, is_complete, reasons, wants_opinion,
           is_complete AND list_has_all(reviewed_steps, coalesce(judged_steps, [])) AS is_accepted
    FROM listing LEFT JOIN reasons USING (episode_id) LEFT JOIN (
        SELECT unnest($revisions::VARCHAR[]) AS revision, unnest($scores::INT[]) AS reviewed_score,
               unnest($complete::BOOL[]) AS is_complete, unnest($wanted::BOOL[]) AS wants_opinion,
               unnest($steps::TEXT[][]) AS reviewed_steps
    ) USING (revision)
"""
_REVIEWS = {"open": "is_accepted IS NULL", "edited": "NOT is_accepted", "accepted": "is_accepted"}
_SUMMARIES = """
    SELECT episode_id, count(*) AS actions,
           first(caption ORDER BY NOT contains(searched, lower($search)), start_s) AS caption
    FROM actions WHERE episode_id IN (SELECT unnest($ids::TEXT[])) GROUP BY 1
"""


class Filters(BaseModel):
    """The episode list's filters and page number, from the URL."""

    model_config = ConfigDict(str_strip_whitespace=True)

    queue: Literal[
        "all", "marking", "checks", "scan", "uncertain", "conflicts", "random", "second", "seams",
        "sample",
    ] = "all"  # fmt: skip
    search: str = Field("", max_length=1000)
    dataset: str = ""
    batch: str = ""
    skill: str = ""
    outcome: Literal["", "success", "partial", "failure", "unscored"] = ""
    review: Literal["", "open", "edited", "accepted"] = ""
    trial: str = ""
    """In place of a queue, list the episodes on which this trial differs."""
    against: str = ""
    page: int = Field(1, ge=1, le=10**9)

    @property
    def chosen_queue(self) -> Queue:
        """The queue that is listed. The sample has none, since it lists actions."""
        return DIFF if self.trial else QUEUES.get(self.queue, QUEUES["all"])

    def query(self, **changes: object) -> str:
        """Return the filters as a URL query string, with these changes applied."""
        return urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


def last_page(total: int) -> int:
    """Return the number of pages that list this many rows."""
    return max(1, math.ceil(total / PAGE))


class EpisodeList:
    """Queries on the episode index, with the latest corrections applied."""

    def __init__(
        self,
        index: IndexSnapshot,
        corrections: dict[str, Corrections],
        differing: Sequence[str] = (),
        reviewer: str = "",
    ) -> None:
        self._index, self._differing = index, list(differing)
        edited = {revision: each for revision, each in corrections.items() if each.standing()}
        self._reviews = {
            "revisions": list(edited),
            "scores": [each.outcome([{"score": None}])[0]["score"] for each in edited.values()],
            "complete": [each.is_complete for each in edited.values()],
            "steps": [sorted(each.reviewed_steps) for each in edited.values()],
            "wanted": [
                all(row["reviewer"] != reviewer for row in each.history) for each in edited.values()
            ],
        }

    def page(self, filters: Filters) -> tuple[int, list[Row]]:
        """Return the number of matching episodes, and the requested page of them."""
        total = self._select(filters, "count(*) AS matches")[0]["matches"]
        skipped = (min(filters.page, last_page(total)) - 1) * PAGE
        order = f"ORDER BY {filters.chosen_queue.order} LIMIT {PAGE} OFFSET $skipped"
        ids = [
            row["episode_id"] for row in self._select(filters, "episode_id", order, skipped=skipped)
        ]
        rows = self._select(
            Filters(), "*", "AND episode_id IN (SELECT unnest($ids::TEXT[]))", ids=ids
        )
        found = {id_: dict[str, Any]() for id_ in ids}
        for row in (*rows, *self._index.rows(_SUMMARIES, search=filters.search, ids=ids)):
            found[row["episode_id"]] |= row
        return total, list(found.values())

    def after(self, filters: Filters, episode_id: str, taken: Collection[str] = ()) -> Row | None:
        """Return the next readable episode that matches, except for these revisions."""
        order = filters.chosen_queue.order
        is_chosen = filters.review or filters.trial or filters.queue in ("random", SECOND_OPINION)
        rest = f"""
            {"" if is_chosen else "AND is_accepted IS NOT true"}
            AND status = 'ok' AND revision NOT IN (SELECT unnest($taken::TEXT[]))
            AND ($id = '' OR ({order}) > (SELECT ({order}) FROM listing WHERE episode_id = $id))
            {"AND reviewed_score IS NULL" if filters.queue == "random" else ""}
            ORDER BY {order} LIMIT 1
        """
        rows = self._select(filters, "episode_id, revision", rest, id=episode_id, taken=list(taken))
        return next(iter(rows), None)

    def queue_sizes(self) -> Row:
        """Return the number of episodes in each queue."""
        counts = (f'count(*) FILTER ({q.condition}) AS "{name}"' for name, q in QUEUES.items())
        return self._select(Filters(), ", ".join(counts))[0]

    def choices(self) -> dict[str, list[str]]:
        """Return the datasets and skills that the filter menus offer."""
        queries = {
            "dataset": "SELECT DISTINCT dataset AS name FROM listing ORDER BY 1",
            "skill": "SELECT DISTINCT skill AS name FROM actions WHERE skill NOTNULL ORDER BY 1",
        }
        return {
            key: [row["name"] for row in self._index.cached_rows(q)] for key, q in queries.items()
        }

    def _select(self, filters: Filters, columns: str, rest: str = "", **more: Any) -> list[Row]:
        values = {name: value for name in _CONDITIONS if (value := getattr(filters, name))}
        conditions = [f"({filters.chosen_queue.condition})", *map(_CONDITIONS.__getitem__, values)]
        if filters.trial:
            values["differing"] = self._differing
        if filters.outcome:
            conditions.append(_OUTCOMES[filters.outcome])
        if filters.review:
            conditions.append(_REVIEWS[filters.review])
        query = f"SELECT {columns} FROM ({_REVIEWED}) WHERE {' AND '.join(conditions)} {rest}"
        if "$varied" in query:
            values["varied"] = varied_episodes(self._index)
        return self._index.rows(query, **self._reviews, **values, **more)
