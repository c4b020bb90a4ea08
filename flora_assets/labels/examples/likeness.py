"""Telling whether an episode's video is like the examples', so that they can speak for it."""

from collections.abc import Sequence

import numpy as np

from flora_assets.labels.examples.embedding import Vectors
from flora_assets.labels.examples.observations import MAIN, MOVING, Observation
from flora_assets.signals.columns import Floats

_POINTS = 48
_MAX_NOVELTY = 2.5
"""How many times as much of it may be new as of an example, when that is left out."""
_PART, _MIN_GAIN = 0.65, 0.12
"""An episode is a part of a take if it fits this share of the examples this much better."""
_MIN_GAIN_BACKWARDS, _FULL_LENGTH = 0.05, 0.9


class Likeness:
    """Compares episodes with the examples, by the main camera."""

    def __init__(self, examples: Sequence[Observation]) -> None:
        self._shortest_s = min(each.duration_s for each in examples)
        self._frames = {
            s: np.stack([_points(e, s) for e in examples]) for s in (MAIN, MOVING + MAIN)
        }
        self._spans = {stream: _Span(frames) for stream, frames in self._frames.items()}
        self._usual = {
            stream: np.median(
                [_Span(np.delete(frames, n, 0)).remainder(own) for n, own in enumerate(frames)]
            )
            for stream, frames in self._frames.items()
        }
        self._changes = np.stack([_with_changes(each) for each in self._frames[MOVING + MAIN]])

    def doubt(self, observation: Observation, *, has_failed: bool = False) -> str | None:
        """Return how an episode is unlike the examples, or None if it is like them.

        One that `has_failed` may get no further than their start, if it is as long as they are.
        """
        ratios = [
            span.remainder(_points(observation, stream)) / self._usual[stream]
            for stream, span in self._spans.items()
        ]
        if (novelty := float(np.sqrt(np.prod(ratios)))) > _MAX_NOVELTY:
            return f"its video is unlike the examples: {novelty:.1f} times as far off as is usual"
        moving = _points(observation, MOVING + MAIN)
        forwards, backwards = (
            _warp(_distances(_with_changes(each), self._changes))[:, -1].min()
            for each in (moving, moving[::-1])
        )
        if forwards - backwards > _MIN_GAIN_BACKWARDS:
            return "it is more like the examples when it is played backwards"
        if has_failed and observation.duration_s >= _FULL_LENGTH * self._shortest_s:
            return None
        distances = _distances(moving, self._frames[MOVING + MAIN])
        for end, own in (("start", distances), ("end", distances[:, ::-1, ::-1])):
            costs = _warp(own)
            part = costs[:, : round(_PART * _POINTS)].min(axis=1)
            if costs[:, -1].min() - part.min() > _MIN_GAIN:
                return f"it is like only the {end} of the examples"
        return None


class _Span:
    """All that can be made by blending some episodes' frames, such as an object in between."""

    def __init__(self, frames: Vectors) -> None:
        rows = frames.reshape(-1, frames.shape[2]).astype(np.float64)
        self._center = rows.mean(axis=0)
        variances, self._directions = np.linalg.eigh(
            (rows - self._center).T @ (rows - self._center)
        )
        self._floor = 0.01 * variances.sum() / len(rows) + 1e-9
        self._kept = self._floor / (variances + self._floor)

    def remainder(self, points: Vectors) -> float:
        """Return how much of a usual frame is left once the best blend is taken away."""
        left = (points - self._center) @ self._directions * self._kept
        return float(np.median((left**2).sum(axis=1)) + self._floor)


def _points(observation: Observation, stream: str) -> Vectors:
    return observation.at(stream, np.linspace(0, observation.duration_s, _POINTS))


def _with_changes(points: Vectors) -> Vectors:
    padded = np.pad(points, ((2, 2), (0, 0)), "edge")
    return np.hstack([points, padded[4:] - padded[:-4]])


def _distances(points: Vectors, examples: Vectors) -> Floats:
    """Return squared distances by example, point and example's point, in the examples' variance."""
    products = points @ examples.transpose(0, 2, 1)
    squares = (points**2).sum(axis=1)[:, None] + (examples**2).sum(axis=2)[:, None] - 2 * products
    return np.asarray(squares / (examples.var(axis=1).sum(axis=1).mean() + 1e-9))


def _warp(distances: Floats) -> Floats:
    """Dynamic time warping: the mean cost of fitting an episode to each start of each example."""
    totals = distances[:, 0].cumsum(axis=1)
    for row in distances.transpose(1, 0, 2)[1:]:
        diagonal = np.pad(totals[:, :-1], ((0, 0), (1, 0)), constant_values=np.inf)
        entering, along = np.minimum(totals + row, diagonal + 2 * row), row.cumsum(axis=1)
        totals = along + np.minimum.accumulate(entering - along, axis=1)
    return np.asarray(totals / (_POINTS + np.arange(_POINTS)))
