"""What a task's examples teach, and how well."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mode

from flora_assets.core.text import count
from flora_assets.labels.examples.likeness import Likeness
from flora_assets.labels.examples.observations import Observation
from flora_assets.labels.examples.outcomes import OutcomeJudge
from flora_assets.labels.examples.step_finder import StepFinder
from flora_assets.labels.examples.steps import TOLERANCE_S, Accuracy, Step, accuracy, stretched

MIN_EXAMPLES, MIN_OF_EACH_OUTCOME = 3, 2
_MIN_TIME_RIGHT, _MIN_OUTCOMES_RIGHT = 0.6, 0.8
"""Examples that do worse than this on each other teach nothing."""
_MAX_STRETCH, _MIN_EXCESS_S = 3, 2
"""A step is doubted if it lasts this many times the examples' longest, and this much longer."""
_LACKS_STREAMS = "it lacks a camera or signals that the examples have"


class UnsureError(Exception):
    """The examples cannot speak for an episode. The message says why."""


@dataclass(frozen=True)
class Example:
    """An episode whose steps, or outcome, or both are known."""

    episode_id: str
    revision: str
    steps: tuple[Step, ...] = ()
    score: int | None = None
    is_success: bool | None = None


def lacking(label: str, examples: Sequence[Example]) -> str | None:
    """Return what these examples of a task lack to teach `segments` or `outcome`, if anything."""
    if label == "segments":
        marked = sum(bool(each.steps) for each in examples)
        needs = f"it needs {MIN_EXAMPLES - marked} more, and five in all are better"
        return (
            f"{count(marked, 'example')} with actions: {needs}" if marked < MIN_EXAMPLES else None
        )
    sides = Counter(each.is_success for each in examples)
    if min(sides[True], sides[False]) >= MIN_OF_EACH_OUTCOME:
        return None
    has = f"{sides[True]} marked as a success and {sides[False]} as a failure"
    return f"{has}: it needs {MIN_OF_EACH_OUTCOME} of each"


class Teacher:
    """Labels episodes as a task's examples are labeled, or raises `UnsureError`."""

    def __init__(self, examples: Sequence[tuple[Example, Observation]]) -> None:
        self._examples = examples
        self._marked = [(seen, each.steps) for each, seen in examples if each.steps]
        self._scored = [(each, seen) for each, seen in examples if each.is_success is not None]

    def steps(self, observe: Callable[[], Observation]) -> list[Step]:
        """Return an episode's steps."""
        self._require("segments")
        if not self._finder.can_read(observation := observe()):
            raise UnsureError(_LACKS_STREAMS)
        if doubt := self._likeness.doubt(observation):
            raise UnsureError(doubt)
        if not (steps := self._finder.find(observation)):
            raise UnsureError("none of the examples' steps was found in it")
        for step in steps:
            known = (each for _, own in self._marked for each in own if each.name == step.name)
            longest_s = max(each.duration_s for each in known)
            if step.duration_s > max(_MAX_STRETCH * longest_s, longest_s + _MIN_EXCESS_S):
                lasts = f"{step.duration_s:.1f} s, and in the examples at most {longest_s:.1f} s"
                raise UnsureError(f"one of its steps would last {lasts}")
        return steps

    def score(self, observe: Callable[[], Observation]) -> int:
        """Return an episode's outcome: the examples' usual score for a success, or a failure."""
        self._require("outcome")
        if not self._judge.can_read(observation := observe()):
            raise UnsureError(_LACKS_STREAMS)
        is_success = self._judge.judge(observation)
        if doubt := self._likeness.doubt(observation, has_failed=is_success is False):
            raise UnsureError(doubt)
        if is_success is None:
            raise UnsureError("it ends like neither the examples' successes nor their failures")
        return mode(e.score for e, _ in self._scored if e.score and e.is_success == is_success)

    def report(self, label: str) -> str:
        """Say how well the examples label each other, or why they teach nothing."""
        if problem := self._problem(label):
            return problem
        if label == "outcome":
            right = f"{self._judge.accuracy:.0%} are right"
            return f"{count(len(self._scored), 'example')}; with one left out, {right}"
        return (
            f"{count(len(self._marked), 'example')}; with one left out, "
            f"{self._finder.accuracy.boundaries:.0%} of boundaries are within {TOLERANCE_S} s, "
            f"against {self._stretched().boundaries:.0%} by merely stretching the examples' times"
        )

    def _require(self, label: str) -> None:
        if problem := self._problem(label):
            raise UnsureError(problem)

    def _problem(self, label: str) -> str | None:
        if lack := lacking(label, [each for each, _ in self._examples]):
            return f"its task has {lack}"
        if label == "outcome" and self._judge.accuracy < _MIN_OUTCOMES_RIGHT:
            right = f"only {self._judge.accuracy:.0%} of their outcomes are right"
        elif label == "segments" and self._finder.accuracy.time < _MIN_TIME_RIGHT:
            right = f"only {self._finder.accuracy.time:.0%} of their time gets the right step"
        else:
            return None
        return f"with one example left out, {right}: mark more, and mark them alike"

    def _stretched(self) -> Accuracy:
        known = [(seen.duration_s, steps) for seen, steps in self._marked]
        found = [stretched(known[:n] + known[n + 1 :], own[0]) for n, own in enumerate(known)]
        return accuracy([steps for _, steps in known], found, [seconds for seconds, _ in known])

    @cached_property
    def _finder(self) -> StepFinder:
        return StepFinder(self._marked)

    @cached_property
    def _judge(self) -> OutcomeJudge:
        return OutcomeJudge([(seen, bool(each.is_success)) for each, seen in self._scored])

    @cached_property
    def _likeness(self) -> Likeness:
        return Likeness([seen for _, seen in self._examples])
