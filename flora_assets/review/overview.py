"""The statistics on the overview page, including how often two reviewers agree."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations
from typing import Any

from duckdb import DuckDBPyConnection

from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.views import connect, named_queries
from flora_assets.core.notices import model_notices
from flora_assets.curation.corrections import Corrections, blind_reviewer
from flora_assets.errors import UsageError
from flora_assets.evaluation.compare import Comparison, compare
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

_QUERIES = {
    "totals": """
        SELECT count(*) AS episodes, coalesce(sum(duration_s), 0) AS seconds,
               count(DISTINCT dataset) AS datasets,
               count(*) FILTER (revision IN (
                   SELECT revision FROM reviews WHERE NOT is_undone AND change != 'undo'
               )) AS reviewed,
               count(*) FILTER (episode_id IN (SELECT episode_id FROM holds)) AS held,
               count(*) FILTER (episode_id NOT IN (
                   SELECT episode_id FROM corrected_dense_rewards
                   GROUP BY 1 HAVING count(quality) = count(*)
               )) AS of_unknown_quality
        FROM episodes
    """,
    "skills": f"""
        SELECT skill, sum(clips)::BIGINT AS clips, sum(hours) * 3600 AS seconds,
               list({{quality: quality, seconds: hours * 3600}} ORDER BY quality) AS parts
        FROM (
            SELECT skill, quality, sum(clips) AS clips, sum(hours) AS hours
            FROM ({named_queries()["coverage"]}) GROUP BY ALL
        )
        GROUP BY skill ORDER BY seconds DESC, skill
    """,
    "days": """
        SELECT coalesce(recorded_at, arrived_at)::DATE AS day, count(*) AS episodes,
               count(*) FILTER (score >= success_score) AS success,
               count(*) FILTER (score >= 3 AND score < success_score) AS partial,
               count(*) FILTER (score <= 2 AND score < success_score) AS failure,
               count(*) - count(score) AS unscored
        FROM outcomes
        JOIN (SELECT batch_id, min(written_at) AS arrived_at FROM arrivals GROUP BY 1)
            USING (batch_id)
        GROUP BY 1 ORDER BY 1 DESC LIMIT 60
    """,
    "mistakes": """
        SELECT mode, mode(rationale ORDER BY rationale) AS rationale, min(episode_id) AS example,
               count(DISTINCT episode_id) AS episodes, coalesce(sum(end_s - start_s), 0) AS seconds
        FROM failure_modes GROUP BY 1 ORDER BY episodes DESC, seconds DESC, 1 LIMIT 8
    """,
    "checks": """
        SELECT check_name, count(*) FILTER (has_passed AND NOT has_failed) AS passed,
               count(*) FILTER (has_failed) AS failed,
               count(*) FILTER (NOT has_passed AND NOT has_failed) AS undecided
        FROM (
            SELECT check_name, batch_id, bool_or(status = 'passed') AS has_passed,
                   bool_or(status = 'failed') AS has_failed
            FROM check_results SEMI JOIN episodes USING (batch_id) GROUP BY ALL
        )
        GROUP BY 1 ORDER BY failed DESC, 1
    """,
    "failures": named_queries()["failure_reasons"],
    "cost": named_queries()["cost"],
    "models": "SELECT DISTINCT model FROM active_versions WHERE model IS NOT NULL ORDER BY 1",
}
Subject = tuple[object, ...]
"""The kind of label, and then what tells it from the recording's others."""


def overview(lake: Lake, by: str | None = None) -> dict[str, Any]:
    """Return the values that the overview template shows. It compares groups `by` a column."""
    with connect(lake) as views:
        figures = {name: views.sql(query).pl().to_dicts() for name, query in _QUERIES.items()}
        limits = [dataset.checks.success_score for dataset in load_datasets(lake).values()]
        score = max(limits, default=4)
        groups = _compared(views, by or "policy", score) or _compared(views, "dataset", score)
        weeks = _compared(views, "week", score)
    models = [row["model"] for row in figures["models"]]
    return figures | {
        "totals": figures["totals"][0],
        "models": models,
        "comparison": groups,
        "weeks": weeks,
        "notices": model_notices(models),
        "made_at": datetime.now(UTC),
    }


def _compared(views: DuckDBPyConnection, by: str, success_score: int) -> Comparison | None:
    """Return None if no episode has both an outcome and a value to group by."""
    try:
        comparison = compare(views, by, success_score=success_score)
    except UsageError:
        return None
    return comparison if any(group["episodes"] for group in comparison.groups) else None


def agreement(recordings: Iterable[Corrections]) -> list[Row]:
    """Return a row for each pair of reviewers and kind of label that they overlap on."""
    agreed = defaultdict(list)
    for corrections in recordings:
        blind = {name for name in map(blind_reviewer, corrections.history) if name}
        said = _judgments(corrections)
        for name in blind:
            for subject, own in _judgments(replace(corrections, blind_reviewer=name)).items():
                said[subject] |= own
        for (kind, *_), by_reviewer in said.items():
            for one, other in combinations(sorted(by_reviewer), 2):
                key = one, other, kind, not blind.isdisjoint((one, other))
                agreed[key].append(by_reviewer[one] == by_reviewer[other])
    return [
        {"reviewers": [one, other], "label": kind, "is_blind": is_blind}
        | {"both": len(each), "agreed": sum(each)}
        for (one, other, kind, is_blind), each in sorted(agreed.items())
    ]


def _judgments(corrections: Corrections) -> dict[Subject, dict[str, object]]:
    """Return what each reviewer last said. Accepting an episode says what stands at the time."""
    said: dict[Subject, dict[str, object]] = defaultdict(dict)
    standing: dict[Subject, object] = {}
    for row in corrections.standing():
        own = dict(standing) if row["label"] == "episode" else dict(_said_in(row))
        replaced = [("actions", old["segment_id"]) for old in row["replaced"] or ()]
        for subject, value in (dict.fromkeys(replaced) | own).items():
            said[subject][row["reviewer"]] = value
        standing = {key: value for key, value in standing.items() if key not in replaced} | own
    return said


def _said_in(row: Row) -> Iterator[tuple[Subject, object]]:
    match row["label"]:
        case "action" if row["segment_id"]:
            yield ("actions", row["segment_id"]), row["caption"]
        case "outcome":
            yield ("outcomes",), row["score"]
        case "answers":
            yield ("answers", row["definition"], row["segment_id"]), row["value"]
        case "rubric":
            for step, points in enumerate(row["step_scores"]):
                if points is not None:
                    yield ("rubric steps", row["definition"], step), points
