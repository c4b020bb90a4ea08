import numpy as np
import pytest

from flora_assets.review.sample import accuracy, blockers

SKILLS = {"pick": (9000, 0.9), "pour": (900, 0.6), "fold": (100, 0.2)}


def sample(chance):
    return [
        {"skill": skill, "population": size, "verdict": "right" if draw < rate else "wrong"}
        for skill, (size, rate) in SKILLS.items()
        for draw in chance.random(20)
    ]


def test_the_estimate_is_of_all_actions_and_its_interval_holds_the_truth():
    chance, truth = np.random.default_rng(0), 0.9 * 0.9 + 0.09 * 0.6 + 0.01 * 0.2
    estimates = [accuracy(sample(chance)) for _ in range(1000)]
    assert np.mean([each.value for each in estimates]) == pytest.approx(truth, abs=0.01)
    assert 0.94 < np.mean([each.low <= truth <= each.high for each in estimates]) < 1


def test_only_verdicts_from_the_draw_count_and_only_up_to_its_first_gap():
    def judged(*verdicts):
        rows = [
            {"skill": "pick", "population": 50, "verdict": v, "is_from_another_queue": v == "right"}
            for v in verdicts
        ]
        return (estimate := accuracy(rows)) and estimate.judged

    assert judged("right", "right") is None
    assert judged("wrong", None, "wrong") == 1
    assert judged("right", "wrong", "right") == 2


def test_the_action_that_blocks_later_verdicts_is_named():
    verdicts = "right", None, "wrong", "right"
    rows = [{"skill": "pick", "verdict": v, "is_from_another_queue": False} for v in verdicts]
    assert blockers(rows) == [(rows[1], 2)]


def test_skills_without_a_verdict_are_left_out_and_that_is_said():
    rows = [{"skill": s, "population": size, "verdict": None} for s, (size, _) in SKILLS.items()]
    assert accuracy(rows) is None
    rows[1]["verdict"] = "right"
    assert (accuracy(rows).value, accuracy(rows).coverage) == (1, 0.09)
