"""Storing evaluations in the lake, and comparing two on the episodes that they share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import polars as pl

from flora_assets.catalog.arrivals import find_arrivals
from flora_assets.errors import UsageError
from flora_assets.evaluation.statistics import Figure, Metric, Scored, differences
from flora_assets.lake.quality_tables import EVALUATED_EPISODES, EVALUATIONS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row


def save_evaluation(
    lake: Lake, about: Row, figures: Sequence[Figure], episodes: Sequence[Scored] = ()
) -> None:
    """Store an evaluation unless it is already stored. `about` holds its rows' shared columns."""
    identity = {"evaluation_id": about["evaluation_id"]}
    if lake.read(EVALUATIONS, **identity).is_empty():
        ids = _recording_ids(lake, episodes)
        tallies = [
            identity | {"recording_id": ids.get(each.episode_id), "tally": json.dumps(each.tally)}
            for each in episodes
        ]
        lake.append(EVALUATED_EPISODES, tallies)
        now = {"evaluated_at": datetime.now(UTC)}
        lake.append(EVALUATIONS, [asdict(figure) | about | now for figure in figures])


def compare(
    lake: Lake,
    about: Row,
    metrics: Mapping[str, Metric],
    episodes: Sequence[Scored],
    against: str | None,
) -> dict[str, Any] | None:
    """Compare with the evaluation `against`, or else the latest other one on these references."""
    others = lake.read(EVALUATIONS, label=about["label"]).sort("evaluated_at")
    if against:
        others = others.filter(evaluation_id=against)
        if others.is_empty():
            raise UsageError(
                f"There is no evaluation {against} of {about['label']}. "
                "`flora sql leaderboard` lists them."
            )
    else:
        is_other = pl.col("evaluation_id") != about["evaluation_id"]
        others = others.filter(is_other, references_version=about["references_version"])
    for other in others.tail(1).to_dicts():
        stored = lake.read(EVALUATED_EPISODES, evaluation_id=other["evaluation_id"])
        tallies, ids = dict(stored["recording_id", "tally"].rows()), _recording_ids(lake, episodes)
        theirs = {episode_id: tallies[id_] for episode_id, id_ in ids.items() if id_ in tallies}
        if shared := [each for each in episodes if each.episode_id in theirs]:
            ours = [each.tally for each in shared]
            earlier = [json.loads(theirs[each.episode_id]) for each in shared]
            gains = differences(metrics, ours, earlier)
            return {key: other[key] for key in ("evaluation_id", "model", "prompt_version")} | {
                "episodes": len(shared),
                "differences": {g.metric: [g.value, g.low, g.high] for g in gains},
            }
    return None


def _recording_ids(lake: Lake, episodes: Sequence[Scored]) -> dict[str, str]:
    arrivals = find_arrivals(lake, [each.episode_id for each in episodes])
    return {row["episode_id"]: row["recording_id"] for row in arrivals}
