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
Reals = NDArray[np.float64]
Sums = Mapping[str, Reals]
"""Each count's sum, in every resample."""
Metric = Callable[[Sums], Reals]

_RESAMPLES, _Z_95 = 1000, 1.96


@dataclass(frozen=True)
class Scored:
    episode_id: str
    subset: str
    tally: Tally
    chance: Tally


@dataclass(frozen=True)
class Figure:
    metric: str
    value: float
    low: float | None
    high: float | None
    chance: float | None = None
    subset_mean: float | None = None


def ratio(part: Reals, whole: Reals) -> Reals:
    """NaN where there is nothing to measure."""
    return part / np.where(whole == 0, np.nan, whole)


def share(part: str, whole: str) -> Metric:
    return lambda sums: ratio(sums[part], sums[whole])


def mean_of_defined(values: Sequence[Reals]) -> Reals:
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0).astype(float))


def measure(metric: Metric, tallies: Sequence[Tally]) -> float:
    return float(metric(_sums(tallies, np.ones((1, len(tallies)))))[0])


def figures(metrics: Mapping[str, Metric], episodes: Sequence[Scored]) -> list[Figure]:
    """Of the metrics that these episodes define."""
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
    """Ours less theirs, episode for episode, with both resampled alike."""
    weights = _resamples(len(ours))
    a, b = _sums(ours, weights), _sums(theirs, weights)
    return [
        Figure(name, gain, *_interval(metric(a) - metric(b), len(ours)))
        for name, metric in metrics.items()
        if not math.isnan(gain := measure(metric, ours) - measure(metric, theirs))
    ]


def wilson(mean: float, count: float) -> tuple[float, float]:
    """A 95% interval for a mean of values from 0 to 1, which stays honest for a few."""
    pull = _Z_95**2 / count
    centre = (mean + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return max(0, centre - reach), min(1, centre + reach)


def _resamples(count: int) -> Reals:
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return draws.astype(float)


def _sums(tallies: Sequence[Tally], weights: Reals) -> Sums:
    names = {name for tally in tallies for name in tally}
    sums = {name: weights @ [tally.get(name, 0) for tally in tallies] for name in names}
    return defaultdict(lambda: np.zeros(len(weights)), sums)


def _interval(values: Reals, episodes: int) -> tuple[float | None, float | None]:
    """One episode says nothing about the spread among episodes."""
    if episodes < 2:
        return None, None
    low, high = np.nanpercentile(values, [2.5, 97.5]).tolist()
    return low, high


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value
