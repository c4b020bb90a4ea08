import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flora_assets.inference.question import Failure
from flora_assets.inference.request import Answer, BadAnswerError, Sample
from flora_assets.labels.segment_video import parse
from flora_assets.labels.segments import Segments
from flora_assets.labels.stitching import Action, View, Window, is_uncertain, plan_windows, stitch
from tests.support.builders import answer, recording, spec
from tests.support.truth import Truth, f1, segments_answer, two_handed

S = 1_000_000
TOLERANCE = S // 2
WINDOW = Window(60 * S, 12 * S, 2 * S, 100 * S)


def rows(*segments):
    keys = ("s", "e", "lo", "ro")
    listed = [dict(zip(keys, segment, strict=True)) for segment in segments]
    return json.dumps({"segments": listed}, separators=(",", ":"))


def action(start, end, flags=""):
    return Action(round(start * S), round(end * S), "<" in flags, ">" in flags, "?" in flags)


def views(*fragments):
    windows = plan_windows(len(fragments) * 12 * S, 12 * S, 2 * S)
    return [
        View(w, tuple(action(*f) for f in each)) for w, each in zip(windows, fragments, strict=True)
    ]


def bridge(left, *fragments):
    return {0: View(left.window.over_next_seam(), tuple(action(*f) for f in fragments))}


def simulate(labeler, truth, **noise):
    """The predicted intervals, and how many windows were planned and added."""
    episode = recording(truth.duration)

    def ask(question):
        (clip,) = question.request.frame_plans
        prompt = "".join(part for part in question.request.parts if isinstance(part, str))
        valid = tuple(map(int, re.search(r"range: \[(\d+), (\d+)", prompt).groups()))
        return question.read(answer(segments_answer(truth, clip.times[0] / S, valid, **noise)))

    planned = [ask(question) for question in labeler.plan(episode)]
    added = [ask(question) for question in labeler.follow_up(episode, planned)]
    found = [(row["start_s"], row["end_s"]) for row in labeler.assemble(episode, planned + added)]
    return found, len(planned), len(added)


