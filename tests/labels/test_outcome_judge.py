"""Outcomes from examples, on episodes that are only a point at which they end."""

import numpy as np
import pytest

from flora_assets.labels.examples.observations import MAIN, Observation
from flora_assets.labels.examples.outcomes import OutcomeJudge


def ending_at(*point):
    return Observation(1, {MAIN: (np.array([0, 1]), np.array([(0, 0), point], np.float32))})


@pytest.mark.parametrize(
    ("point", "verdict"),
    [((10, 0.5), True), ((-9, 0), False), ((10, 9), None), ((40, 0), None)],
    ids=["among the successes", "by a failure", "in a new way", "far beyond the successes"],
)
def test_only_what_ends_near_an_example_gets_its_outcome(point, verdict):
    successes = [(ending_at(10, y), True) for y in (-1, 0, 1)]
    failures = [(ending_at(-10, y), False) for y in (-1, 1)]
    judge = OutcomeJudge(successes + failures)
    assert judge.accuracy == 1
    assert judge.judge(ending_at(*point)) is verdict


def test_examples_whose_outcomes_do_not_show_get_a_low_accuracy():
    assert OutcomeJudge([(ending_at(x, 0), x % 2 == 0) for x in range(10)]).accuracy < 0.5
