"""The statistics on the overview page."""

from datetime import UTC, datetime
from typing import Any

from flora_assets.lake.store import Lake
from flora_assets.lake.views import connect, named_queries
from flora_assets.notices import model_notices

_QUERIES = {
    "totals": """
        SELECT count(*) AS episodes, coalesce(sum(duration_s), 0) AS seconds,
               count(DISTINCT dataset) AS datasets,
               count(*) FILTER (revision IN (
                   SELECT revision FROM reviews WHERE NOT is_undone AND change != 'undo'
               )) AS reviewed,
               count(*) FILTER (episode_id IN (SELECT episode_id FROM holds)) AS held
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
               count(*) FILTER (score >= 4) AS success, count(*) FILTER (score = 3) AS partial,
               count(*) FILTER (score <= 2) AS failure, count(*) - count(score) AS unscored
        FROM episodes
        JOIN (SELECT batch_id, min(written_at) AS arrived_at FROM stored_arrivals GROUP BY 1)
            USING (batch_id)
        LEFT JOIN (
            SELECT revision, arg_max(score, sequence) AS reviewed_score FROM reviews
            WHERE label = 'outcome' AND NOT is_undone GROUP BY 1
        ) USING (revision)
        LEFT JOIN (SELECT episode_id, score AS model_score FROM outcome_rewards)
            USING (episode_id),
        LATERAL (SELECT coalesce(reviewed_score, model_score) AS score)
        GROUP BY 1 ORDER BY 1 DESC LIMIT 60
    """,
    "mistakes": """
        SELECT rationale, count(DISTINCT episode_id) AS episodes, sum(end_s - start_s) AS seconds
        FROM dense_rewards WHERE quality = 1 AND rationale IS NOT NULL
        GROUP BY 1 ORDER BY 2 DESC, 3 DESC, 1 LIMIT 8
    """,
    "checks": """
        SELECT check_name, count(*) FILTER (status = 'passed') AS passed,
               count(*) FILTER (status = 'failed') AS failed,
               count(*) FILTER (status NOT IN ('passed', 'failed')) AS undecided
        FROM check_results SEMI JOIN episodes USING (batch_id)
        GROUP BY 1 ORDER BY failed DESC, 1
    """,
    "failures": named_queries()["failure_reasons"],
    "cost": named_queries()["cost"],
    "models": "SELECT DISTINCT model FROM active_versions WHERE model IS NOT NULL ORDER BY 1",
}


def overview(lake: Lake) -> dict[str, Any]:
    """Return the values that the overview template shows."""
    with connect(lake) as views:
        figures = {name: views.sql(query).pl().to_dicts() for name, query in _QUERIES.items()}
    models = [row["model"] for row in figures["models"]]
    return figures | {
        "totals": figures["totals"][0],
        "models": models,
        "notices": model_notices(models),
        "made_at": datetime.now(UTC),
    }
