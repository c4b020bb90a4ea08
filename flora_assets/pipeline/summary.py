"""The state of a lake's datasets, for a run's summary and for `flora status`."""

from collections.abc import Mapping, Sequence
from typing import Any

from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.views import connect, named_queries
from flora_assets.notices import model_notices

_EPISODES = """
    SELECT dataset, count(*) AS episodes, coalesce(sum(duration_s), 0) / 3600 AS hours
    FROM episodes GROUP BY ALL ORDER BY ALL
"""
_LABELS = """
    SELECT dataset, step, model, sum(labels)::BIGINT AS labels,
           count(*) FILTER (status IN ('ok', 'no_actions')) AS episodes
    FROM label_status GROUP BY ALL ORDER BY ALL
"""


def overview(lake: Lake, steps: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """`steps` are by dataset; other datasets and steps are left out."""
    views = connect(lake)

    def rows(query: str) -> list[Row]:
        return [
            row
            for row in views.sql(query).pl().to_dicts()
            if row["dataset"] in steps
            and row.get("step", "episodes") in ("episodes", *steps[row["dataset"]])
        ]

    labels = rows(_LABELS)
    return {
        "datasets": rows(_EPISODES),
        "labels": labels,
        "failures": rows(named_queries()["failure_reasons"]),
        "failed_checks": rows(named_queries()["failed_checks"]),
        "cost": rows(named_queries()["cost"]),
        "notices": model_notices(row["model"] for row in labels),
    }
