import pytest

from flora_assets.inference.request import BadAnswerError
from flora_assets.labels.captions import Captions, Segment, neighbors, parse
from tests.support.builders import answer, recording, spec

S = 1_000_000


def segments(*intervals):
    return [Segment(round(a * S), round(b * S)) for a, b in intervals]


def requests(*intervals, **options):
    labeler = Captions.of_intervals(spec("captions", **options), "secret/0", intervals)
    return [question.request for question in labeler.plan(recording(60))]


def test_neighbours_are_the_nearest_that_do_not_overlap_and_ties_go_to_the_shorter():
    all_ = segments((10, 14), (1, 10), (7, 10), (9, 11), (13, 15), (14, 20), (14, 16), (0, 1))
    assert neighbors(all_[0], all_) == (all_[2], all_[6])
    assert neighbors(all_[7], all_)[0] is None


def test_each_block_follows_a_text_that_begins_with_its_name():
    def shape(request):
        return [p.split(",")[0][:6] if isinstance(p, str) else "clip" for p in request.parts[:-1]]

    first, middle, last = map(shape, requests((0, 2), (2, 4), (5, 9)))
    assert middle == ["BEFORE", "clip", "TARGET", "clip", "AFTER", "clip"]
    assert (first, last) == (middle[2:], middle[:4])


@pytest.mark.parametrize(
    ("seconds", "target", "context"), [(0.2, 8, 4), (1.2, 8, 8), (2.9, 22, 12), (30, 40, 12)]
)
def test_frame_counts_are_even_and_bounded(seconds, target, context):
    own, next_ = requests((1, 1 + seconds), (40, 41))
    assert (len(own.frame_plans[0].times), len(next_.frame_plans[0].times)) == (target, context)
    assert S <= own.frame_plans[0].times[0] <= S + seconds * S / target
    assert (1 + seconds) * S - own.frame_plans[0].times[-1] <= seconds * S / target
    # Context costs no further decoding, and spans the whole neighbour.
    assert set(next_.frame_plans[0].times) <= set(own.frame_plans[0].times)
    assert next_.frame_plans[0].times[-1] == own.frame_plans[0].times[-1]


def test_benchmark_mode_shows_two_seconds_a_side():
    before, _, after = requests((0, 10), (10, 12), (12, 30), context_s=2)[1].frame_plans
    assert 8 * S <= min(before.times) < max(before.times) < 10 * S
    assert 12 * S <= min(after.times) < max(after.times) < 14 * S


def test_the_worked_example():
    line = "Place the blue mug on the tray with your right hand."
    assert parse(answer(f" {line}\n")) == parse(answer(f'"{line}"')) == line


@pytest.mark.parametrize("text", ["", "...", "Pick it up.\nThen rest.", "word " * 300])
def test_anything_but_one_line_is_rejected(text):
    with pytest.raises(BadAnswerError):
        parse(answer(text))


@pytest.mark.parametrize("text", ["I'm sorry, I can't assist with that.", "I cannot see a robot."])
def test_a_refusal_is_no_caption(text):
    with pytest.raises(BadAnswerError, match="declined"):
        parse(answer(text))
