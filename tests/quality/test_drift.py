"""Seeded simulations of the drift test. `pytest -s` prints their figures."""

import numpy as np
import pytest

from flora_assets.config.checks import CheckSettings
from flora_assets.labels.registry import LABELS
from flora_assets.quality.drift import compare

VERBS = [f"verb{n}" for n in range(30)]


def outcomes(chance, count, success):
    shares = np.concatenate(
        [(1 - success) * np.array([0.5, 0.3, 0.2]), [0.3 * success, 0.7 * success]]
    )
    return [{f"score {score}": 1.0} for score in chance.choice(5, count, p=shares) + 1]


def clumped(chance, count, names, rates):
    """Each episode has leanings of its own, so its frames or actions are far from independent."""
    leanings = chance.dirichlet(1.5 * np.array(rates) / sum(rates), count)
    draws = chance.multinomial(chance.integers(1, 30, count), leanings)
    shares = draws / draws.sum(axis=1, keepdims=True)
    return [{n: s for n, s in zip(names, row, strict=True) if s} for row in shares.tolist()]


@pytest.fixture(scope="module")
def populations():
    chance, size = np.random.default_rng(1), 60_000
    return {
        "outcome": outcomes(chance, size, 0.7),
        "dense": clumped(chance, size, LABELS["dense"].drift.order, [4, 11, 85]),
        "segments": clumped(chance, size, LABELS["segments"].drift.order, [3, 15, 40, 30, 10, 2]),
        "captions": clumped(chance, size, VERBS, 1 / np.arange(1, 31)),
    }


def draw(chance, population, count):
    return [population[index] for index in chance.integers(len(population), size=count)]


@pytest.mark.slow
def test_unchanged_batches_seldom_raise_an_alarm(populations):
    # With no smallest shift, so that the statistics alone are on trial.
    chance, limits, alarms = np.random.default_rng(2), CheckSettings(drift_min_shift=0), {}
    for size, trials in ((50, 400), (200, 300), (1000, 200), (5000, 100)):
        alarms[size] = [
            any(
                compare(
                    LABELS[label].drift, *(draw(chance, episodes, n) for n in (size, 1000)), limits
                ).status
                == "failed"
                for label, episodes in populations.items()
            )
            for _ in range(trials)
        ]
    print({size: f"{sum(raised)} of {len(raised)}" for size, raised in alarms.items()})
    assert np.mean([alarm for raised in alarms.values() for alarm in raised]) <= 0.01


@pytest.mark.parametrize("success", [0.9, 0.75, 0.6, 0.4])
def test_a_fall_of_twenty_points_is_caught(success):
    chance = np.random.default_rng(3)
    before, after = outcomes(chance, 100_000, success), outcomes(chance, 100_000, success - 0.2)
    findings = [
        compare(
            LABELS["outcome"].drift,
            draw(chance, after, 200),
            draw(chance, before, 1000),
            CheckSettings(),
        )
        for _ in range(500)
    ]
    caught = np.mean([finding.status == "failed" for finding in findings])
    print(success, caught)
    assert caught >= 0.95


def test_a_finding_says_what_moved_with_both_distributions():
    before, after = (
        [{"pick": 0.5, "place": 0.5}] * 100,
        [{"pick": 0.4, "place": 0.3, "wave": 0.3}] * 60,
    )
    finding = compare(LABELS["captions"].drift, after, before, CheckSettings())
    assert "captions with 'wave' went from 0% to 30%" in finding.message
    assert finding.details[2] == {"category": "wave", "batch": pytest.approx(0.3), "baseline": 0}
    assert (
        compare(LABELS["captions"].drift, after[:49], before, CheckSettings()).status
        == "too_little_data"
    )
    assert compare(LABELS["captions"].drift, before, before, CheckSettings()).status == "passed"
