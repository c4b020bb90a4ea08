"""Helping a person to mark examples: which episodes to take, and the steps to choose from."""

from collections.abc import Mapping, Sequence

import numpy as np

from flora_assets.curation.corrections import Corrections
from flora_assets.review.index import IndexSnapshot

_TO_MARK, _MAX_STEPS = 5, 12
# Up to 300 sound episodes of each of the 20 largest tasks.
_CANDIDATES = """
    WITH sound AS (
        SELECT episode_id, dataset, task, sketch, listing.revision
        FROM listing JOIN motion USING (episode_id)
        WHERE sketch IS NOT NULL AND episode_id NOT IN (SELECT episode_id FROM reasons)
    )
    SELECT min_by({episode_id: episode_id, sketch: sketch}, revision, 300) AS episodes
    FROM sound GROUP BY dataset, task HAVING count(*) > 1
    ORDER BY count(*) DESC, dataset, task LIMIT 20
"""
_OF_TASK = (
    "FROM listing WHERE task IS NOT DISTINCT FROM $task AND (task NOTNULL OR dataset = $dataset)"
)
_CAPTIONS = f"""
    SELECT caption, avg(start_s) AS start_s FROM actions
    WHERE caption NOTNULL AND episode_id IN (SELECT episode_id {_OF_TASK})
    GROUP BY 1 LIMIT {_MAX_STEPS + 1}
"""
_EDITED = f"SELECT revision {_OF_TASK} AND revision IN (SELECT unnest($edited::TEXT[]))"


def varied_episodes(index: IndexSnapshot) -> list[str]:
    """Return a few episodes of each task, chosen so that every other is near one of them."""
    chosen = []
    for row in index.cached_rows(_CANDIDATES):
        sketches = np.array([each["sketch"] for each in row["episodes"]])
        distances = np.linalg.norm(sketches[:, None] - sketches, axis=2)
        nearest = np.full(len(sketches), np.inf)
        for _ in range(min(_TO_MARK, len(sketches))):
            best = int(np.minimum(distances, nearest).sum(axis=1).argmin())
            nearest = np.minimum(nearest, distances[best])
            chosen.append(row["episodes"][best]["episode_id"])
    return chosen


def used_steps(
    index: IndexSnapshot, corrections: Mapping[str, Corrections], dataset: str, task: str | None
) -> Sequence[str]:
    """Return the captions of a task's actions in their usual order, if there are only a few."""
    actions = index.rows(_CAPTIONS, dataset=dataset, task=task)
    # The index may not have the last edits yet.
    for row in index.rows(_EDITED, dataset=dataset, task=task, edited=list(corrections)):
        actions += corrections[row["revision"]].actions([])
    starts_s = {each["caption"]: each["start_s"] for each in reversed(actions) if each["caption"]}
    return sorted(starts_s, key=starts_s.__getitem__) if len(starts_s) <= _MAX_STEPS else []
