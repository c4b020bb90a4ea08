"""Outcome: the score's error, how it ranks a task's trajectories, and progress against time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import median_low

import numpy as np
from scipy.stats import rankdata

from flora_assets.evaluation.case import Case
from flora_assets.evaluation.statistics import Metric, Scored, share
from flora_assets.lake.table import Row

QUALITY_CLASSES = ("failure", "suboptimal", "successful")
METRICS: dict[str, Metric] = {
    "mae": share("error", "scored"),
    "kendall_tau_a": share("tau", "tasks"),
    "voc": share("voc", "successes"),
}


def score(cases: Sequence[Case], dense: Mapping[str, list[Row]]) -> list[Scored]:
    """Score outcomes.

    `dense` holds each episode's quality runs. The chance baseline always predicts the references'
    median.
    """
    known = [case.references[0]["score"] for case in cases if case.references[0]["score"]]
    guess, taus, scored = median_low(known or [3]), _tau_by_task(cases), []
    for case in cases:
        (predicted,), (reference,) = case.predicted, case.references
        tally: dict[str, float] = {}
        chance: dict[str, float] = {}
        if truth := reference["score"]:
            tally |= {"error": abs(predicted["score"] - truth), "scored": 1}
            chance |= {"error": abs(guess - truth), "scored": 1}
        if case.episode_id in taus:
            tally |= {"tau": taus[case.episode_id], "tasks": 1}
            chance |= {"tasks": 1}
        is_success = reference["quality_label"] == "successful" or truth == 5
        if is_success and (correlation := voc(dense.get(case.episode_id, []))) is not None:
            tally |= {"voc": correlation, "successes": 1}
            chance |= {"voc": 1, "successes": 1}  # Calling every moment normal gets a perfect 1.
        scored.append(case.scored(tally, chance))
    return scored


def kendall_tau_a(classes: Sequence[Sequence[float]]) -> float:
    """Return Kendall's tau-a, averaged over all ways to pick one trajectory per class.

    `classes` holds each class's predicted scores, worst class first.
    """
    signs = [np.sign(np.subtract.outer(b, a)).mean() for a, b in combinations(classes, 2)]
    return float(np.mean(signs))


def voc(runs: Sequence[Row]) -> float | None:
    """Return the value-order correlation: the rank correlation of progress with time, at 1 Hz."""
    progress = [
        np.interp(second, [r["start_s"], r["end_s"]], [r["progress_start"], r["progress_end"]])
        for r in sorted(runs, key=lambda run: run["start_s"])
        for second in np.arange(np.ceil(r["start_s"]), r["end_s"])
    ]
    if len(progress) < 2:
        return None
    ranks = rankdata(np.round(progress, 9))
    return float(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]) if np.ptp(ranks) else 0


def _tau_by_task(cases: Sequence[Case]) -> dict[str, float]:
    """Return each task's tau, keyed by its first episode so that the bootstrap resamples tasks."""
    tasks: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        tasks[case.references[0].get("subset"), case.task].append(case)
    taus = {}
    for members in tasks.values():
        classes = defaultdict(list)
        by_label = all(case.references[0]["quality_label"] for case in members)
        for case in members:
            (predicted,), (reference,) = case.predicted, case.references
            rank = reference["score"]
            if by_label:
                rank = 1 + QUALITY_CLASSES.index(reference["quality_label"])
            if rank:
                classes[rank].append(predicted["expected_score"] or predicted["score"])
        if len(classes) > 1:
            taus[members[0].episode_id] = kendall_tau_a([classes[r] for r in sorted(classes)])
    return taus
