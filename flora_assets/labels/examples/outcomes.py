"""Learning to tell a task's successes from its failures, by the nearest example of each.

Successes end alike, and failures in many ways, of which a few examples show only some. So it is
not enough for a success to be far from the failures: it must be near to the successes.
"""

from collections.abc import Sequence

import numpy as np

from flora_assets.labels.examples.embedding import Vectors
from flora_assets.labels.examples.observations import MOVING, Observation, Scaler, stream_choices
from flora_assets.signals.columns import Floats

_END_S = 0.4
_NEAR = 2
"""Near is within this many times the successes' usual squared distance from each other."""
_NOISE = 0.002
"""Smaller squared distances mean nothing. Two examples usually lie 2 apart."""
_TRUST = 2
"""A view's vote shrinks by e to the power of this times its error on the examples."""
_MIN_MARGIN = 0.3
"""A success is 1 and a failure -1. Nearer to 0 than this is unsure."""


class OutcomeJudge:
    """A vote among the views of each stream. It needs two examples of each outcome."""

    def __init__(self, examples: Sequence[tuple[Observation, bool]]) -> None:
        observations = [observation for observation, _ in examples]
        self._is_success = np.array([is_success for _, is_success in examples])
        self._streams = [s for s in stream_choices(observations)[0] if not s.startswith(MOVING)]
        self._needed = {each for each in observations[0].widths if each[0] in self._streams}
        views = self._views(observations)
        self._scalers = [Scaler.fit(stream, own) for stream, own in views]
        self._rows = [scale(own) for scale, (_, own) in zip(self._scalers, views, strict=True)]
        to_success, to_failure = self._nearest(self._rows, leave_one_out=True)
        self._near = _NEAR * np.median(to_success[:, self._is_success], axis=1, keepdims=True)
        truth, left_out = np.where(self._is_success, 1, -1), self._votes(to_success, to_failure)
        weights = np.exp(-_TRUST * ((left_out - truth) ** 2).mean(axis=1))
        self._weights = weights / weights.sum()
        self.accuracy = float((self._weights @ left_out * truth > 0).mean())
        """With each example left out in turn."""

    def can_read(self, observation: Observation) -> bool:
        """Return whether an episode has the examples' cameras and signals."""
        return self._needed <= observation.widths

    def judge(self, observation: Observation) -> bool | None:
        """Return whether an episode is a success, or None if that is unsure."""
        views = zip(self._scalers, self._views([observation]), strict=True)
        to_success, to_failure = self._nearest([scale(own) for scale, (_, own) in views])
        (vote,) = self._weights @ self._votes(to_success, to_failure)
        if vote >= _MIN_MARGIN:
            return True
        # Being unlike the successes does not make a failure, unless it is more like a failure.
        (nearer,) = self._weights @ _lead(to_success, to_failure)
        return False if vote <= -_MIN_MARGIN and nearer < 0 else None

    def _nearest(
        self, views: Sequence[Vectors], *, leave_one_out: bool = False
    ) -> tuple[Floats, Floats]:
        """Return squared distances to the nearest success and failure, by view and episode."""
        from scipy.spatial.distance import cdist  # SciPy imports slowly.

        pairs = zip(views, self._rows, strict=True)
        distances = np.stack([cdist(own, rows, "sqeuclidean") for own, rows in pairs]) + _NOISE
        if leave_one_out:
            distances[:, np.eye(len(self._is_success), dtype=bool)] = np.inf
        return distances[..., self._is_success].min(2), distances[..., ~self._is_success].min(2)

    def _votes(self, to_success: Floats, to_failure: Floats) -> Floats:
        return _lead(to_success, np.sqrt(to_failure * self._near))

    def _views(self, observations: Sequence[Observation]) -> list[tuple[str, Vectors]]:
        return [
            (stream, np.stack(views))
            for stream in self._streams
            for views in zip(*(_views_of(each, stream) for each in observations), strict=True)
        ]


def _views_of(observation: Observation, stream: str) -> tuple[Vectors, ...]:
    """Return how it ends, how that differs from its start, and the mean of each quarter."""
    end_s = observation.duration_s
    end = observation.at(stream, np.linspace(end_s - _END_S, end_s, 3)).mean(axis=0, keepdims=True)
    whole = observation.at(stream, np.linspace(0, end_s, 32))
    return end, end - whole[:1], whole.reshape(4, 8, -1).mean(axis=1)


def _lead(distance: Floats, other: Floats) -> Floats:
    """Return how much shorter a distance is than another, from -1 to 1."""
    return np.asarray(np.tanh(np.log(other / distance)))
