"""Drift: whether a batch's distribution over categories differs from a baseline's.

Each episode is one vector of shares, so that its correlated frames and actions count once.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flora_assets.config.checks import CheckSettings
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import LENGTH_S, DriftMeasure
from flora_assets.labels.registry import LABELS
from flora_assets.quality.catalog import CheckResult

Shares = Mapping[str, float]
Profile = dict[str, list[dict[str, float]]]
"""Each episode's shares, by embodiment."""

_MAX_CATEGORIES, _OTHER = 12, "(others)"
_DRAWS = 40_000


def profile(measure: DriftMeasure, label: str, labels: BatchLabels) -> Profile:
    """Return each episode's shares of the measure's categories."""
    weight = pl.col("weight")
    shares = (
        labels.values(label)
        .select("episode_id", category=measure.category, weight=LENGTH_S if measure.by_time else 1)
        .drop_nulls()
        .group_by("episode_id", "category")
        .agg(weight.sum())
        .with_columns((weight / weight.sum().over("episode_id")).round(4))
        .join(
            labels.episodes.select("episode_id", pl.col("embodiment").fill_null("")), "episode_id"
        )
        .sort("episode_id", "category")
    )
    episodes: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for episode_id, category, share, embodiment in shares.iter_rows():
        episodes[embodiment][episode_id][category] = share
    return {embodiment: list(each.values()) for embodiment, each in episodes.items()}


def compare(
    measure: DriftMeasure,
    sample: Sequence[Shares],
    baseline: Sequence[Shares],
    limits: CheckSettings,
) -> CheckResult:
    """Compare a sample with a baseline. It fails if the largest shift is unlikely by chance."""
    sizes = f"{len(sample):,} episodes against a baseline of {len(baseline):,}"
    if min(len(sample), len(baseline)) < limits.drift_min_episodes:
        needs = f"each side needs {limits.drift_min_episodes}"
        return CheckResult("too_little_data", f"too little data: {sizes}; {needs}")
    names, shares = _matrix(measure, [*sample, *baseline])
    # Ordered categories are compared as "this or above", which pools a shift along the scale.
    tested = 1 - shares.cumsum(axis=1)[:, :-1] if measure.order else shares
    now, before = tested[: len(sample)].mean(axis=0), tested[len(sample) :].mean(axis=0)
    moved = int(np.abs(now - before).round(9).argmax())
    covariance = np.atleast_2d(np.cov(tested.T)) * (1 / len(sample) + 1 / len(baseline))
    allowed = max(_chance_shift(covariance, limits), limits.drift_min_shift)
    what = f"at '{names[moved + 1]}' or above" if measure.order else f"with '{names[moved]}'"
    message = (
        f"the share of {measure.noun} {what} went from {before[moved]:.0%} to {now[moved]:.0%}, "
        f"where up to {100 * allowed:.0f} points are allowed ({sizes})"
    )
    means = shares[: len(sample)].mean(axis=0).tolist(), shares[len(sample) :].mean(axis=0).tolist()
    details = [
        {"category": name, "batch": ours, "baseline": theirs}
        for name, ours, theirs in zip(names, *means, strict=True)
    ]
    has_moved = abs(now[moved] - before[moved]) > allowed
    return CheckResult("failed" if has_moved else "passed", message, details=details)


def _matrix(measure: DriftMeasure, episodes: list[Shares]) -> tuple[list[str], NDArray[np.float64]]:
    names = list(measure.order)
    if not names:
        totals = Counter[str]()
        for episode in episodes:
            totals.update(episode)
        names = [*(name for name, _ in totals.most_common(_MAX_CATEGORIES)), _OTHER]
    shares = np.array([[episode.get(name, 0.0) for name in names] for episode in episodes])
    if not measure.order:
        shares[:, -1] = (1 - shares.sum(axis=1)).clip(0)
    return names, shares


def _chance_shift(covariance: NDArray[np.float64], limits: CheckSettings) -> float:
    """Return the largest shift in any category that two samples of one source rarely exceed."""
    variances, axes = np.linalg.eigh(covariance)
    shifts = axes * np.sqrt(variances.clip(0)) @ _normal_draws(len(variances))
    alpha = limits.drift_false_alarms / sum(1 for label in LABELS.values() if label.drift)
    return float(np.quantile(np.abs(shifts).max(axis=0), 1 - alpha))


@cache
def _normal_draws(dimensions: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).standard_normal((_DRAWS, dimensions)).T.copy()
