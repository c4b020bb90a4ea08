"""Choosing within a quota for variety, by the coverage objective.

Coverage is the sum over groups of tags of the mean, over a group's tags, of sqrt(chosen / all).
Each step takes the items that raise it most. Steps grow with the selection, so that their number
is logarithmic in its size.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_FINEST, _COARSEST = 64, 4
_CHEAP_STRATA = 200_000


def by_variety(items: pl.DataFrame, groups: Sequence[str], enough: float) -> Indices:
    """Rows of `items` in the order chosen, until their `hours` pass `enough`.

    Among equals, the earlier row goes first.
    """
    strata = (
        items.select(*groups).with_row_index("row").group_by(groups, maintain_order=True).agg("row")
    )
    rows = strata["row"].explode().to_numpy().astype(np.int64)
    sizes = strata["row"].list.len().to_numpy().astype(np.int64)
    starts, taken = sizes.cumsum() - sizes, np.zeros_like(sizes)
    tags = [strata[group].rank("dense").to_numpy().astype(np.int64) - 1 for group in groups]
    worth = [1 / np.sqrt(np.bincount(tag, sizes)) / (tag.max() + 1) for tag in tags]
    counts = [np.zeros_like(each) for each in worth]
    fineness = int(np.clip(_CHEAP_STRATA // len(sizes), _COARSEST, _FINEST))
    hours, chosen, total, number = items["hours"].to_numpy(), [], 0.0, 0
    while total <= enough and number < len(rows):
        gains = np.zeros(len(sizes))
        for tag, each, count in zip(tags, worth, counts, strict=True):
            gains += (each * (np.sqrt(count + 1) - np.sqrt(count)))[tag]
        gains[taken == sizes] = -1
        allowance = max(1, number // fineness)
        best = _largest(gains, allowance)
        steps = np.minimum(np.maximum(1, taken[best] // fineness), sizes[best] - taken[best])
        is_within = steps.cumsum() - steps < allowance
        best, steps = best[is_within], steps[is_within]
        offsets = np.arange(steps.sum()) - np.repeat(steps.cumsum() - steps, steps)
        chosen.append(rows[np.repeat(starts[best] + taken[best], steps) + offsets])
        taken[best] += steps
        for tag, count in zip(tags, counts, strict=True):
            np.add.at(count, tag[best], steps)
        total, number = total + hours[chosen[-1]].sum(), number + len(chosen[-1])
    return np.concatenate(chosen)


def _largest(gains: NDArray[np.float64], count: int) -> Indices:
    """The largest first, and the earlier of equals, so that the choice is repeatable."""
    floor = np.partition(gains, -count)[-count] if count < len(gains) else 0
    best = np.flatnonzero(gains >= max(floor, 0))
    return best[np.argsort(-gains[best], kind="stable")][:count]
