"""Success rates with 95% intervals: by a model, by people, or by a model corrected by people."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flora_assets.evaluation.statistics import Reals, wilson

_DRAWS = 10_000
_Z_95, _Z_POWER = 1.96, 0.84


@dataclass(frozen=True)
class Rate:
    """An estimate, with its interval."""

    estimate: float
    low: float
    high: float


def plain_rate(successes: Reals, weights: Reals) -> Rate:
    """Return a weighted share with its Wilson interval. NaN is unknown, and is left out."""
    known = ~np.isnan(successes)
    share, size = _share_and_size(successes[known], weights[known])
    return Rate(share, *wilson(share, size))


def corrected_rate(model: Reals, people: Reals, weights: Reals) -> Rate:
    """Return the true rate by prediction-powered inference, stratified by the model's verdict.

    The rate is the sum over verdicts of P(verdict) x P(success | verdict). All episodes give the
    first factor, and those that people judged the second. The interval is from draws of both under
    Jeffreys' prior, which also holds for a small sample, and where the model makes no error in it.
    """
    random, is_judged = np.random.default_rng(0), ~np.isnan(people)
    strata = [(0, model == 0), (1, model == 1)]
    if (only_judged := np.isnan(model) & is_judged).any():
        strata.append((0, only_judged))
    total = sum(weights[each].sum() for _, each in strata)
    size = total**2 / sum((weights[each] ** 2).sum() for _, each in strata)
    shares = np.array([weights[each].sum() / total for _, each in strata])
    means, draws = [], []
    for verdict, each in strata:
        sample = each & is_judged
        mean, count = (
            _share_and_size(people[sample], weights[sample]) if sample.any() else (verdict, 0)
        )
        means.append(mean)
        draws.append(random.beta(mean * count + 0.5, (1 - mean) * count + 0.5, _DRAWS))
    rates = (random.dirichlet(shares * size + 0.5, _DRAWS).T * draws).sum(axis=0)
    estimate, (low, high) = float(shares @ means), np.quantile(rates, [0.025, 0.975]).tolist()
    return Rate(estimate, min(low, estimate), max(high, estimate))


def difference(a: Rate, b: Rate) -> Rate:
    """Return b less a, with Newcombe's interval, which combines the two rates' own."""
    gain = b.estimate - a.estimate
    below = math.hypot(b.estimate - b.low, a.high - a.estimate)
    above = math.hypot(b.high - b.estimate, a.estimate - a.low)
    return Rate(gain, gain - below, gain + above)


def growth_to_settle(gain: Rate, smallest: float) -> float:
    """Return how many times the data would show a gain of this size, 8 times in 10."""
    error = (gain.high - gain.low) / (2 * _Z_95)
    return ((_Z_95 + _Z_POWER) * error / max(abs(gain.estimate), smallest)) ** 2


def equal_task_mix(a: Sequence[str], b: Sequence[str]) -> tuple[Reals, Reals]:
    """Return weights for two groups' episodes that give both one mix of their shared tasks.

    A task counts as in the Mantel-Haenszel estimator: by how well it can compare the two.
    """
    counts = Counter(a), Counter(b)
    worth = {t: n * counts[1][t] / (n + counts[1][t]) for t, n in counts[0].items()}
    weights = (
        np.array([worth.get(task, 0) / own[task] for task in tasks], float)
        for tasks, own in zip((a, b), counts, strict=True)
    )
    return next(weights), next(weights)


def _share_and_size(values: Reals, weights: Reals) -> tuple[float, float]:
    """Return a weighted mean, and Kish's effective sample size."""
    total = weights.sum()
    return min(1.0, float(values @ weights / total)), float(total**2 / (weights**2).sum())
