"""Learning a task's steps from examples: a classifier of frames, and then their best sequence."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from flora_assets.labels.examples.decoding import Decoder, Run
from flora_assets.labels.examples.embedding import Vectors
from flora_assets.labels.examples.observations import (
    GRIPS,
    MOVING,
    Observation,
    Scaler,
    stream_choices,
)
from flora_assets.labels.examples.steps import TOLERANCE_S, Accuracy, Step, accuracy
from flora_assets.signals.columns import Floats
from flora_assets.signals.motion import Flags

_FRAMES, _MAX_PERIOD_S = 100, 0.25
"""Episodes are classified at about this many frames, or more if they are long."""
_LAG_FRAMES, _MAX_LAG_S = 5, 0.6
_MAX_TRAINING_FRAMES, _MAX_FOLDS = 1500, 5
_RIDGE, _GAMMA = 0.1, 0.25
_TIME, _TIME_WEIGHT = "", 0.05
"""The share of the episode that has passed is a stream too, which only breaks ties."""
_MOVING_WEIGHT = 3
"""What moves carries over to other takes better than the whole picture does."""
_EVIDENCE = 2.0
"""The log-likelihood that one frame gives a step of which the classifier is certain."""
_MIN_GAIN = 0.01
"""What fewer streams must gain on the examples, since so few of them give a noisy measure."""


class StepFinder:
    """Finds the examples' steps in other episodes, from the streams that serve the examples best.

    Steps that overlap, such as two hands', go in separate lanes, and each lane is decoded alone.
    """

    def __init__(self, examples: Sequence[tuple[Observation, Sequence[Step]]]) -> None:
        self._observations, self._steps = zip(*examples, strict=True)
        usual_s = float(np.median([each.duration_s for each in self._observations]))
        self._period_s = min(_MAX_PERIOD_S, usual_s / _FRAMES)
        self._edges = [self._edges_of(each) for each in self._observations]
        self._lanes = [_Lane(names, self._steps, self._edges) for names in _lanes(self._steps)]
        choices, sizes = stream_choices(self._observations), [len(e) - 1 for e in self._edges]
        self._example_of = np.repeat(np.arange(len(sizes)), sizes)
        self._kept = np.arange(0, sum(sizes), -(-sum(sizes) // _MAX_TRAINING_FRAMES))
        self._scalers, self._training, kernels = dict[str, Scaler](), dict[str, Vectors](), {}
        for stream in (*choices[0], _TIME):
            blocks = np.concatenate([self._blocks(each, stream) for each in self._observations])
            self._scalers[stream] = Scaler.fit(stream, blocks)
            self._training[stream] = (rows := self._scalers[stream](blocks))[self._kept]
            kernels[stream] = self._kernel(stream, rows)
        tried = {streams: self._left_out(_joined(kernels, streams)) for streams in choices}
        best = max(map(_merit, tried.values()))
        self.streams = next(each for each in choices if _merit(tried[each]) >= best - _MIN_GAIN)
        self.accuracy = tried[self.streams]
        """With each example left out in turn."""
        self._classifiers = self._fit(_joined(kernels, self.streams), self._kept >= 0)

    def can_read(self, observation: Observation) -> bool:
        """Return whether an episode has the streams that were chosen."""
        needed = {each for each in self._observations[0].widths if each[0] in self.streams}
        return needed <= observation.widths

    def find(self, observation: Observation) -> list[Step]:
        """Return an episode's steps, in order."""
        kernels = {
            stream: self._kernel(stream, self._scalers[stream](self._blocks(observation, stream)))
            for stream in (*self.streams, _TIME)
        }
        kernel, edges_s = _joined(kernels, self.streams), self._edges_of(observation)
        everyone = range(len(self._steps))
        return self._decode(self._classifiers, kernel, everyone, edges_s)

    def _edges_of(self, observation: Observation) -> Floats:
        frames = max(1, round(observation.duration_s / self._period_s))
        return np.linspace(0, observation.duration_s, frames + 1)

    def _blocks(self, observation: Observation, stream: str) -> Vectors:
        """Return each frame's vector, and how it differs from those a moment before and after."""
        edges_s = self._edges_of(observation)
        times_s = (edges_s[1:] + edges_s[:-1]) / 2
        if stream == _TIME:
            return (times_s / observation.duration_s)[:, None, None].astype(np.float32)
        lag_s = min(_MAX_LAG_S, _LAG_FRAMES * self._period_s)
        before, now, after = (observation.at(stream, times_s + s) for s in (-lag_s, 0, lag_s))
        if stream == GRIPS:  # Whether it has closed yet, and whether it still will.
            so_far, to_come = np.maximum.accumulate(now), np.maximum.accumulate(now[::-1])[::-1]
            return np.stack([now, before, after, so_far, to_come], axis=1)
        earlier, later = (observation.at(stream, times_s + s) for s in (-2 * lag_s, 2 * lag_s))
        changes = now - earlier, now - before, after - now, later - now
        # Less its own mean, a take no longer shows where the table stood that day.
        return np.stack([now - now.mean(axis=0), *changes], axis=1)

    def _kernel(self, stream: str, rows: Vectors) -> Floats:
        from sklearn.metrics.pairwise import rbf_kernel  # scikit-learn imports slowly.

        gamma = 1 if stream == _TIME else _GAMMA
        return np.asarray(rbf_kernel(rows, self._training[stream], gamma) / gamma / 2)

    def _fit(self, kernel: Floats, is_used: Flags) -> list[Any]:
        """Return a classifier for each lane, fitted to some of the training frames."""
        from sklearn.kernel_ridge import KernelRidge

        rows, fitted = self._kept[is_used], []
        for lane in self._lanes:
            states = lane.states[rows]
            counts = np.bincount(states)
            ridge = KernelRidge(alpha=_RIDGE, kernel="precomputed")
            weights = np.sqrt(counts[counts > 0].mean() / counts[states])
            fitted.append(
                ridge.fit(kernel[rows][:, is_used], np.eye(len(lane.names))[states], weights)
            )
        return fitted

    def _decode(
        self, classifiers: list[Any], kernel: Floats, examples: Sequence[int], edges_s: Floats
    ) -> list[Step]:
        steps = []
        for lane, classifier in zip(self._lanes, classifiers, strict=True):
            decoder = Decoder.fit([lane.runs[each] for each in examples], len(lane.names))
            for run in decoder.decode(_EVIDENCE * classifier.predict(kernel)):
                if name := lane.names[run.state]:
                    steps.append(Step(name, float(edges_s[run.start]), float(edges_s[run.end])))
        return sorted(steps, key=lambda step: step[1:])

    def _left_out(self, kernel: Floats) -> Accuracy:
        count, found = len(self._steps), {}
        for fold in range(min(count, _MAX_FOLDS)):
            others = [each for each in range(count) if each % _MAX_FOLDS != fold]
            classifiers = self._fit(
                kernel, is_used := np.isin(self._example_of[self._kept], others)
            )
            for each in range(fold, count, _MAX_FOLDS):
                own = kernel[self._example_of == each][:, is_used]
                found[each] = self._decode(classifiers, own, others, self._edges[each])
        durations = [each.duration_s for each in self._observations]
        return accuracy(self._steps, [found[each] for each in range(count)], durations)


