"""The likeliest sequence of steps, given each frame's scores: a hidden semi-Markov model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from flora_assets.signals.columns import Floats

_UNSEEN_COST = 5.0
"""Of an order of steps that no example has, such as a repeat or a skip, in log-probability."""
_MIN_SPREAD, _TAIL = 0.3, 3.0
"""A step's log length is Student-t distributed, so that one that is cut short stays possible."""
_LONGEST = 6
"""A step lasts at most this many times as long as the examples' longest."""


class Run(NamedTuple):
    """The frames from `start` up to `end` that are in one state."""

    state: int
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Decoder:
    """What the examples say about the order and the length of the steps."""

    transitions: Floats
    """Log-probabilities from each state to each. The last row is the start, and column the end."""
    lengths: Floats
    """The log-probability of each length in frames, from 1, for each state."""

    @classmethod
    def fit(cls, examples: Sequence[Sequence[Run]], states: int) -> Self:
        """Count the examples' transitions and lengths."""
        counts, seen = np.zeros((states + 1, states + 1)), [list[int]() for _ in range(states)]
        for runs in examples:
            for pair in pairwise([states, *(run.state for run in runs), states]):
                counts[pair] += 1
            for run in runs:
                seen[run.state].append(run.end - run.start)
        shares = counts / counts.max(axis=1, keepdims=True).clip(1)
        transitions = np.log(shares.clip(np.exp(-_UNSEEN_COST)))
        # Otherwise a slow step would be cut in two.
        transitions[np.diag_indices(states)] = np.where(counts.diagonal()[:-1], 0, -np.inf)
        logs = np.log(np.arange(1, _LONGEST * max(map(max, filter(None, seen))) + 1))
        lengths = np.full((len(logs), states), -np.inf)
        for state in (state for state, own in enumerate(seen) if own):
            own = np.log(seen[state])
            distance = (logs - np.median(own)) / max(_MIN_SPREAD, float(own.std()))
            lengths[:, state] = -(_TAIL + 1) / 2 * np.log1p(distance**2 / _TAIL)
        return cls(transitions, lengths)

    def decode(self, scores: Floats) -> list[Run]:
        """Return the best runs for these log-likelihoods, which have a row for each frame."""
        frames, states = scores.shape
        totals = np.vstack([np.zeros(states), scores.cumsum(axis=0)])
        # The best way to reach a state's start at each frame, less the scores up to there.
        entering, came_from = np.zeros((frames + 1, states)), np.zeros((frames + 1, states), int)
        began_at, every = np.zeros((frames + 1, states), int), np.arange(states)
        entering[0] = self.transitions[-1, :-1]
        for end in range(1, frames + 1):
            first = max(0, end - len(self.lengths))
            options = entering[first:end] + self.lengths[: end - first][::-1]
            began_at[end] = first + (best := options.argmax(axis=0))
            leaving = options[best, every] + totals[end]
            moves = leaving[:, None] + self.transitions[:-1, :-1]
            came_from[end], entering[end] = moves.argmax(axis=0), moves.max(axis=0) - totals[end]
        runs, end, state = [], frames, int((leaving + self.transitions[:-1, -1]).argmax())
        while end:
            runs.append(Run(state, start := int(began_at[end, state]), end))
            end, state = start, int(came_from[start, state])
        return runs[::-1]
