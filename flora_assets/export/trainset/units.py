"""Noticing merged sources whose states or actions seem to be in different units."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

# Degrees are 57 times radians. Two tasks on one robot differ by far less on most channels.
_SUSPECT_RATIO = 10


class Magnitudes:
    """The largest absolute value of each channel, by column and source."""

    def __init__(self) -> None:
        self._largest: dict[str, dict[str, np.ndarray]] = defaultdict(dict)

    def add(self, column: str, source: str, rows: np.ndarray) -> None:
        """Take in some rows of a source's column."""
        known = np.nan_to_num(rows.astype(np.float64), posinf=0, neginf=0)
        largest = np.abs(known).max(axis=0, initial=0).ravel()
        self._largest[column][source] = np.maximum(self._largest[column].get(source, 0), largest)

    def mismatches(self) -> Iterator[str]:
        """Describe each column of which half the channels or more are far larger in one source."""
        for column, by_source in self._largest.items():
            pairs = (
                (_ratio(by_source[larger], by_source[smaller]), larger, smaller)
                for larger in by_source
                for smaller in by_source
            )
            ratio, larger, smaller = max(pairs)
            if ratio >= _SUSPECT_RATIO:
                yield f"{column} is {ratio:,.0f} times as large in {larger} as in {smaller}"


def _ratio(larger: np.ndarray, smaller: np.ndarray) -> float:
    is_used = (larger > 0) & (smaller > 0)
    ratios = larger[is_used] / smaller[is_used]
    return float(np.quantile(ratios, 0.5, method="higher")) if is_used.any() else 1
