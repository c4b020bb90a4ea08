"""Joining the action fragments from overlapping windows into an episode's actions.

A seam is the boundary between the cores of two consecutive windows. If the two disagree there, a
bridge (an extra window centered on the seam) decides which fragments belong together.
"""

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
    """The part of an episode shown in one request, in microseconds.

    It starts at `origin`, and has a `core` to label with a `guard` of context on each side.
    """

    origin: int
    core: int
    guard: int
    duration: int
    """The duration of the whole episode, less any idle end that is skipped."""
    skipped: int = 0
    """The idle start that is skipped."""

    @property
    def span(self) -> int:
        """The length of the core plus both guards."""
        return self.core + 2 * self.guard

    @property
    def visible(self) -> Span:
        """The interval that the model sees, clipped to the episode."""
        return max(self.skipped, self.origin), min(self.duration, self.origin + self.span)

    @property
    def kept(self) -> Span:
        """The core's interval, clipped to the episode."""
        start = self.origin + self.guard
        return max(self.skipped, start), min(self.duration, start + self.core)

    def over_next_seam(self) -> "Window":
        """Return the window centered on the seam between this window and the next."""
        return replace(self, origin=self.origin + self.core // 2)


@dataclass(frozen=True)
class View:
    """The action fragments that the model reported for one window."""

    window: Window
    fragments: tuple[Action, ...]

    def within(self, span: Span) -> "View":
        """Return a view with only the fragments that overlap `span`."""
        start, end = span
        return View(
            self.window, tuple(f for f in self.fragments if f.start < end and f.end > start)
        )


def plan_windows(
    duration: int, core: int, guard: int, shift: int = 0, skipped: int = 0
) -> list[Window]:
    """Return windows whose cores tile `skipped` to `duration`. The first starts `shift` early."""
    starts = range(skipped - shift, duration, core)
    return [Window(start - guard, core, guard, duration, skipped) for start in starts]


class _Pairing:
    """The best one-to-one matching of two views' fragments, compared where the windows overlap."""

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
        # Overlapping is not enough: they must share half of their union, or have close endpoints.
        if overlap <= 0 or (sum(gaps) > overlap and max(gaps) > self._tolerance):
            return _NO_MATCH
        start, end = self.shared
        wrong_flags = (b.open_start != (a.start < start)) + (a.open_end != (b.end > end))
        return sum(gaps) + wrong_flags * self._tolerance / 2

    def disputed(self) -> set[int]:
        """Return the left fragments whose partner has a different start or end."""
        return {
            i
            for i, j in self.pairs.items()
            if max(self._gaps(self._left[i], self._right[j])) > self._tolerance
        }

    def ambiguous(self) -> set[int]:
        """Return the left fragments that could swap partners at almost no cost."""
        costs = self._costs
        return {
            index
            for (i, j), (k, m) in combinations(self.pairs.items(), 2)
            if costs[i, m] + costs[k, j] - costs[i, j] - costs[k, m] <= 2 * self._tolerance
            for index in (i, k)
        }


@dataclass(frozen=True)
class _SeamMatch:
    """One action at a seam: its fragment, if any, in the left, right and bridge views."""

    left: int | None = None
    right: int | None = None
    bridge: Action | None = None
    uncertain: bool = False


def is_uncertain(left: View, right: View, tolerance: int) -> bool:
    """Return whether two consecutive views are in conflict or ambiguous at their seam."""
    matches = _join(_core_fragments(left), _core_fragments(right), tolerance)
    return any(match.uncertain for match in matches)


def stitch(views: Sequence[View], bridges: Mapping[int, View], tolerance: int) -> list[Action]:
    """Join the fragments of consecutive views into a sorted list of actions.

    `bridges[k]`, if present, is the view centered on the seam after window k.
    """
    cores = [_core_fragments(view) for view in views]
    unfinished = dict(enumerate(cores[0].fragments))
    actions = []
    for seam, (left, right) in enumerate(pairwise(cores)):
        bridge = bridges.get(seam)
        matches = (
            _refine(left, bridge, right, tolerance) if bridge else _join(left, right, tolerance)
        )
        continued = {}
        for match in matches:
            before = None if match.left is None else unfinished[match.left]
            after = None if match.right is None else right.fragments[match.right]
            action = _merge(before, match, after, (right.window.visible[0], left.window.visible[1]))
            if match.right is None:
                actions.append(action)
            else:
                continued[match.right] = action
        unfinished = continued
    return sorted([*actions, *unfinished.values()])


def _core_fragments(view: View) -> View:
    return view.within(view.window.kept)


def _join(left: View, right: View, tolerance: int) -> Iterator[_SeamMatch]:
    pairing = _Pairing(left, right, tolerance)
    uncertain_indices, seam = pairing.disputed() | pairing.ambiguous(), right.window.kept[0]
    for i, fragment in enumerate(left.fragments):
        lacks_partner = i not in pairing.pairs and fragment.end > seam + tolerance
        yield _SeamMatch(i, pairing.pairs.get(i), uncertain=lacks_partner or i in uncertain_indices)
    for j, fragment in enumerate(right.fragments):
        if j not in pairing.pairs.values():
            yield _SeamMatch(right=j, uncertain=fragment.start < seam - tolerance)


def _refine(left: View, bridge: View, right: View, tolerance: int) -> Iterator[_SeamMatch]:
    """Use the bridge view to decide which left and right fragments are the same action."""
    seam = right.window.kept[0]
    bridge = bridge.within((right.window.visible[0], left.window.visible[1]))
    before, after = _Pairing(left, bridge, tolerance), _Pairing(bridge, right, tolerance)
    left_of = {b: i for i, b in before.pairs.items()}
    uncertain_indices = {before.pairs[i] for i in before.ambiguous()} | after.ambiguous()
    for b, fragment in enumerate(bridge.fragments):
        i, j = left_of.get(b), after.pairs.get(b)
        if i is not None or j is not None or fragment.start < seam < fragment.end:
            is_open = (i is None and fragment.open_start) or (j is None and fragment.open_end)
            yield _SeamMatch(i, j, fragment, uncertain=is_open or b in uncertain_indices)
    # Fragments that the bridge did not report are kept, and joined as if there were no bridge.
    lefts = [i for i in range(len(left.fragments)) if i not in before.pairs]
    rights = [j for j in range(len(right.fragments)) if j not in after.pairs.values()]
    unseen_left = View(left.window, tuple(left.fragments[i] for i in lefts))
    unseen_right = View(right.window, tuple(right.fragments[j] for j in rights))
    for match in _join(unseen_left, unseen_right, tolerance):
        i = None if match.left is None else lefts[match.left]
        yield replace(match, left=i, right=None if match.right is None else rights[match.right])


def _merge(before: Action | None, match: _SeamMatch, after: Action | None, shared: Span) -> Action:
    """Take each endpoint from a window that saw it, preferring the bridge near the seam."""
    seen = [action for action in (before, match.bridge, after) if action]
    first, last = seen[0], seen[-1]
    if match.bridge:
        first = match.bridge if match.bridge.start >= shared[0] else first
        last = match.bridge if match.bridge.end <= shared[1] else last
    unresolved = match.uncertain or seen[0].unresolved_seam
    return Action(first.start, last.end, first.open_start, last.open_end, unresolved)
