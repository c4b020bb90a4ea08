"""Learning to tell a task's successes from its failures, from how the examples end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flora_assets.labels.examples.embedding import Vectors
from flora_assets.labels.examples.observations import MOVING, Observation, Scaler, stream_choices
from flora_assets.signals.columns import Floats

_END_S, _RIDGE = 0.4, 0.1
_TRUST = 4
"""A classifier's vote shrinks by e to the power of this times its error on the examples."""
_MIN_MARGIN = 0.3
"""A success is 1 and a failure -1. Nearer to 0 than this is unsure."""


class OutcomeJudge:
    """A vote of small classifiers, one for each view of each stream."""

    def __init__(self, examples: Sequence[tuple[Observation, bool]]) -> None:
        observations = [observation for observation, _ in examples]
        truth = np.array([1.0 if is_success else -1.0 for _, is_success in examples])
        streams = [s for s in stream_choices(observations)[0] if not s.startswith(MOVING)]
        self._needed = {each for each in observations[0].widths if each[0] in streams}
        self._streams, self._voters, left_out = streams, list[tuple[Scaler, Any]](), []
        for stream, views in self._views(observations):
            rows = (scaler := Scaler.fit(stream, views))(views)
            self._voters.append((scaler, _fit(rows, truth)))
            others = ~np.eye(len(rows), dtype=bool)
            left_out.append([_fit(rows[o], truth[o]).predict(rows[~o])[0] for o in others])
        weights = np.exp(-_TRUST * ((left_out - truth) ** 2).mean(axis=1))
        self._weights = weights / weights.sum()
        self.accuracy = float((self._weights @ left_out * truth > 0).mean())
        """With each example left out in turn."""

    def can_read(self, observation: Observation) -> bool:
        """Return whether an episode has the examples' cameras and signals."""
        return self._needed <= observation.widths

    def judge(self, observation: Observation) -> bool | None:
        """Return whether an episode is a success, or None if that is unsure."""
        voters = zip(self._voters, self._views([observation]), strict=True)
        votes = [model.predict(scaler(views))[0] for (scaler, model), (_, views) in voters]
        vote = float(self._weights @ votes)
        return None if abs(vote) < _MIN_MARGIN else vote > 0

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


def _fit(rows: Vectors, truth: Floats) -> Any:
    from sklearn.kernel_ridge import KernelRidge  # scikit-learn imports slowly.

    return KernelRidge(alpha=_RIDGE, kernel="rbf", gamma=1).fit(rows, truth)
