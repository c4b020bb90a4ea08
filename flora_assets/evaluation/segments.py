"""Segmentation F1, by DenseCaptionBench's protocol and by WGO-Bench's."""

from collections.abc import Sequence

from flora_assets.evaluation.case import Case, intervals
from flora_assets.evaluation.statistics import Metric, Scored, Tally, ratio, share
from flora_assets.labels.matching import Interval, even_cuts, match, snap


def f1_of(count: str) -> Metric:
    """Return the F1 metric whose true positives are the tally's entry `count`."""
    return lambda sums: ratio(2 * sums[count], sums["predicted"] + sums["reference"])


METRICS: dict[str, Metric] = {
    "f1@0.5": f1_of("matched@0.5"),
    "f1@0.75": f1_of("matched@0.75"),
    "wgo_f1@0.75": f1_of("snapped@0.75"),
    "precision@0.5": share("matched@0.5", "predicted"),
    "recall@0.5": share("matched@0.5", "reference"),
}


def score(cases: Sequence[Case]) -> list[Scored]:
    """Score segments. The chance baseline cuts each episode into equal parts."""
    return [
        case.scored(
            tally(intervals(case.predicted), intervals(case.references)),
            tally(even_cuts(case.duration_s), intervals(case.references)),
        )
        for case in cases
    ]


def tally(predicted: list[Interval], reference: list[Interval]) -> Tally:
    """Count the intervals, and their matches at each IoU threshold."""
    return {
        "predicted": len(predicted),
        "reference": len(reference),
        "matched@0.5": len(match(predicted, reference, 0.5)),
        "matched@0.75": len(match(predicted, reference, 0.75)),
        "snapped@0.75": len(match(snap(predicted, reference), reference, 0.75)),
    }