def test_the_worked_example():
    view = parse(WINDOW, S // 20, answer(rows((40, 120, False, False), (200, 320, False, True))))
    assert view.fragments == (action(62, 66), action(70, 76, ">"))


def test_a_flag_holds_only_at_the_visible_limit():
    view = parse(WINDOW, S // 20, answer(rows((0, 100, True, True), (5, 320, True, True))))
    assert view.fragments == (action(60, 65, "<"), action(60.25, 76, ">"))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"segments":{}}',
        '{"segments":[{"s":1,"e":9}]}',
        rows((9, 9, False, False)),
        rows((-1, 9, False, False)),
        rows((0, 321, False, False)),
        rows((1.5, 9, False, False)),
        rows((1, 9, "no", False)),
        "[" * 100_000,
    ],
    ids=lambda text: text[:50],
)
def test_bad_answers_are_rejected(text):
    with pytest.raises(BadAnswerError):
        parse(WINDOW, S // 20, answer(text))


def test_an_answer_that_was_cut_off_is_rejected_even_if_it_parses():
    with pytest.raises(BadAnswerError, match="cut off"):
        parse(WINDOW, S // 20, Answer((Sample(rows(), finished=False),)))


@pytest.mark.parametrize(
    ("profile", "frames", "origins", "core"),
    [("standard", 64, [-2, 10, 22], "[40, 280)"), ("long", 128, [-4, 20], "[80, 560)")],
)
def test_window_geometry(profile, frames, origins, core):
    questions = Segments(spec("segments", profile=profile)).plan(recording(30))
    clips = [question.request.frame_plans[0] for question in questions]
    assert [clip.times[0] / S for clip in clips] == origins
    assert clips[1].shown == tuple(range(0, frames * S // 4, S // 4))
    assert f"Core: {core}" in questions[0].request.parts[-1]
    assert (questions[0].request.fps, questions[0].request.max_tokens) == (4, 1024)


@given(
    st.floats(0.01, 400),
    st.sampled_from([1, 5, 29.97, 30, 240]),
    st.sampled_from(["standard", "long"]),
)
def test_cores_tile_any_duration_at_any_frame_rate(seconds, fps, profile):
    episode = recording(seconds, fps)
    labeler = Segments(spec("segments", profile=profile))
    cores = [window.kept for window in labeler.windows(episode)]
    assert (cores[0][0], cores[-1][1]) == (0, episode.clock.duration)
    assert all(start < end for start, end in cores)
    assert all(a[1] == b[0] for a, b in pairwise(cores))


def test_the_grammar_admits_exactly_the_ordered_pairs_in_the_valid_range():
    (question,) = Segments(spec("segments")).plan(recording(3.5))
    grammar = re.compile(question.request.answer_format.regex)
    for s in range(36, 114):
        for e in range(36, 114):
            assert bool(grammar.fullmatch(rows((s, e, False, True)))) == (40 <= s < e <= 110)
    assert grammar.fullmatch(rows())


def test_an_action_spans_many_windows():
    seen = views([(5, 14, ">")], [(10, 26, "<>")], [(22, 30, "<")])
    assert stitch(seen, {}, TOLERANCE) == [action(5, 30)]


def test_overlap_alone_never_merges_and_gaps_stay_gaps():
    seen = views([(1, 4), (2, 4), (5, 12.3)], [(11.7, 20)])
    expected = [action(1, 4), action(2, 4), action(5, 12.3), action(11.7, 20)]
    assert stitch(seen, {}, TOLERANCE) == expected


def test_fragments_in_the_guards_are_dropped():
    assert stitch(views([(12.5, 14, ">")], [(10, 11.5, "<")]), {}, TOLERANCE) == []


def test_an_end_that_no_window_saw_stays_open():
    left, right = views([(5, 14, ">")], [])
    assert is_uncertain(left, right, TOLERANCE)
    assert stitch([left, right], bridge(left), TOLERANCE) == [action(5, 14, ">?")]


def test_the_refining_window_supplies_an_end_that_the_next_window_missed():
    left, right = views([(5, 14, ">")], [])
    assert stitch([left, right], bridge(left, (5, 17)), TOLERANCE) == [action(5, 17)]


def test_the_refining_window_settles_a_disputed_endpoint():
    left, right = views([(5, 13.5)], [(10, 12.5, "<")])
    assert is_uncertain(left, right, TOLERANCE)
    assert not is_uncertain(*views([(5, 13)], [(10, 12.5, "<")]), TOLERANCE)
    assert stitch([left, right], bridge(left, (5, 13.1)), TOLERANCE) == [action(5, 13.1)]


@pytest.mark.parametrize("actions", [[(5, 19), (8, 16)], [(5, 16), (8, 19)]])
def test_the_refining_window_pairs_concurrent_actions(actions):
    assert simulate(Segments(spec("segments")), Truth(24, actions)) == (actions, 2, 1)


def test_a_failed_window_is_a_row_without_an_interval():
    labeler, episode = Segments(spec("segments")), recording(20)
    first = labeler.plan(episode)[0].read(answer(rows((60, 100, False, False))))
    ok, failed = labeler.assemble(episode, [first, Failure("parse_failed", "why", "raw")])
    assert (ok["start_s"], ok["end_s"]) == (1, 3)
    unknown = {"unknown_start_s": 12, "unknown_end_s": 20}
    assert failed == {"status": "parse_failed", "error": "why", "raw_answer": "raw", **unknown}


def test_two_hands_over_one_interval_get_ids_of_their_own():
    labeler, episode = Segments(spec("segments")), recording(5)
    seen = labeler.plan(episode)[0].read(answer(rows(*[(60, 100, False, False)] * 2)))
    assert len({row["segment_id"] for row in labeler.assemble(episode, [seen])}) == 2


@pytest.mark.parametrize(
    ("options", "noise", "least"),
    [
        ({}, {}, 1),
        ({"profile": "long"}, {}, 1),
        ({}, {"jitter": 0.15, "lost_flags": 0.1}, 0.98),
        ({"refine": False}, {"jitter": 0.15, "lost_flags": 0.1}, 0.96),
    ],
)
def test_f1_over_300_two_handed_episodes(options, noise, least):
    labeler = Segments(spec("segments", **options))
    truths = [two_handed(seed) for seed in range(300)]
    found, planned, added = zip(*(simulate(labeler, t, **noise) for t in truths), strict=True)
    score = f1(zip(found, (truth.actions for truth in truths), strict=True), 0.75)
    print(f"F1@0.75 {score:.4f}, with {sum(added) / sum(planned):.1%} more windows")
    assert score >= least
    assert sum(added) <= 0.2 * sum(planned)
