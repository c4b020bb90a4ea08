"""Reading an answer out of what a model writes around it."""

import math

import pytest

from flora_assets.inference.answers import SAMPLES
from flora_assets.inference.completion import read_samples
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.reasoning import learn_reasoning
from flora_assets.inference.request import Answer, BadAnswerError, Sample
from flora_assets.labels import answer_parsing, captions, outcome


def stored(*tokens):
    """Return a stored answer. A token is a text, or probabilities with the chosen text first."""
    tops = [{token: 1} if isinstance(token, str) else token for token in tokens]
    rows = [
        {"text": next(iter(top)), "top": {text: math.log(p) for text, p in top.items()}}
        for top in tops
    ]
    sample = {"text": "".join(row["text"] for row in rows), "tokens": rows}
    return Answer(SAMPLES.validate_python([sample]))


@pytest.mark.parametrize(
    "form",
    [
        "<|begin_of_box|>{}<|end_of_box|>",
        "{}<|im_end|>",
        "{}<|im_end|><|im_start|>user",
        "{}<end_of_turn>\n",
        "<s>{}</s>",
        "{}<\uff5cend▁of▁sentence\uff5c>",
        "Look.\n</think>\n\n{}",
        "<think>Look.</think><answer>{}</answer>",
        "<thought>Look.</thought>{}",
        "◁think▷Look.◁/think▷{}",
        "[THINK]Look.[/THINK]{}",
        "<|channel|>analysis<|message|>Look.<|end|><|channel|>final<|message|>{}<|return|>",
        "<|begin_of_box|>```text\n{}\n```<|end_of_box|>",
    ],
)
def test_thinking_and_special_tokens_are_no_part_of_a_caption(form):
    caption = "Put the <red> cup in bin A|B."
    assert captions.parse(stored(form.format(caption))) == caption


@pytest.mark.parametrize("start", ["<think>", "<thought>", "◁think▷"])
def test_thinking_that_never_ends_is_no_answer_and_gets_more_room(start):
    answer, profile = Answer((Sample(f"{start}Pick up the cup."),)), ServerProfile()
    with pytest.raises(BadAnswerError, match="still thinking"):
        captions.parse(answer)
    learn_reasoning(profile, answer)
    assert profile.reasoning_room == 2048


def test_a_scores_probabilities_come_from_the_answers_own_digit():
    thinking = "◁", "think▷Score: ", {"4": 0.5, "1": 0.5}, "◁/", "think", "▷Score"
    box = "<|begin_of_box|>", {"4": 0.75, "5": 0.25}, "<|end_of_box|>"
    verdict = outcome.parse(stored(*thinking, ": ", *box, "<|im_end|>", "Score: ", "4"))
    assert verdict.probabilities == pytest.approx([0, 0, 0, 0.75, 0.25])


def test_a_choices_probability_comes_from_the_answers_own_tokens():
    thinking = "<thought>", {"mug": 0.9, "cup": 0.1}, "</thought>"
    box = "<|begin_of_box|>", {"cup": 0.8, "mug": 0.2}, {"<|end_of_box|>": 0.75, " lid": 0.25}
    question = {"type": "choice", "choices": ["cup", "cup lid", "mug"]}
    row = answer_parsing.parse(question, stored(*thinking, *box))
    assert row == {"value": "cup", "probability": pytest.approx(0.6)}


@pytest.mark.parametrize("thinking", ["Hm.", [{"type": "text", "text": "Hm."}]])
def test_content_may_be_a_list_of_parts(thinking):
    content = [
        {"type": "thinking", "thinking": thinking},
        {"type": "reasoning", "text": "Score: 1"},
        {"type": "text", "text": "Score: "},
        {"type": "text", "text": "4"},
    ]
    samples = read_samples({"choices": [{"message": {"content": content}}]})
    assert samples == (Sample("Score: 4", reasoning="Hm."),)
