"""The statistics that trainers normalize with."""

import warnings

import numpy as np

from flora_assets.lake.table import Row

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MAX_SAMPLE = 100_000


class Statistics:
    """Of one feature, leaving out NaNs. To bound memory, quantiles of many rows are sampled."""

    def __init__(self) -> None:
        self._rows, self._rate, self._random = 0, 1.0, np.random.default_rng(0)
        self._sample: list[np.ndarray] = []
        self._sampled = 0

    def add(self, rows: np.ndarray, repeats: int = 1) -> None:
        """Count these rows, as often as they are listed."""
        values = rows.astype(np.float64).reshape(len(rows), *rows.shape[1:] or (1,))
        values[~np.isfinite(values)] = np.nan
        if not self._rows:
            # Sums are taken around a typical value, so that large ones lose no precision.
            self._origin = np.nan_to_num(np.fmin.reduce(values))
            self._sums = np.zeros((3, *values.shape[1:]))
            self._low = self._high = values[0]
        self._rows += repeats * len(values)
        offsets = values - self._origin
        self._sums += repeats * np.nansum([np.isfinite(values), offsets, offsets**2], axis=1)
        self._low = np.fmin(self._low, np.fmin.reduce(values))
        self._high = np.fmax(self._high, np.fmax.reduce(values))
        self._keep(values.repeat(self._random.binomial(repeats, self._rate, len(values)), axis=0))

    def summary(self, count: int | None = None) -> Row:
        """Return them as LeRobot stores them. A channel with no known value has 0 for each."""
        known, total, squares = self._sums
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            mean = total / known
            sample = np.concatenate(self._sample)
            quantile = np.nanquantile if np.isnan(sample).any() else np.quantile  # It is slow.
            quantiles = quantile(sample, list(_QUANTILES.values()), 0)
            values = {
                "min": self._low,
                "max": self._high,
                "mean": self._origin + mean,
                "std": np.sqrt((squares / known - mean**2).clip(0)),
                **dict(zip(_QUANTILES, quantiles, strict=True)),
            }
        listed = {name: np.nan_to_num(value).tolist() for name, value in values.items()}
        return listed | {"count": [count or self._rows]}

    @property
    def is_unknown(self) -> np.ndarray:
        """For each channel, whether it has no known value."""
        return np.asarray(self._sums[0] == 0).ravel()

    def _keep(self, values: np.ndarray) -> None:
        self._sample.append(values)
        self._sampled += len(values)
        if self._sampled > _MAX_SAMPLE:
            sample, self._rate = np.concatenate(self._sample), self._rate / 2
            self._sample = [sample[self._random.random(len(sample)) < 0.5]]
            self._sampled = len(self._sample[0])
