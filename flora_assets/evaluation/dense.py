"""Dense quality, at each whole second that the references cover."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from flora_assets.evaluation.case import Case
from flora_assets.evaluation.statistics import Metric, Reals, Scored, Sums, mean_of_defined, ratio
from flora_assets.lake.table import Row

_UNKNOWN, _FAILURE, _NORMAL = 0, 1, 3
_QUALITIES, _FAULTS = (1, 2, 3), (1, 2)
_ANY = (_UNKNOWN, *_QUALITIES)


def _count(sums: Sums, truths: Iterable[int], predicted: Sequence[int]) -> Reals:
    return np.asarray(sum(sums[f"{truth} as {label}"] for truth in truths for label in predicted))


def _f1(sums: Sums, kind: Sequence[int]) -> Reals:
    either = _count(sums, kind, _ANY) + _count(sums, _QUALITIES, kind)
    return ratio(2 * _count(sums, kind, kind), either)


def _rate(sums: Sums, truth: int, predicted: int) -> Reals:
    return ratio(_count(sums, [truth], [predicted]), _count(sums, [truth], _ANY))


METRICS: dict[str, Metric] = {
    "macro_f1": lambda sums: mean_of_defined([_f1(sums, [q]) for q in _QUALITIES]),
    "balanced_accuracy": lambda sums: mean_of_defined([_rate(sums, q, q) for q in _QUALITIES]),
    "not_normal_f1": lambda sums: _f1(sums, _FAULTS),
    "failure_recall": lambda sums: _rate(sums, _FAILURE, _FAILURE),
    "normal_called_failure": lambda sums: _rate(sums, _NORMAL, _FAILURE),
}


def score(cases: Sequence[Case]) -> list[Scored]:
    """Score dense quality per second.

    Unlabeled time counts as a miss. The chance baseline guesses each quality at its rate in the
    references.
    """
    truths = [_by_second(case.references, case.duration_s) for case in cases]
    rates = Counter(quality for truth in truths for quality in truth.values())
    scored = []
    for case, truth in zip(cases, truths, strict=True):
        predicted = _by_second(case.predicted, case.duration_s)
        tally = Counter(f"{truth[second]} as {predicted.get(second, _UNKNOWN)}" for second in truth)
        chance = {
            f"{quality} as {guess}": steps * rate / rates.total()
            for quality, steps in Counter(truth.values()).items()
            for guess, rate in rates.items()
        }
        scored.append(case.scored(tally, chance))
    return scored


def _by_second(runs: Sequence[Row], duration_s: float) -> dict[int, int]:
    """Return the quality at each whole second. Where runs overlap, the worse quality wins."""
    return {
        second: run["quality"]
        for run in sorted(runs, key=lambda run: -run["quality"])
        for second in range(math.ceil(run["start_s"]), math.ceil(min(run["end_s"], duration_s)))
    }
