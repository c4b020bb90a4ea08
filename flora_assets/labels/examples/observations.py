"""What the learners are given of an episode: its cameras' vectors, and any signals."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from flora_assets.config.gripper import Gripper
from flora_assets.errors import EpisodeError
from flora_assets.labels.examples.embedding import Embedding, Vectors, resampled
from flora_assets.signals.columns import Floats
from flora_assets.signals.grips import find_grips
from flora_assets.sources.signals import signals_of
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording

MAIN, SIGNALS, GRIPS = "the main camera", "the signals", "the grips"
MOVING = "what moves in "


@dataclass(frozen=True, eq=False)
class Observation:
    """An episode as streams of vectors. Each camera has two, and the signals and grips one."""

    duration_s: float
    streams: dict[str, tuple[Floats, Vectors]]
    """By name, each with its times in seconds."""

    @classmethod
    def of(cls, recording: Recording, embedding: Embedding, grippers: Sequence[Gripper]) -> Self:
        """Join a recording's embedding with its signals, as far as they can be read."""
        times_s, streams = embedding.times / SECOND, dict[str, tuple[Floats, Vectors]]()
        names = [MAIN, *(f"camera {camera.name}" for camera in recording.cameras[1:])]
        for name, scene, moving in zip(names, embedding.scenes, embedding.moving, strict=True):
            streams |= {name: (times_s, scene), MOVING + name: (times_s, moving)}
        frames_s = recording.clock.times / SECOND
        with suppress(EpisodeError):
            signals = signals_of(recording)
            values = np.hstack([signals[name].filled() for name in sorted(signals)])
            streams[SIGNALS] = frames_s, values.astype(np.float32)
            grips, closed = find_grips(signals, grippers, recording.clock), []
            for name in (gripper.name for gripper in grippers):
                closed.append(np.zeros(len(frames_s), np.float32))
                for grip in (grip for grip in grips if grip.gripper == name):
                    closed[-1][slice(*frames_s.searchsorted([grip.start_s, grip.end_s]))] = 1
            if closed:
                streams[GRIPS] = frames_s, np.column_stack(closed)
        return cls(recording.clock.duration / SECOND, streams)

    def at(self, stream: str, times_s: Floats) -> Vectors:
        """Return a stream's vectors at these times."""
        known_s, rows = self.streams[stream]
        return resampled(rows, known_s, times_s)

    @property
    def widths(self) -> set[tuple[str, int]]:
        """Each stream's name and number of values."""
        return {(name, rows.shape[1]) for name, (_, rows) in self.streams.items()}


def stream_choices(observations: Sequence[Observation]) -> list[tuple[str, ...]]:
    """Return the sets of streams to try, of those that all of these episodes have."""
    shared = {name for name, _ in set.intersection(*(each.widths for each in observations))}
    robot = tuple(name for name in (SIGNALS, GRIPS) if name in shared)
    video = tuple(sorted(shared - {*robot}))
    moving = tuple(name for name in video if name.startswith(MOVING))
    main = MAIN, MOVING + MAIN
    choices = [video + robot, moving + robot[1:], robot, robot[1:], video, moving, main, main[1:]]
    return list(dict.fromkeys(filter(None, choices)))


@dataclass(frozen=True, eq=False)
class Scaler:
    """Centers a stream's values, and scales each block of them to a mean square of 1."""

    center: Vectors
    scale: Vectors

    @classmethod
    def fit(cls, stream: str, blocks: Vectors) -> Self:
        """`blocks` has the axes row, block and value."""
        spread = blocks.std(axis=0)
        if stream == SIGNALS:  # Its channels have different units. A still one is only noise.
            unit = np.maximum(spread, np.maximum(0.05 * np.median(spread, 1, keepdims=True), 1e-6))
        else:
            unit = np.ones_like(spread)
        size = np.linalg.norm(spread / unit, axis=1, keepdims=True) * np.sqrt(len(spread))
        return cls(
            blocks.mean(axis=0), np.divide(1, unit * size, np.zeros_like(unit), where=size > 1e-6)
        )

    def __call__(self, blocks: Vectors) -> Vectors:
        """Return a row of scaled values for each row."""
        return ((blocks - self.center) * self.scale).reshape(len(blocks), -1)
