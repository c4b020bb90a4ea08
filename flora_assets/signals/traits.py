"""What takes of one dataset should have in common, and how one differs from the rest."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import median_low
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from flora_assets.signals.columns import Floats, Signals, channel_name, is_action

Channels = tuple[float, ...]

_UNIT_RATIO = 15
"""Degrees are 57 times radians. Two takes in one unit differ by far less on most channels."""
_LONGEST_LAG_S = 0.5
# As shares of a channel's range.
_FOLLOWS, _OFFSET = 0.12, 0.08
_LOOK_SHAPE = 6, 8


class Traits(BaseModel):
    """Measures of one episode, or their usual values in a dataset."""

    model_config = ConfigDict(frozen=True)

    sizes: dict[str, Channels] = {}
    """By column, each channel's root mean square, or 0 if it does not move."""
    ranges: dict[str, Channels] = {}
    offsets: dict[str, tuple[float | None, ...]] = {}
    """By command, how far each channel is above its measurement. None if that does not follow."""
    looks: dict[str, tuple[int, ...]] = {}
    """By camera, a tiny gray picture."""

    @classmethod
    def of(cls, signals: Signals, fps: float, thumbnails: Mapping[str, NDArray[np.uint8]]) -> Self:
        """Measure an episode whose rows have a steady rate."""
        values = {name: column.filled() for name, column in signals.items()}
        return cls(
            sizes={name: sizes_of(each) for name, each in values.items()},
            ranges={name: _rounded(np.ptp(each, axis=0)) for name, each in values.items()},
            offsets={
                command: _offsets(values[command], values[measured], fps)
                for command, measured in measurements(signals).items()
            },
            looks={name: _look(each) for name, each in thumbnails.items()},
        )

    @classmethod
    def of_sizes(cls, signals: Signals) -> Self:
        """Measure only what tells an episode's units."""
        return cls(sizes={name: sizes_of(column.filled()) for name, column in signals.items()})

    @classmethod
    def usual(cls, episodes: Sequence[Self]) -> Self:
        """Return the medians of the episodes that have the most common columns and cameras."""
        layout = Counter(each.layout for each in episodes).most_common(1)[0][0]
        alike = [each for each in episodes if each.layout == layout]
        # Half of them may be in other units. Then a median would mix the two.
        lead = max(alike, key=lambda one: sum(not one.other_units(e) for e in alike))
        alike = [each for each in alike if not lead.other_units(each)]

        def medians(field: str) -> dict[str, tuple[float | None, ...]]:
            return {
                name: tuple(
                    map(_median, zip(*(getattr(e, field)[name] for e in alike), strict=True))
                )
                for name in getattr(lead, field)
            }

        central = min(alike, key=lambda one: sum(_distance(one.looks, e.looks) for e in alike))
        return cls.model_validate(
            {field: medians(field) for field in ("sizes", "ranges", "offsets")}
            | {"looks": central.looks}
        )

    @property
    def layout(self) -> frozenset[str]:
        """Its columns with their widths, and its cameras."""
        columns = (f"{name} of {len(each)} channels" for name, each in self.sizes.items())
        return frozenset([*columns, *self.looks])

    def other_units(self, usual: Self) -> dict[str, float]:
        """Return the columns that are in other units, each with how many times as large it is."""
        shared = sorted(self.sizes.keys() & usual.sizes.keys())
        ratios = {name: _unit_ratio(self.sizes[name], usual.sizes[name]) for name in shared}
        return {name: ratio for name, ratio in ratios.items() if ratio}

    def differences(self, usual: Self, signals: Signals) -> list[str]:
        """Say how this episode, which has these signals, differs from what is usual."""
        if lacking := usual.layout - self.layout:
            return [f"it lacks {', '.join(sorted(lacking))}, which the other episodes have"]
        units = [
            f"{name} is in other units: {max(ratio, 1 / ratio):.0f} times "
            + ("larger than usual" if ratio > 1 else "smaller than usual")
            for name, ratio in self.other_units(usual).items()
        ]
        return [*(units or self._other_commands(usual, signals)), *self._swapped_cameras(usual)]

    def _other_commands(self, usual: Self, signals: Signals) -> Iterator[str]:
        for command, measured in measurements(signals).items():
            if command not in usual.offsets or measured not in usual.ranges:
                continue
            ranges = np.array(usual.ranges[measured])
            pairs = zip(self.offsets[command], usual.offsets[command], strict=True)
            for index, (own, expected) in enumerate(pairs):
                limit = _OFFSET * max(ranges[index], ranges.max() / 3)
                if own is not None and expected is not None and abs(own - expected) > limit > 0:
                    name = channel_name(signals, command, index)
                    yield f"{name} is {own:+.3g} from its measurement, usually {expected:+.2g}"
                    break

    def _swapped_cameras(self, usual: Self) -> Iterator[str]:
        for one, other in combinations(usual.looks, 2):
            expected = {name: usual.looks[name] for name in (one, other)}
            as_named = _distance(expected, self.looks)
            swapped = _distance(expected, {one: self.looks[other], other: self.looks[one]})
            if swapped < as_named / 2:
                yield (
                    f"{one} and {other} are swapped: they are {as_named:.0f} gray levels from "
                    f"their usual pictures, and {swapped:.0f} from each other's"
                )


