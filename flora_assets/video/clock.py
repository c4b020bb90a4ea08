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
    """Convert seconds to whole microseconds."""
    return round(seconds * SECOND)


@dataclass(frozen=True, eq=False)
class Clock:
    """The presentation time of each frame, in microseconds from the first frame."""

    times: Integers
    duration: int
    """The time of the last frame plus one frame period."""

    @classmethod
    def from_ticks(cls, ticks: Sequence[int], tick: Fraction, default_period: int) -> Self:
        """Build a clock from sorted timestamps in units of `tick` seconds.

        If there is only one frame, it lasts `default_period` ticks.
        """
        rebased = np.asarray(ticks, np.int64) - ticks[0]
        period = np.median(np.diff(rebased)) if len(ticks) > 1 else default_period
        scale = float(tick * SECOND)
        times = np.rint(rebased * scale).astype(np.int64)
        return cls(times, max(round((rebased[-1] + period) * scale), int(times[-1]) + 1))

    @property
    def last(self) -> int:
        """The time of the last frame."""
        return int(self.times[-1])

    @property
    def fps(self) -> float:
        """The average number of frames per second."""
        return len(self.times) * SECOND / self.duration

    def nearest(self, wanted: Sequence[int]) -> list[int]:
        """Return the index of the frame nearest to each time.

        A tie goes to the earlier frame. A time out of range gets the first or last frame.
        """
        midpoints = (self.times[:-1] + self.times[1:]) // 2
        return [int(index) for index in np.searchsorted(midpoints, wanted)]

    def pack(self) -> bytes:
        """Compress the clock for storage. A constant frame rate takes a few dozen bytes."""
        return zlib.compress(np.diff(self.times, append=self.duration).astype("<i8").tobytes())

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Restore a clock from the result of `pack`."""
        ends = np.cumsum(np.frombuffer(zlib.decompress(packed), "<i8"))
        return cls(np.concatenate([[0], ends[:-1]]), int(ends[-1]))
