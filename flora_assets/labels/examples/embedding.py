"""An episode as vectors: two for each camera and sampled frame."""

import io
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flora_assets.video.clock import SECOND, Clock, Integers

Vectors: TypeAlias = NDArray[np.float32]

FRAME_SIZE, SUMMARY_SIZE = 512, 128
_HZ, _MIN_FRAMES, _SUMMARY_PARTS = 4, 24, 2


@dataclass(frozen=True, eq=False)
class Embedding:
    """What an encoder made of a recording."""

    times: Integers
    """In microseconds, from its first frame to its last."""
    scenes: Vectors
    """Each whole picture. The axes are camera, with the main one first, time and value."""
    moving: Vectors
    """The same for what moves in each picture."""

    def summary(self, start_s: float = 0, end_s: float = np.inf) -> Vectors:
        """Return one short vector for a stretch: the mean of its first half, and of its second."""
        times_s = np.linspace(start_s, min(end_s, self.times[-1] / SECOND), 64)
        short = self.scenes[0, :, : SUMMARY_SIZE // _SUMMARY_PARTS]
        parts = resampled(short, self.times / SECOND, times_s).reshape(_SUMMARY_PARTS, 32, -1)
        return np.asarray(parts.mean(axis=1).ravel() * np.sqrt(FRAME_SIZE / SUMMARY_SIZE))

    def stretches(self, starts_s: list[float], length_s: float) -> Vectors:
        """Return a vector for each of these stretches: the main camera at four moments of it."""
        times_s = np.add.outer(starts_s, (np.arange(4) + 0.5) * length_s / 4).ravel()
        frames = resampled(
            np.hstack([self.scenes[0], self.moving[0]]), self.times / SECOND, times_s
        )
        return frames.reshape(len(starts_s), -1) / np.float32(2)

    def pack(self) -> bytes:
        """Return it as the lake stores it, in 16-bit numbers."""
        scenes, moving = self.scenes.astype(np.float16), self.moving.astype(np.float16)
        np.savez(content := io.BytesIO(), times=self.times, scenes=scenes, moving=moving)
        return content.getvalue()

    @classmethod
    def unpack(cls, content: bytes) -> Self:
        """Undo `pack`."""
        arrays = np.load(io.BytesIO(content))
        return cls(arrays["times"], *(arrays[n].astype(np.float32) for n in ("scenes", "moving")))


def frame_times(clock: Clock) -> list[int]:
    """Return the times to embed: four a second, and more in a very short episode."""
    count = min(len(clock.times), max(_MIN_FRAMES, round(clock.duration / SECOND * _HZ)))
    return [round(time) for time in np.linspace(0, clock.last, count)]


def resampled(
    rows: NDArray[np.floating], known_s: NDArray[np.floating], times_s: NDArray[np.floating]
) -> Vectors:
    """Interpolate rows that are known at some times, at others. Beyond the ends they stay."""
    place = np.interp(times_s, known_s, np.arange(len(rows)))
    before = place.astype(int)
    share = (place - before)[:, None]
    after = np.minimum(before + 1, len(rows) - 1)
    return np.asarray(rows[before] * (1 - share) + rows[after] * share, np.float32)
