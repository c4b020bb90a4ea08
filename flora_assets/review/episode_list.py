"""Filtering and paging the episode list."""

from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from flora_assets.curation.corrections import Corrections
from flora_assets.lake.table import Row
from flora_assets.review.index import IndexSnapshot

PAGE = 24


@dataclass(frozen=True)
class Queue:
    """A review queue: the episodes that meet a SQL condition."""

    title: str
    meaning: str
    condition: str


QUEUES = {
    "all": Queue("All episodes", "", "true"),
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
        "probability < 0.6",
    ),
    "conflicts": Queue(
        "Outcome against dense",
        "A success with a failure in it, or a failure in which nothing went wrong.",
        "(score >= 4 AND worst_quality = 1) OR (score <= 2 AND worst_quality = 3)",
    ),
    "random": Queue(
        "Random outcomes",
        "A tenth of the episodes. Score all of them, and `flora compare` corrects the model.",
        "md5_number_lower(episode_id) % 10 = 0",
    ),
    "seams": Queue(
        "Unresolved seams", "Two windows disagree about an action.", "has_unresolved_seam"
    ),
}
_CONDITIONS = {
    "dataset": "dataset = $dataset",
    "batch": "batch_id = $batch",
    "skill": "place IN (SELECT place FROM actions WHERE skill = $skill)",
    "search": """(
        place IN (SELECT place FROM actions WHERE contains(searched, lower($search)))
        OR place IN (SELECT place FROM rationales WHERE contains(searched, lower($search)))
        OR contains(lower(episode_id), lower($search)) OR contains(lower(task), lower($search))
    )""",
}
_OUTCOMES = {"success": ">= 4", "partial": "= 3", "failure": "<= 2", "unscored": "IS NULL"}
# Corrections are joined at query time, because the index may lag behind them.
_REVIEWED = """
    SELECT listing.* REPLACE (coalesce(reviewed_score, score) AS score), is_complete
    FROM listing LEFT JOIN (
        SELECT unnest($revisions::VARCHAR[]) AS revision, unnest($scores::INT[]) AS reviewed_score,
               unnest($complete::BOOL[]) AS is_complete
    ) USING (revision)
"""
_REVIEWS = {"open": "is_complete IS NULL", "edited": "NOT is_complete", "accepted": "is_complete"}
_SUMMARIES = """
    SELECT place, count(*) AS actions,
           first(caption ORDER BY NOT contains(searched, lower($search)), start_s) AS caption
    FROM actions WHERE place BETWEEN $first AND $last AND place IN (SELECT unnest($places))
    GROUP BY place
"""


class Filters(BaseModel):
    """The episode list's filters and page number, from the URL."""

    queue: Literal[
        "all", "checks", "scan", "uncertain", "conflicts", "random", "seams", "sample"
    ] = "all"
    search: str = Field("", max_length=1000)
    dataset: str = ""
    batch: str = ""
    skill: str = ""
    outcome: Literal["", "success", "partial", "failure", "unscored"] = ""
    review: Literal["", "open", "edited", "accepted"] = ""
    page: int = Field(1, ge=1, le=10**9)

    def query(self, **changes: object) -> str:
        """Return the filters as a URL query string, with these changes applied."""
        return urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


class EpisodeList:
    """Queries on the episode index, with the latest corrections applied."""

    def __init__(self, index: IndexSnapshot, corrections: dict[str, Corrections]) -> None:
        self._index = index
        edited = {revision: each for revision, each in corrections.items() if each.standing()}
        self._reviews = {
            "revisions": list(edited),
            "scores": [each.outcome([{"score": None}])[0]["score"] for each in edited.values()],
            "complete": [each.is_complete for each in edited.values()],
        }

    def page(self, filters: Filters) -> tuple[int, list[Row]]:
        """Return the number of matching episodes, and the requested page of them."""
        (total,) = self._select(filters, "count(*) AS matches")
        rows = self._select(
            filters,
            "*",
            f"ORDER BY place LIMIT {PAGE} OFFSET $skipped",
            skipped=(filters.page - 1) * PAGE,
        )
        places = [row["place"] for row in rows] or [0]
        within = {"places": places, "first": places[0], "last": places[-1]}
        summaries = self._index.rows(_SUMMARIES, search=filters.search, **within)
        by_place = {row["place"]: row for row in summaries}
        return total["matches"], [row | by_place.get(row["place"], {}) for row in rows]

    def after(self, filters: Filters, episode_id: str) -> str | None:
        """Return the id of the next readable episode that matches, if there is one."""
        later = "AND status = 'ok' AND place > (SELECT place FROM listing WHERE episode_id = $id)"
        rows = self._select(filters, "episode_id", f"{later} ORDER BY place LIMIT 1", id=episode_id)
        return rows[0]["episode_id"] if rows else None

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
        return {key: [row["name"] for row in self._index.rows(q)] for key, q in queries.items()}

    def _select(self, filters: Filters, columns: str, rest: str = "", **more: Any) -> list[Row]:
        values = {name: value for name in _CONDITIONS if (value := getattr(filters, name))}
        conditions = [f"({QUEUES[filters.queue].condition})", *map(_CONDITIONS.__getitem__, values)]
        if filters.outcome:
            conditions.append(f"score {_OUTCOMES[filters.outcome]}")
        if filters.review:
            conditions.append(_REVIEWS[filters.review])
        query = f"SELECT {columns} FROM ({_REVIEWED}) WHERE {' AND '.join(conditions)} {rest}"
        return self._index.rows(query, **self._reviews, **values, **more)
