"""The scripted motion of a demo episode, and the true labels that follow from it."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np

Point = tuple[float, float]

COLORS = {"red": "#d9483b", "blue": "#3474d4", "green": "#3aa757", "yellow": "#f2c12e"}
HOMES: dict[str, Point] = {"left": (0.14, 0.86), "right": (0.86, 0.86)}
TRAY: Point = (0.5, 0.2)
_RETURN_S = 1.0


@dataclass(frozen=True)
class Move:
    """One hand carrying one block to the tray, or dropping it on the way."""

    hand: str
    color: str
    block: Point
    reach_s: float
    grasp_s: float
    release_s: float
    drops: bool

    @property
    def goal(self) -> Point:
        """The point on the tray where this hand places its block."""
        return TRAY[0] + (-0.07 if self.hand == "left" else 0.07), TRAY[1]

    @property
    def slip_s(self) -> float:
        """The time at which the block leaves the gripper, whether dropped or released."""
        return round(self.grasp_s + self.release_s) / 2 if self.drops else self.release_s

    def gripper_at(self, time: float) -> Point:
        """Return the gripper's position at `time` seconds."""
        times = [self.reach_s, self.grasp_s - 0.4, self.grasp_s, self.release_s - 0.3]
        times += [self.release_s, self.release_s + _RETURN_S]
        home = HOMES[self.hand]
        xs, ys = zip(home, self.block, self.block, self.goal, self.goal, home, strict=True)
        return float(np.interp(time, times, xs)), float(np.interp(time, times, ys))

    def block_at(self, time: float) -> Point:
        """Return the block's position at `time` seconds."""
        return self.gripper_at(min(time, self.slip_s)) if time > self.grasp_s else self.block

    def is_closed(self, time: float) -> bool:
        """Return whether the gripper is closed at `time` seconds."""
        return self.grasp_s - 0.2 <= time < self.release_s


@dataclass(frozen=True)
class Script:
    """The moves of one demo episode."""

    moves: tuple[Move, ...]

    @property
    def duration_s(self) -> float:
        """The time until both hands have returned, rounded up to whole seconds."""
        return float(np.ceil(max(move.release_s for move in self.moves) + _RETURN_S))

    @property
    def task(self) -> str:
        """The episode's task instruction."""
        return "Put both blocks on the tray."

    def references(self) -> dict[str, list[dict[str, Any]]]:
        """Return the true rows of each label, using the views' column names."""
        segments = [
            {"start_s": start, "end_s": end, "caption": f"{action} with your {move.hand} gripper."}
            for move in self.moves
            for start, end, action in (
                (move.reach_s, move.grasp_s, "Pick up the block"),
                (move.grasp_s, move.release_s, "Place the block on the tray"),
            )
        ]
        slips = [move.slip_s for move in self.moves if move.drops]
        edges = [0, *(time for slip in slips for time in (slip, slip + 1)), self.duration_s]
        dense = [
            {"start_s": edges[i], "end_s": edges[i + 1], "quality": 1 if i % 2 else 3}
            for i in range(len(edges) - 1)
        ]
        points = [points for move in self.moves for points in (0.2, 0 if move.drops else 0.3)]
        return {
            "segments": segments,
            "outcome": [{"score": 5 - 2 * len(slips)}],
            "dense": dense,
            "rubric": [{"rubric": "blocks-on-tray", "step_scores": points}],
        }


def write_script(number: int) -> Script:
    """Return the script of episode `number`, in which two hands work at overlapping times.

    In odd-numbered episodes, the second hand drops its block.
    """
    rng = random.Random(number)
    hands, colors = rng.sample(list(HOMES), 2), rng.sample(list(COLORS), 2)
    moves, reach = [], rng.uniform(0.5, 1.2)
    for index, (hand, color) in enumerate(zip(hands, colors, strict=True)):
        grasp = reach + rng.uniform(1.6, 2.6)
        release = grasp + rng.uniform(2.2, 3.2)
        offset = rng.uniform(0.14, 0.3)
        block = (0.5 + (-offset if hand == "left" else offset), rng.uniform(0.5, 0.66))
        times = (round(reach, 1), round(grasp, 1), round(release, 1))
        moves.append(Move(hand, color, block, *times, drops=index == 1 and number % 2 == 1))
        reach = release - rng.uniform(0.5, 1.5)
    return Script(tuple(moves))
