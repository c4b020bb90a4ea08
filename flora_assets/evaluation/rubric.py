"""Rubrics: the L1 distance, summed over steps."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from flora_assets.errors import UsageError
from flora_assets.evaluation.case import Case
from flora_assets.evaluation.statistics import Metric, Scored, share
from flora_assets.lake.table import Row

METRICS: dict[str, Metric] = {"l1": share("distance", "scored")}


def score(cases: Sequence[Case]) -> list[Scored]:
    """By chance is always giving each step its median in the references."""
    paired = [(case, pairs) for case in cases if (pairs := _pairs(case))]
    truths = defaultdict(list)
    for _, pairs in paired:
        for said, truth in pairs:
            truths[said["rubric"], len(truth)].append(truth)
    guesses = {key: np.median(rows, axis=0) for key, rows in truths.items()}
    scored = []
    for case, pairs in paired:
        ours = sum(np.abs(np.subtract(s["step_scores"], truth)).sum() for s, truth in pairs)
        blind = sum(np.abs(guesses[s["rubric"], len(truth)] - truth).sum() for s, truth in pairs)
        tallies = ({"distance": float(each), "scored": len(pairs)} for each in (ours, blind))
        scored.append(case.scored(*tallies))
    return scored


def _pairs(case: Case) -> list[tuple[Row, list[float]]]:
    pairs = []
    for reference in case.references:
        said = [row for row in case.predicted if reference["rubric"] in (None, row["rubric"])]
        if said[1:]:
            raise UsageError(f"{case.episode_id} has several rubrics: add a `rubric` column.")
        if said and len(said[0]["step_scores"]) != len(reference["step_scores"]):
            raise UsageError(
                f"{case.episode_id}: the reference has {len(reference['step_scores'])} steps, and "
                f"the rubric {said[0]['rubric']} has {len(said[0]['step_scores'])}."
            )
        pairs += [(row, reference["step_scores"]) for row in said]
    return pairs
