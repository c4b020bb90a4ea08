import math

import pytest

from flora_assets.inference.request import Answer, BadAnswerError, Sample, Token
from flora_assets.labels.outcome import Outcome, parse
from tests.support.builders import answer, recording, spec


def token(text, top=()):
    return Token(text, {other: math.log(p) for other, p in dict(top).items()})


def row(*tokens):
    text = "".join(each.text for each in tokens).removesuffix("<|im_end|>")
    verdict = parse(Answer((Sample(text, tokens=tokens),)))
    return Outcome(spec("outcome")).assemble(recording(5), [verdict])[0]


def test_the_worked_example():
    result = row(token("Score"), token(":"), token(" "), token("5", {"5": 0.8, "4": 0.2}))
    assert result["score"] == 5
    assert result["probabilities"] == pytest.approx([0, 0, 0, 0.2, 0.8])
    assert (result["expected_score"], result["reward"]) == pytest.approx((4.8, 0.95))


def test_mass_is_summed_by_digit_at_the_score_and_not_in_the_rationale():
    result = row(
        token("Rationale: Score: "),
        token("4", {"4": 1}),
        token(" was my first thought.\n\nScore:"),
        token(" 4", {" 4": 0.2, "4": 0.1, "2": 0.1, "7": 0.3, "45": 0.1, "The": 0.2}),
        token("<|im_end|>"),
    )
    assert result["probabilities"] == pytest.approx([0, 0.25, 0, 0.75, 0])
    assert result["rationale"] == "Score: 4 was my first thought."


def test_without_log_probabilities_the_reward_comes_from_the_score():
    (result,) = Outcome(spec("outcome")).assemble(recording(5), [parse(answer("Score: 2"))])
    known = {key: value for key, value in result.items() if value is not None}
    assert known == {"score": 2, "reward": 0.25, "reward_source": "score"}


@pytest.mark.parametrize("text", ["", "4", "Score: 0", "Score: 6", "Score: 45", "Score: 4.5"])
def test_bad_answers_are_rejected(text):
    with pytest.raises(BadAnswerError):
        parse(answer(text))


@pytest.mark.parametrize(
    ("seconds", "frames"), [(0.05, 2), (0.75, 6), (3, 30), (6.4, 64), (99, 64)]
)
def test_frames_span_the_episode(seconds, frames):
    episode = recording(seconds)
    (clip,) = Outcome(spec("outcome")).plan(episode)[0].request.frame_plans
    assert (len(clip.times), clip.times[0], clip.times[-1]) == (frames, 0, episode.clock.last)


def test_token_limits():
    plans = [Outcome(spec("outcome", rationale=r)).plan(recording(5)) for r in (False, True)]
    assert [plan[0].request.max_tokens for plan in plans] == [12, 160]
