"""From episodes' tallies to metrics with intervals.

Every metric is a function of summed counts, so one bootstrap serves them all.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Tally = Mapping[str, float]
"""One episode's counts, by name."""
Reals = NDArray[np.float64]
Sums = Mapping[str, Reals]
"""Each count's sum, in every resample."""
Metric = Callable[[Sums], Reals]

_RESAMPLES, _Z_95 = 1000, 1.96


@dataclass(frozen=True)
class Scored:
    """One episode's tally, and the tally that the chance baseline gets on it."""

    episode_id: str
    subset: str
    tally: Tally
    chance: Tally


@dataclass(frozen=True)
class Figure:
    """A metric's value, with its 95% interval and its chance baseline."""

    metric: str
    value: float
    low: float | None
    high: float | None
    chance: float | None = None
    subset_mean: float | None = None


def ratio(part: Reals, whole: Reals) -> Reals:
    """Divide elementwise, giving NaN where the denominator is zero."""
    return part / np.where(whole == 0, np.nan, whole)


def share(part: str, whole: str) -> Metric:
    """Return the metric that divides one summed count by another."""
    return lambda sums: ratio(sums[part], sums[whole])


def mean_of_defined(values: Sequence[Reals]) -> Reals:
    """Return the elementwise mean, ignoring NaN."""
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0).astype(float))


def measure(metric: Metric, tallies: Sequence[Tally]) -> float:
    """Return a metric's value over these tallies, without resampling."""
    return float(metric(_sums(tallies, np.ones((1, len(tallies)))))[0])


def figures(metrics: Mapping[str, Metric], episodes: Sequence[Scored]) -> list[Figure]:
    """Compute each metric that is defined on these episodes, with a bootstrap interval."""
    tallies, subsets = [each.tally for each in episodes], defaultdict(list)
    for each in episodes:
        subsets[each.subset].append(each.tally)
    resampled = _sums(tallies, _resamples(len(tallies)))
    return [
        Figure(
            name,
            value,
            *_interval(metric(resampled), len(tallies)),
            _defined(measure(metric, [each.chance for each in episodes])),
            float(np.nanmean([measure(metric, subset) for subset in subsets.values()])),
        )
        for name, metric in metrics.items()
        if not math.isnan(value := measure(metric, tallies))
    ]


def differences(
    metrics: Mapping[str, Metric], ours: Sequence[Tally], theirs: Sequence[Tally]
) -> list[Figure]:
    """Return each metric's difference, ours minus theirs, with a paired bootstrap interval."""
    weights = _resamples(len(ours))
    a, b = _sums(ours, weights), _sums(theirs, weights)
    return [
        Figure(name, gain, *_interval(metric(a) - metric(b), len(ours)))
        for name, metric in metrics.items()
        if not math.isnan(gain := measure(metric, ours) - measure(metric, theirs))
    ]


def wilson(mean: float, count: float) -> tuple[float, float]:
    """Return the 95% Wilson interval for a mean of values from 0 to 1. It suits small samples."""
    correction = _Z_95**2 / count
    center = (mean + correction / 2) / (1 + correction)
    half_width = math.sqrt(correction * mean * (1 - mean) + correction**2 / 4) / (1 + correction)
    return max(0, center - half_width), min(1, center + half_width)


def _resamples(count: int) -> Reals:
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return draws.astype(float)


def _sums(tallies: Sequence[Tally], weights: Reals) -> Sums:
    names = {name for tally in tallies for name in tally}
    sums = {name: weights @ [tally.get(name, 0) for tally in tallies] for name in names}
    return defaultdict(lambda: np.zeros(len(weights)), sums)


def _interval(values: Reals, episodes: int) -> tuple[float | None, float | None]:
    """Return the 95% percentile interval. One episode is too few to estimate the spread."""
    if episodes < 2:
        return None, None
    low, high = np.nanpercentile(values, [2.5, 97.5]).tolist()
    return low, high


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value
