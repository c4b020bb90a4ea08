import json
import random
import re
from itertools import groupby, pairwise

import pytest

from tests.support.painted import write_episode

FRAMES = 80


def sighted(call):
    """Something is done from 0.5 to 2 s and from 4.5 to 7 s, which completes the task."""
    frames = [mark.frame for mark in call.marks()]
    if call.kind == "outcome":
        is_done = frames[-1] >= 70 and f"Task {call.episode}" in call.text
        return f"Score: {5 if is_done else 1}"
    if call.kind == "captions":
        moved = frames[-1] - frames[0]
        return "Lift the cup." if moved > 25 else "Lower the mug." if moved < 0 else "Wait there."
    acts = [a != b and (5 <= a < 20 or 45 <= a < 70) for a, b in pairwise(frames)]
    runs = [
        [n for n, _ in run] for active, run in groupby(enumerate(acts), lambda a: a[1]) if active
    ]
    rows = [{"s": 5 * run[0], "e": 5 * run[-1] + 5, "lo": False, "ro": False} for run in runs]
    return json.dumps({"segments": rows})


def noisy(call):
    """Answers vary with the pixels, and mean nothing."""
    chance = random.Random(repr(call.blocks))
    if call.kind == "outcome":
        return f"Score: {chance.randint(1, 5)}"
    if call.kind == "captions":
        return " ".join(chance.sample(["lift", "cup", "the", "left", "hand", "on", "tray"], 3))
    first, last = map(int, re.search(r"Valid range: \[(\d+), (\d+)", call.text).groups())
    s, e = sorted(chance.sample(range(first, last), 2))
    return json.dumps({"segments": [{"s": s, "e": e, "lo": False, "ro": False}]})


@pytest.fixture
def probe(label, flora):
    def run(count, *flags, status):
        for number in range(count):
            write_episode("data", number, FRAMES / 10, f"Task {number}")
        label("data", "--only", "dense", "--model", "mine")
        report = flora("probe", *flags, "--format", "json", status=status).json()
        return {each["role"]: each for each in report["models"]}

    return run


def test_a_model_that_looks_passes_and_controls_stay_out_of_the_labels(server, probe, flora, query):
    server.intercept = lambda call: None if call.kind == "dense" else sighted(call)
    models = probe(5, status=0)
    assert {(each["model"], each["verdict"]) for each in models.values()} == {("mine", "sees")}
    tests = {(role, name): t for role, each in models.items() for name, t in each["tests"].items()}
    assert len(tests) == 13
    assert {test["value"] for test in tests.values()} == {1}
    assert tests["rewarder", "frozen"]["low"] == pytest.approx(0.566, abs=1e-3)
    for table in ("segments", "captions", "outcome_rewards"):
        assert query(f"FROM stored_{table}") == []
    server.take_calls()
    assert "takes more --episodes" in flora("probe", "--episodes", 2).out
    assert server.calls == []


def test_a_model_that_never_looks_is_blind(server, probe):
    server.looks = False
    models = probe(3, status=3)
    assert [each["verdict"] for each in models.values()] == ["blind"] * 3
    assert models["segmenter"]["tests"]["shifted"]["value"] < 0.7


@pytest.mark.slow
def test_noise_is_no_sight(server, probe):
    server.intercept = lambda call: None if call.kind == "dense" else noisy(call)
    assert [each["verdict"] for each in probe(20, status=3).values()] == ["blind"] * 3


def test_answers_that_never_parse_do_not_pass(server, probe):
    server.intercept = lambda call: None if call.kind == "dense" else "?"
    assert probe(1, "--only", "outcome", status=3)["rewarder"]["verdict"] == "no_answers"
