"""The episode's clock: presentation times in whole microseconds from its first frame."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

SECOND = 1_000_000
Integers: TypeAlias = NDArray[np.int64]


def micros(seconds: float) -> int:
    return round(seconds * SECOND)


@dataclass(frozen=True, eq=False)
class Clock:
    times: Integers
    duration: int
    """One frame period past the last frame."""

    @classmethod
    def from_ticks(cls, ticks: Sequence[int], tick: Fraction, lone_period: int) -> Self:
        """From sorted timestamps in units of `tick` seconds. A lone frame lasts `lone_period`."""
        rebased = np.asarray(ticks, np.int64) - ticks[0]
        period = np.median(np.diff(rebased)) if len(ticks) > 1 else lone_period
        scale = float(tick * SECOND)
        times = np.rint(rebased * scale).astype(np.int64)
        return cls(times, max(round((rebased[-1] + period) * scale), int(times[-1]) + 1))

    @property
    def last(self) -> int:
        return int(self.times[-1])

    @property
    def fps(self) -> float:
        return len(self.times) * SECOND / self.duration

    def nearest(self, wanted: Sequence[int]) -> list[int]:
        """The nearest frame to each time: the earlier on a tie, the edge frame beyond an edge."""
        midpoints = (self.times[:-1] + self.times[1:]) // 2
        return [int(index) for index in np.searchsorted(midpoints, wanted)]

    def pack(self) -> bytes:
        """A steady frame rate packs into a few dozen bytes."""
        return zlib.compress(np.diff(self.times, append=self.duration).astype("<i8").tobytes())

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        ends = np.cumsum(np.frombuffer(zlib.decompress(packed), "<i8"))
        return cls(np.concatenate([[0], ends[:-1]]), int(ends[-1]))