def zero_commands(signals: Signals, usual: Traits) -> Iterator[str]:
    """Name the commands that stay 0 although the robot moves."""
    commands = {name: column for name, column in signals.items() if is_action(name)}
    states = (column.filled() for name, column in signals.items() if name not in commands)
    if commands and not any(column.filled().any() for column in commands.values()):
        if any(any(sizes_of(each)) for each in states):
            yield f"{', '.join(commands)} is all zeros, though the robot moves"
        return
    for command, measured in measurements(signals).items():
        moved = np.ptp(signals[measured].filled(), axis=0)
        commanded, expected = (np.array(usual.ranges.get(n, ())) for n in (command, measured))
        if not len(commanded) == len(expected) == len(moved):
            continue
        is_usually_alike = np.abs(commanded - expected) < 0.5 * commanded
        is_zero = ~signals[command].filled().any(axis=0) & (moved > 0.3 * expected)
        channels = np.flatnonzero(is_zero & is_usually_alike).tolist()
        names = [channel_name(signals, command, index) for index in channels]
        if names:
            yield f"{', '.join(names[:3])} is all zeros, though its measurement moves"


def copied_state(signals: Signals) -> str | None:
    """Return how a command only repeats its measurement, if one does."""
    for command, measured in measurements(signals).items():
        action, state = signals[command].values, signals[measured].values
        rows = min(len(action), len(state)) - 1
        for shift, when in ((0, "in the same row"), (1, "in the next row")):
            is_copy = np.allclose(action[:rows], state[shift : rows + shift], 1e-6, 0)
            if is_copy and rows > 0 and np.ptp(state, axis=0).any():
                return f"{command} is only a copy of {measured} {when}, not a recorded command"
    return None


def measurements(signals: Signals) -> dict[str, str]:
    """Return the column that may measure each command: one of its width, and names if any."""
    pairs = {}
    for command in filter(is_action, signals):
        alike = [
            n for n in signals if not is_action(n) and signals[n].width == signals[command].width
        ]
        named = [name for name in alike if signals[name].names == signals[command].names != ()]
        if alike:
            pairs[command] = (named or alike)[0]
    return pairs


def sizes_of(values: Floats) -> Channels:
    """Return each channel's root mean square, or 0 for one that is still or only noise."""
    roughness = np.abs(np.diff(values, axis=0)).sum(axis=0) / len(values)
    moves = np.ptp(values, axis=0) > 8 * roughness
    return _rounded(np.sqrt(np.mean(values**2, axis=0)) * moves)


def _unit_ratio(sizes: Channels, others: Channels) -> float | None:
    """Return how many times as large some channels are as others, if that means other units."""
    ratios = [a / b for a, b in zip(sizes, others, strict=False) if a and b]
    if len(ratios) < 2 or len(sizes) != len(others):
        return None
    # The nearer of the two middle values, since a gripper may have a unit of its own.
    low, high = median_low(ratios), 1 / median_low([1 / each for each in ratios])
    return low if low > _UNIT_RATIO else high if high < 1 / _UNIT_RATIO else None


def _offsets(command: Floats, measured: Floats, fps: float) -> tuple[float | None, ...]:
    rows = min(len(command), len(measured))
    lags = range(0, min(round(_LONGEST_LAG_S * fps), rows // 2) + 1, max(1, round(fps / 15)))
    errors = [command[: rows - lag] - measured[lag:rows] for lag in lags]
    ranges = np.ptp(measured, axis=0)
    error = min(errors, key=lambda each: np.median(each.std(axis=0) / ranges.clip(1e-9)))
    low, middle, high = np.percentile(error, [10, 50, 90], axis=0)
    follows = high - low < _FOLLOWS * ranges
    return tuple(value if ok else None for value, ok in zip(_rounded(middle), follows, strict=True))


def _look(thumbnails: NDArray[np.uint8]) -> tuple[int, ...]:
    count, height, width = thumbnails.shape
    rows, columns = _LOOK_SHAPE
    cells = thumbnails.reshape(count, rows, height // rows, columns, width // columns)
    return tuple(cells.mean(axis=(0, 2, 4)).round().astype(int).ravel().tolist())


def _distance(looks: Mapping[str, Sequence[int]], others: Mapping[str, Sequence[int]]) -> float:
    distances = [np.abs(np.subtract(look, others[name])).mean() for name, look in looks.items()]
    return float(np.mean(distances)) if distances else 0


def _median(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median_low(known) if 2 * len(known) >= len(values) else None


def _rounded(values: Floats) -> Channels:
    return tuple(float(f"{value:.4g}") for value in values.tolist())
