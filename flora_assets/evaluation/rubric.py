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
    """Score rubric grades. The chance baseline gives each step its median in the references."""
    paired = [(case, pairs) for case in cases if (pairs := _pairs(case))]
    truths = defaultdict(list)
    for _, pairs in paired:
        for row, truth in pairs:
            truths[row["rubric"], len(truth)].append(truth)
    guesses = {key: np.median(rows, axis=0) for key, rows in truths.items()}
    scored = []
    for case, pairs in paired:
        ours = sum(np.abs(np.subtract(s["step_scores"], truth)).sum() for s, truth in pairs)
        baseline = sum(np.abs(guesses[s["rubric"], len(truth)] - truth).sum() for s, truth in pairs)
        tallies = ({"distance": float(each), "scored": len(pairs)} for each in (ours, baseline))
        scored.append(case.scored(*tallies))
    return scored


def _pairs(case: Case) -> list[tuple[Row, list[float]]]:
    pairs = []
    for reference in case.references:
        predicted = [row for row in case.predicted if reference["rubric"] in (None, row["rubric"])]
        if predicted[1:]:
            raise UsageError(f"{case.episode_id} has several rubrics: add a `rubric` column.")
        if predicted and len(predicted[0]["step_scores"]) != len(reference["step_scores"]):
            raise UsageError(
                f"{case.episode_id}: the reference has {len(reference['step_scores'])} steps, and "
                f"the rubric {predicted[0]['rubric']} has {len(predicted[0]['step_scores'])}."
            )
        pairs += [(row, reference["step_scores"]) for row in predicted]
    return pairs
