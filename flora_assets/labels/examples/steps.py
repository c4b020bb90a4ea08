"""An episode's steps, and how to compare them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

TOLERANCE_S = 0.5


class Step(NamedTuple):
    """A named interval of an episode."""

    name: str
    start_s: float
    end_s: float

    @property
    def duration_s(self) -> float:
        """Its length."""
        return self.end_s - self.start_s


@dataclass(frozen=True)
class Accuracy:
    """How well steps were found."""

    boundaries: float
    """The share of the true boundaries that were found within `TOLERANCE_S`."""
    time: float
    """The share of the time that got the right steps."""


def stretched(examples: Sequence[tuple[float, Sequence[Step]]], duration_s: float) -> list[Step]:
    """Return the commonest sequence of steps at its mean times, stretched to this length."""
    orders = [tuple(step.name for step in steps) for _, steps in examples]
    ((order, _),) = Counter(orders).most_common(1)
    alike = (each for each, own in zip(examples, orders, strict=True) if own == order)
    shares = np.mean([np.divide([step[1:] for step in steps], s) for s, steps in alike], axis=0)
    return [Step(name, *own * duration_s) for name, own in zip(order, shares, strict=True)]


def accuracy(
    truth: Sequence[Sequence[Step]], found: Sequence[Sequence[Step]], durations_s: Sequence[float]
) -> Accuracy:
    """Compare the steps of some episodes. An episode's own start and end are no boundaries."""
    hits, agreements = list[bool](), list[bool]()
    for true, own, duration_s in zip(truth, found, durations_s, strict=True):
        is_found: dict[float, bool] = {}
        for step in true:
            for side in (1, 2):
                time_s = float(step[side])
                near = (
                    abs(float(s[side]) - time_s) <= TOLERANCE_S for s in own if s.name == step.name
                )
                if TOLERANCE_S / 2 < time_s < duration_s - TOLERANCE_S / 2:
                    is_found[round(time_s, 2)] = is_found.get(round(time_s, 2), True) and any(near)
        hits += is_found.values()
        agreements += [
            _names_at(true, time_s) == _names_at(own, time_s)
            for time_s in (np.arange(200) + 0.5) * duration_s / 200
        ]
    return Accuracy(float(np.mean(hits or [True])), float(np.mean(agreements)))


def _names_at(steps: Sequence[Step], time_s: float) -> set[str]:
    return {step.name for step in steps if step.start_s <= time_s < step.end_s}
