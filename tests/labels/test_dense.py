import random
import re
from bisect import bisect_right
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets.inference.question import Failure
from flora_assets.inference.request import BadAnswerError
from flora_assets.labels.dense import Dense, Grades, parse
from tests.support.builders import answer, recording, spec

S = 1_000_000
EXAMPLE = """Worst: 1
Quality:
33333333331122333333333333333333
Rationales:
11-12 The cup slips out of the gripper.
13-14 The arm hovers before it grasps again."""
NORMAL = Grades((3,) * 32, {})
FAILED = Failure("parse_failed", "why", "raw")


@pytest.fixture
def dense():
    return Dense(spec("dense"))


def columns(rows, *names):
    return [tuple(row.get(name) for name in names) for row in rows]


def test_the_worked_example(dense):
    rows = dense.assemble(recording(8, fps=4), [parse(32, answer(EXAMPLE))])
    assert columns(rows, "start_s", "end_s", "quality", "rationale") == [
        (0, 3, 3, None),
        (3, 4, 1, "The cup slips out of the gripper."),
        (4, 5, 2, "The arm hovers before it grasps again."),
        (5, 8, 3, None),
    ]
    assert [row["progress_end"] for row in rows] == [3 / 8, 3 / 8, 3.5 / 8, 6.5 / 8]


@pytest.mark.parametrize(
    ("old", "new"), [("Worst: 1", "Worst: 2"), ("1122", "112"), ("1122", "11222"), ("1122", "1124")]
)
def test_a_wrong_count_digit_or_worst_is_rejected_and_outside_the_grammar(dense, old, new):
    grammar = dense.plan(recording(5))[0].request.answer_format.regex
    assert re.fullmatch(grammar, EXAMPLE)
    assert not re.fullmatch(grammar, EXAMPLE.replace(old, new))
    with pytest.raises(BadAnswerError):
        parse(32, answer(EXAMPLE.replace(old, new)))


def test_a_missing_rationale_is_no_reason_to_reject():
    assert parse(32, answer(EXAMPLE.partition("\nRationales")[0])).quality[10] == 1


def test_window_geometry(dense):
    windows = dense.windows(recording(32, fps=4))
    assert [window.origin / S + 2 for window in windows] == [0, 10, 20, 22]
    assert windows[1].times == [10 * S + (i - 9) * S // 4 for i in range(1, 65)]
    assert [window.kept for window in windows] == [range(4, 24), *[range(24)] * 3]


def test_time_that_only_a_failed_window_covers_is_unknown(dense):
    rows = dense.assemble(recording(29, fps=4), [NORMAL, FAILED, NORMAL])
    assert columns(rows, "start_s", "end_s", "quality", "status", "progress_end") == [
        (0, 10, 3, None, 10 / 29),
        (10, 17, None, "parse_failed", None),
        (17, 29, 3, None, 22 / 29),
    ]


def test_a_run_takes_the_rationale_that_covers_most_of_it(dense):
    grades = Grades((2,) * 32, {4: "brief", 5: "long", 6: "long"})
    assert columns(dense.assemble(recording(3), [grades]), "rationale") == [("long",)]


@given(st.floats(0.01, 50), st.sampled_from([0.5, 5, 8, 29.97]), st.integers(), st.booleans())
def test_runs_tile_the_episode_and_each_frame_takes_the_least_group(
    dense, seconds, fps, seed, faults
):
    episode, chance = recording(seconds, fps), random.Random(seed)
    clock = episode.clock
    last = max(0, clock.last - 9_750_000)
    anchors = [*range(0, last, 10 * S), last]
    results = [
        FAILED
        if faults and chance.random() < 0.4
        else Grades(tuple(chance.choices((1, 2, 3), k=32)), {})
        for _ in anchors
    ]
    rows = dense.assemble(episode, results)
    assert (rows[0]["start_s"], rows[-1]["end_s"]) == (0, clock.duration / S)
    assert all(row["start_s"] < row["end_s"] for row in rows)
    for a, b in pairwise(rows):
        assert a["end_s"] == b["start_s"]
        assert a.get("quality") != b.get("quality")

    kept = [
        (k, g, frames)
        for k, anchor in enumerate(anchors)
        for g in range(1, 33 if anchor == last else 25)
        for frames in [[anchor + (i - 9) * S // 4 for i in (2 * g - 1, 2 * g)]]
        if results[k] != FAILED and any(0 <= frame < clock.duration for frame in frames)
    ]
    starts = [row["start_s"] for row in rows]
    for time in clock.times.tolist():
        expected = None
        if any(frames[0] <= time < frames[0] + S // 2 for _, _, frames in kept):
            ranks = (
                (min(abs(time - f) for f in fs), -min(g - 1, 32 - g), k, g) for k, g, fs in kept
            )
            *_, k, g = min(ranks)
            expected = results[k].quality[g - 1]
        assert faults or expected
        assert rows[bisect_right(starts, time / S) - 1].get("quality") == expected
