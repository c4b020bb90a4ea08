"""Joining the fragments that overlapping windows saw into an episode's actions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

import numpy as np

_NO_MATCH = 1e12
Span = tuple[int, int]


@dataclass(frozen=True, order=True)
class Action:
    """An action, or the fragment of one that a window saw, in microseconds."""

    start: int
    end: int
    open_start: bool = False
    open_end: bool = False
    unresolved_seam: bool = False


@dataclass(frozen=True)
class Window:
    origin: int
    core: int
    guard: int
    duration: int
    """The episode's."""

    @property
    def span(self) -> int:
        return self.core + 2 * self.guard

    @property
    def visible(self) -> Span:
        return max(0, self.origin), min(self.duration, self.origin + self.span)

    @property
    def kept(self) -> Span:
        """The core, as far as the episode goes."""
        start = self.origin + self.guard
        return max(0, start), min(self.duration, start + self.core)

    def over_next_seam(self) -> "Window":
        return replace(self, origin=self.origin + self.core // 2)


@dataclass(frozen=True)
class View:
    window: Window
    fragments: tuple[Action, ...]

    def within(self, span: Span) -> "View":
        start, end = span
        return View(
            self.window, tuple(f for f in self.fragments if f.start < end and f.end > start)
        )


def plan_windows(duration: int, core: int, guard: int, early: int = 0) -> list[Window]:
    return [Window(start - guard, core, guard, duration) for start in range(-early, duration, core)]


class _Pairing:
    """The best one-to-one match of two views' fragments, judged where both can see."""

    def __init__(self, left: View, right: View, tolerance: int) -> None:
        from scipy.optimize import linear_sum_assignment  # `flora sql` does not need SciPy.

        self._left, self._right, self._tolerance = left.fragments, right.fragments, tolerance
        self.shared = right.window.visible[0], left.window.visible[1]
        costs = [[self._cost(a, b) for b in self._right] for a in self._left]
        self._costs = np.reshape(costs, (len(self._left), len(self._right)))
        best = zip(*linear_sum_assignment(self._costs), strict=True)
        self.pairs = {int(i): int(j) for i, j in best if self._costs[i, j] < _NO_MATCH}

    def _gaps(self, a: Action, b: Action) -> tuple[int, int]:
        start, end = self.shared
        return abs(max(a.start, start) - b.start), abs(a.end - min(b.end, end))

    def _cost(self, a: Action, b: Action) -> float:
        gaps, overlap = self._gaps(a, b), min(a.end, b.end) - max(a.start, b.start)
        # Overlap alone never merges: the two must agree on at least half of what they cover.
        if overlap <= 0 or (sum(gaps) > overlap and max(gaps) > self._tolerance):
            return _NO_MATCH
        start, end = self.shared
        wrong_flags = (b.open_start != (a.start < start)) + (a.open_end != (b.end > end))
        return sum(gaps) + wrong_flags * self._tolerance / 2

    def disputed(self) -> set[int]:
        """Left fragments whose partner puts an endpoint elsewhere."""
        return {
            i
            for i, j in self.pairs.items()
            if max(self._gaps(self._left[i], self._right[j])) > self._tolerance
        }

    def ambiguous(self) -> set[int]:
        """Left fragments that could swap partners at next to no cost."""
        costs = self._costs
        return {
            index
            for (i, j), (k, m) in combinations(self.pairs.items(), 2)
            if costs[i, m] + costs[k, j] - costs[i, j] - costs[k, m] <= 2 * self._tolerance
            for index in (i, k)
        }


@dataclass(frozen=True)
class _Joint:
    """One action at a seam: its fragment in the left, right and refining view, where it has one."""

    left: int | None = None
    right: int | None = None
    bridge: Action | None = None
    uncertain: bool = False


def is_uncertain(left: View, right: View, tolerance: int) -> bool:
    return any(joint.uncertain for joint in _join(_core(left), _core(right), tolerance))


def stitch(views: Sequence[View], bridges: Mapping[int, View], tolerance: int) -> list[Action]:
    """`bridges[k]` is the refining view of the seam after window k."""
    cores = [_core(view) for view in views]
    growing = dict(enumerate(cores[0].fragments))
    actions = []
    for seam, (left, right) in enumerate(pairwise(cores)):
        bridge = bridges.get(seam)
        joints = (
            _refine(left, bridge, right, tolerance) if bridge else _join(left, right, tolerance)
        )
        continued = {}
        for joint in joints:
            before = None if joint.left is None else growing[joint.left]
            after = None if joint.right is None else right.fragments[joint.right]
            action = _merge(before, joint, after, (right.window.visible[0], left.window.visible[1]))
            if joint.right is None:
                actions.append(action)
            else:
                continued[joint.right] = action
        growing = continued
    return sorted([*actions, *growing.values()])


def _core(view: View) -> View:
    return view.within(view.window.kept)


def _join(left: View, right: View, tolerance: int) -> Iterator[_Joint]:
    pairing = _Pairing(left, right, tolerance)
    doubtful, seam = pairing.disputed() | pairing.ambiguous(), right.window.kept[0]
    for i, fragment in enumerate(left.fragments):
        lacks_partner = i not in pairing.pairs and fragment.end > seam + tolerance
        yield _Joint(i, pairing.pairs.get(i), uncertain=lacks_partner or i in doubtful)
    for j, fragment in enumerate(right.fragments):
        if j not in pairing.pairs.values():
            yield _Joint(right=j, uncertain=fragment.start < seam - tolerance)


def _refine(left: View, bridge: View, right: View, tolerance: int) -> Iterator[_Joint]:
    """Let the window that has the seam in its middle say which fragments are one action."""
    seam = right.window.kept[0]
    bridge = bridge.within((right.window.visible[0], left.window.visible[1]))
    before, after = _Pairing(left, bridge, tolerance), _Pairing(bridge, right, tolerance)
    left_of = {b: i for i, b in before.pairs.items()}
    doubtful = {before.pairs[i] for i in before.ambiguous()} | after.ambiguous()
    for b, fragment in enumerate(bridge.fragments):
        i, j = left_of.get(b), after.pairs.get(b)
        if i is not None or j is not None or fragment.start < seam < fragment.end:
            is_open = (i is None and fragment.open_start) or (j is None and fragment.open_end)
            yield _Joint(i, j, fragment, uncertain=is_open or b in doubtful)
    # What the refining window did not see is kept, and joined as if it had not been asked.
    lefts = [i for i in range(len(left.fragments)) if i not in before.pairs]
    rights = [j for j in range(len(right.fragments)) if j not in after.pairs.values()]
    unseen_left = View(left.window, tuple(left.fragments[i] for i in lefts))
    unseen_right = View(right.window, tuple(right.fragments[j] for j in rights))
    for joint in _join(unseen_left, unseen_right, tolerance):
        i = None if joint.left is None else lefts[joint.left]
        yield replace(joint, left=i, right=None if joint.right is None else rights[joint.right])


def _merge(before: Action | None, joint: _Joint, after: Action | None, shared: Span) -> Action:
    """Take each endpoint from a window that saw it, and near the seam from the refining one."""
    seen = [action for action in (before, joint.bridge, after) if action]
    first, last = seen[0], seen[-1]
    if joint.bridge:
        first = joint.bridge if joint.bridge.start >= shared[0] else first
        last = joint.bridge if joint.bridge.end <= shared[1] else last
    unresolved = joint.uncertain or seen[0].unresolved_seam
    return Action(first.start, last.end, first.open_start, last.open_end, unresolved)