def _joined(kernels: dict[str, Floats], streams: Sequence[str]) -> Floats:
    weights = {each: _MOVING_WEIGHT if each.startswith(MOVING) else 1 for each in streams}
    total = sum(kernels[each] * weight for each, weight in weights.items())
    return np.asarray(total / sum(weights.values()) + _TIME_WEIGHT * kernels[_TIME])


def _merit(accuracy: Accuracy) -> float:
    return accuracy.boundaries / 4 + accuracy.time


class _Lane:
    """The examples' frames as states: a step, or the gap that follows one, which has no name."""

    def __init__(
        self, names: set[str], examples: Sequence[Sequence[Step]], edges: Sequence[Floats]
    ) -> None:
        states: dict[tuple[str | None, str | None], int] = {}
        self.runs: list[list[Run]] = []
        for steps, edges_s in zip(examples, edges, strict=True):
            runs, reached, last = [], 0, None
            own = sorted((step for step in steps if step.name in names), key=lambda s: s.start_s)
            for name, start_s, end_s in (*own, Step("", edges_s[-1], edges_s[-1])):
                start, end = (int(np.abs(edges_s - time).argmin()) for time in (start_s, end_s))
                for key, until in (((None, last), start), ((name, None), end)):
                    if until > reached:
                        runs.append(Run(states.setdefault(key, len(states)), reached, until))
                        reached = until
                last = name
            self.runs.append(runs)
        self.names = [name for name, _ in states]
        runs = [run for own in self.runs for run in own]
        self.states = np.repeat([r.state for r in runs], [r.end - r.start for r in runs])


def _lanes(examples: Sequence[Sequence[Step]]) -> list[set[str]]:
    """Group the steps' names so that none overlaps another of its group."""
    overlapping = {
        frozenset((a.name, b.name))
        for steps in examples
        for a, b in combinations(steps, 2)
        if min(a.end_s, b.end_s) - max(a.start_s, b.start_s) > TOLERANCE_S / 2
    }
    lanes: list[set[str]] = []
    for name in dict.fromkeys(step.name for steps in examples for step in steps):
        free = (own for own in lanes if not any({name, other} in overlapping for other in own))
        if (lane := next(free, None)) is None:
            lanes.append(lane := set())
        lane.add(name)
    return lanes
