"""Choosing the most varied items within a quota, by greedily maximizing coverage.

Each group (a column, such as `object`) has tags (its values). A tag scores sqrt(chosen / all), and
coverage is the sum of each group's mean score. Each step takes the items that raise coverage most.
Steps grow with the selection, so the number of steps is logarithmic in its size.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

Indices = NDArray[np.int64]

# A step adds about 1/divisor of the selection so far. With many strata, steps are larger and fewer.
_MAX_STEP_DIVISOR, _MIN_STEP_DIVISOR = 64, 4
_STRATA_BUDGET = 200_000


def by_variety(items: pl.DataFrame, groups: Sequence[str], quota: float) -> Indices:
    """Return row indices of `items` in the order chosen, until their `hours` exceed `quota`.

    Ties go to the earlier row.
    """
    strata = (
        items.select(*groups).with_row_index("row").group_by(groups, maintain_order=True).agg("row")
    )
    rows = strata["row"].explode().to_numpy().astype(np.int64)
    sizes = strata["row"].list.len().to_numpy().astype(np.int64)
    starts, taken = sizes.cumsum() - sizes, np.zeros_like(sizes)
    tags = [strata[group].rank("dense").to_numpy().astype(np.int64) - 1 for group in groups]
    tag_weights = [1 / np.sqrt(np.bincount(tag, sizes)) / (tag.max() + 1) for tag in tags]
    counts = [np.zeros_like(each) for each in tag_weights]
    divisor = int(np.clip(_STRATA_BUDGET // len(sizes), _MIN_STEP_DIVISOR, _MAX_STEP_DIVISOR))
    hours, chosen, total, chosen_count = items["hours"].to_numpy(), [], 0.0, 0
    while total <= quota and chosen_count < len(rows):
        gains = np.zeros(len(sizes))
        for tag, each, count in zip(tags, tag_weights, counts, strict=True):
            gains += (each * (np.sqrt(count + 1) - np.sqrt(count)))[tag]
        gains[taken == sizes] = -1
        step_size = max(1, chosen_count // divisor)
        best = _largest(gains, step_size)
        steps = np.minimum(np.maximum(1, taken[best] // divisor), sizes[best] - taken[best])
        is_within = steps.cumsum() - steps < step_size
        best, steps = best[is_within], steps[is_within]
        offsets = np.arange(steps.sum()) - np.repeat(steps.cumsum() - steps, steps)
        chosen.append(rows[np.repeat(starts[best] + taken[best], steps) + offsets])
        taken[best] += steps
        for tag, count in zip(tags, counts, strict=True):
            np.add.at(count, tag[best], steps)
        total, chosen_count = total + hours[chosen[-1]].sum(), chosen_count + len(chosen[-1])
    return np.concatenate(chosen)


def _largest(gains: NDArray[np.float64], count: int) -> Indices:
    """Return the indices of the largest gains. Ties go to the lower index, for repeatability."""
    floor = np.partition(gains, -count)[-count] if count < len(gains) else 0
    best = np.flatnonzero(gains >= max(floor, 0))
    return best[np.argsort(-gains[best], kind="stable")][:count]
