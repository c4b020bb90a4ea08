"""How well a model's labels agree with what the grippers did."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

Row = Mapping[str, Any]

TOLERANCE_S = 0.6
_GRASPING = re.compile(
    r"\b(pick|plac|put|grasp|grab|lift|stack|insert|pour|tak(e|ing)|fetch|hand over|transfer|hang)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Matches:
    """How many things were compared, how many agreed, and how many would have by chance."""

    total: int = 0
    agreed: float = 0
    by_chance: float = 0

    def __add__(self, other: Self) -> "Matches":
        chance = self.by_chance + other.by_chance
        return Matches(self.total + other.total, self.agreed + other.agreed, chance)

    @property
    def above_chance(self) -> float:
        """Cohen's kappa: 1 if all agreed, and 0 for what chance gives."""
        room = self.total - self.by_chance
        return (self.agreed - self.by_chance) / room if room > 1e-9 else 0

    def __str__(self) -> str:
        return f"{self.agreed:g} of {self.total}, where chance gives {self.by_chance:.1f}"


def boundary_matches(actions: Sequence[Row], grips: Sequence[Row], duration_s: float) -> Matches:
    """Count the closings and openings at which an action begins or ends.

    Chance is the share of the episode that is as near to a boundary, so many cuts gain nothing.
    """
    events = [g["start_s"] for g in grips if not g["open_start"]]
    events += [g["end_s"] for g in grips if not g["open_end"]]
    boundaries = np.array([action[edge] for action in actions for edge in ("start_s", "end_s")])

    def share_near(times: Iterable[float]) -> float:
        return float(np.mean([(np.abs(boundaries - time) <= TOLERANCE_S).any() for time in times]))

    if not events:
        return Matches()
    chance = share_near(np.linspace(0, duration_s, 200))
    return Matches(len(events), round(share_near(events) * len(events)), chance * len(events))


def hand_matches(actions: Sequence[Row], grips: Sequence[Row]) -> Matches:
    """Count the actions that name the right hand, among those during which just one hand grips."""
    matches = Matches()
    for action in (action for action in actions if action["hand"] in ("left", "right")):
        start, end = action["start_s"], action["end_s"] + TOLERANCE_S
        hands = {grip["hand"] for grip in grips if grip["start_s"] < end and grip["end_s"] > start}
        if len(hands) == 1 and None not in hands:
            matches += Matches(1, action["hand"] in hands, 0.5)
    return matches


def needs_a_grip(task: str | None) -> bool:
    """Return whether an English instruction cannot be done without closing a gripper."""
    return bool(task and _GRASPING.search(task))
