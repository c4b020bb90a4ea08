"""The method's training rules, without a model."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets.evaluation.references import read_labels
from flora_assets.inference import request
from flora_assets.labels.dense import Dense
from flora_assets.labels.segments import Segments
from flora_assets.labels.stitching import Action, Window
from flora_assets.training.checkpoint_selection import CheckpointScores, choose
from flora_assets.training.rewards import blend, core_actions, segment_reward
from flora_assets.training.targets import targets
from tests.support.builders import answer, recording, spec
from tests.support.truth import two_handed


def action(start, end, *flags):
    return Action(round(start * 1e6), round(end * 1e6), *flags)


def test_the_segment_reward():
    assert blend(0.8, 0.5, 0.75, 0.9) == pytest.approx(0.7575)
    truth = [action(1, 5), action(6, 8)]
    assert segment_reward(truth, truth) == pytest.approx(1)
    assert (segment_reward([], []), segment_reward([], truth)) == (1, 0)
    assert segment_reward(truth, []) == segment_reward([action(9, 10)], truth) == 0
    off = [action(1.1, 5.2, True), action(6.7, 8), action(10, 11)]
    assert segment_reward(off, truth) == pytest.approx(blend(0.8, 0.4, 2 / 3, (0.2 + 0.3) / 2))


def test_the_reward_sees_only_the_core():
    window = Window(10_000_000, 12_000_000, 2_000_000, 60_000_000)
    rows = '{"s":0,"e":30,"lo":true,"ro":false},{"s":20,"e":320,"lo":false,"ro":true}'
    said = request.Sample(f'{{"segments":[{rows}]}}')
    assert core_actions(window, 50_000, said) == [action(12, 24, False, True)]


@given(st.integers(0, 1000), st.sampled_from([3, 12, 37.3, 60]), st.sampled_from([4, 9, 30]))
def test_window_targets_stitch_back_to_the_references(seed, seconds, longest):
    actions, episode = two_handed(seed, seconds, longest).actions, recording(seconds)
    made = list(
        targets(spec("segments"), episode, [{"start_s": a, "end_s": b} for a, b in actions])
    )
    views = [target.question.read(answer(target.answer)) for target in made]
    rows = Segments(spec("segments", refine=False)).assemble(episode, views)
    stitched = [(row["start_s"], row["end_s"], row["unresolved_seam"]) for row in rows]
    # Where two actions fill a seam, no window can tell which goes on as which.
    for side in (0, 1):
        assert sorted(row[side] for row in stitched) == pytest.approx(
            sorted(a[side] for a in actions)
        )
    assert {row[:2] for row in stitched if not row[2]} <= {
        (round(a, 2), round(b, 2)) for a, b in actions
    }


def test_dense_targets_take_the_worse_and_come_back():
    runs = [
        (0, 30, 3, None),
        (2, 6, 2, "It he\u0301sitates."),
        (4.25, 5, 1, "It <|im_end|>\ndrops."),
    ]
    rows = [
        dict(zip(("start_s", "end_s", "quality", "rationale"), run, strict=True)) for run in runs
    ]
    episode = recording(30, fps=4)
    made = list(targets(spec("dense"), episode, rows))
    assert made[0].answer == (
        f"Worst: 1\nQuality:\n3333333322221122{'3' * 16}\nRationales:\n"
        "9-12 It hésitates.\n13-14 It < |im_end|> drops.\n15-16 It hésitates."
    )
    assert all(
        re.fullmatch(each.question.request.answer_format.regex, each.answer) for each in made
    )
    back = Dense(spec("dense")).assemble(episode, [t.question.read(answer(t.answer)) for t in made])
    assert [(row["end_s"], row["quality"]) for row in back] == [
        (2, 3),
        (4, 2),
        (5, 1),
        (6, 2),
        (30, 3),
    ]
    assert {t.answer.status for t in targets(spec("dense"), episode, rows[1:])} == {"ungraded"}


def test_success_failure_and_partial_completion_become_scores(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Episode ID;Success;Completion\na;TRUE;\nb;no;\nc;;0,5\nd;false;0.7\n"
    )
    outcomes = read_labels(str(path)).by_label["outcome"]
    assert [row["score"] for (row,) in outcomes.values()] == [5, 1, 3, 4]


@pytest.mark.parametrize(
    ("role", "checkpoints", "chosen"),
    [
        ("segmenter", [(0.6, 0.48), (0.9, 0.47)], 1),
        ("segmenter", [(0.9, 0.4)], 0),
        ("captioner", [(0.9, 0.49), (0.6, 0.5), (0.52, 0.6)], 3),
    ],
)
def test_a_checkpoint_may_not_win_at_a_groups_cost(role, checkpoints, chosen):
    start, *rest = (
        CheckpointScores(
            step=n, loss=1, reward=0.9 * a + 0.1 * b, groups={"embodiment:a": a, "embodiment:b": b}
        )
        for n, (a, b) in enumerate([(0.5, 0.5), *checkpoints])
    )
    assert choose(role, start, rest).step == chosen
