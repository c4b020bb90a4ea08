"""The user's own questions."""

import math
from enum import Enum
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from flora_assets import Flora
from flora_assets.catalog.datasets import load_datasets
from flora_assets.config.questions import UserQuestion, questions_of
from flora_assets.errors import UsageError
from flora_assets.inference.request import Answer, BadAnswerError, Sample, Token
from flora_assets.labels.answer_parsing import parse
from flora_assets.lake.store import Lake
from tests.support.builders import RUBRIC, answer
from tests.support.painted import write_episode
from tests.support.review import serving

PERSON = '[[questions]]\nname = "Person"\nask = "Is a person visible? {{ 7 * 7 }}"\n'
CUPS = '[[questions]]\nname = "cups"\nask = "How many cups?"\ntype = "number"\n'
HELD = '[[questions]]\nname = "held"\nask = "What is held?"\nchoices = ["Cup", "it\'s a bowl"]\n'


def variant(**keys):
    return UserQuestion(name="q", ask="?", **keys).to_variant()


@pytest.fixture
def answering(server):
    def reply(call):
        if call.kind != "answers":
            return None
        if "a person" in call.text:
            return "yes" if call.episode == 0 else "maybe"
        return {"How many": "3", "is held": "It's a bowl."}.get(
            next((sign for sign in ("How many", "is held") if sign in call.text), None)
        )

    server.intercept = reply


@pytest.mark.parametrize(
    ("keys", "text", "value"),
    [
        ({}, "**No.**", "false"),
        ({"choices": ["Red cup", "2"]}, '"red cup"', "Red cup"),
        ({"type": "number"}, "-2.50", "-2.50"),
        ({"type": "text"}, "A blue mug", "A blue mug"),
        ({}, "yes and no", None),
        ({"type": "integer"}, "2.5", None),
        ({"type": "number"}, "2 or 3", None),
        ({"type": "number", "maximum": 5}, "6", None),
        ({"type": "text"}, "I'm sorry, I cannot.", None),
    ],
)
def test_an_answer_is_of_its_type_or_a_failure(keys, text, value):
    if value is None:
        with pytest.raises(BadAnswerError):
            parse(variant(**keys), answer(text))
    else:
        assert parse(variant(**keys), answer(text))["value"] == value


def test_a_choices_probability_is_its_share_among_the_choices():
    tops = [{"red": 0.6, "bowl": 0.2, "I": 0.2}, {" cup": 0.3, " box": 0.1, " car": 0.6}]
    tokens = [Token(next(iter(top)), {t: math.log(p) for t, p in top.items()}) for top in tops]
    question = variant(choices=["red cup", "red box", "bowl"])
    row = parse(question, Answer((Sample("red cup", tokens=tuple(tokens)),)))
    assert row["probability"] == pytest.approx(0.75 * 0.75)
    assert parse(question, answer("red cup"))["probability"] is None


def test_a_pydantic_model_gives_a_question_for_each_field():
    class Scene(BaseModel):
        cups: int = Field(description="How many?", ge=0)
        light: Literal["day", "night"] = Field(description="When?")
        tool: Enum("Tool", {"A": "fork", "B": "spoon"}) = Field(
            description="Which?", json_schema_extra={"per": "action"}
        )

    cups, light, tool = (UserQuestion(**each) for each in questions_of(Scene))
    assert (cups.kind, cups.minimum, light.choices) == ("integer", 0, ("day", "night"))
    assert (tool.ask, tool.choices, tool.per) == ("Which?", ("fork", "spoon"), "action")
    with pytest.raises(UsageError, match=r"Bare\.seen needs Field"):
        questions_of(type("Bare", (BaseModel,), {"__annotations__": {"seen": bool}}))


def test_a_question_cannot_take_a_columns_name(server):
    with pytest.raises(UsageError, match="clips has a column score"):
        Flora().label("data", server=server.url, questions=[{"name": "score", "ask": "?"}])


@pytest.mark.slow
def test_questions_are_paid_for_one_by_one_mixed_and_retired(
    answering, server, flora, label, query
):
    write_episode("data", 0, 3)
    write_episode("data", 1, 3)
    Path("flora.toml").write_text(PERSON + CUPS)
    estimate = Flora().label("data", server=server.url, only="questions", dry_run=True)
    assert [(row["step"], row["calls"]) for row in estimate.steps] == [
        ("answers:person", 2),
        ("answers:cups", 2),
    ]
    flora(
        "label", "data", "--only", "answers", "--server", server.url, "--no-postprocess", status=3
    )
    first, second = [call for call in server.calls if call.episode == 0]
    assert first.parts[:-1] == second.parts[:-1]
    assert any("{{ 7 * 7 }}" in call.text for call in server.take_calls())
    assert query(
        "SELECT episode_id, question, value, probability, status FROM answers ORDER BY ALL"
    ) == [
        ("data/ep0", "cups", "3", 0.8, "ok"),
        ("data/ep0", "person", "true", pytest.approx(0.75 / 0.9), "ok"),
        ("data/ep1", "cups", "3", 0.8, "ok"),
        ("data/ep1", "person", None, None, "parse_failed"),
    ]

    Path("flora.toml").write_text(PERSON + CUPS.replace("cups?", "mugs?") + HELD + 'per = "action"')
    calls = label("data", "--only", "captions,answers", status=3, postprocess=True)
    assert calls == {"segments": 2, "captions": 2, "answers": 4}
    assert query("SELECT person, cups, held FROM clips ORDER BY episode_id") == [
        (True, 3.0, "it's a bowl"),
        (None, 3.0, "it's a bowl"),
    ]
    assert query("SELECT count(segment_id), count(*) FROM answers") == [(2, 6)]
    Path("r.toml").write_text('name = "r"\nwhere = "person AND cups > 2"\nbalance = ["held"]')
    assert Flora().mix("r.toml", dry_run=True)[0].clips == 1

    Path("flora.toml").write_text(CUPS)
    assert label("data", "--only", "answers") == {}
    assert query("SELECT DISTINCT question FROM answers") == [("cups",)]
    assert "person" not in Flora().sql("FROM clips").columns
    assert (Flora().status().backlog, Flora().status().failures) == ([], [])


def test_imported_answers_come_before_the_models_and_after_reviews(answering, label, query):
    write_episode("data", 0, 3)
    write_episode("data", 1, 3)
    Path("flora.toml").write_text(PERSON + CUPS)
    Flora().scan("data")
    for rows, message in {
        "ep1,person,maybe": "person is 'maybe': expected one of yes, no",
        "ep1,mugs,2": "mugs is not a question about an episode",
        "ep1,cups,2\nep1,cups,3": "two different answers",
    }.items():
        Path("a.csv").write_text(f"episode,question,value\n{rows}")
        with pytest.raises(UsageError, match=message):
            Flora().import_labels("a.csv")
    Path("a.csv").write_text("episode,question,value\nep0,person,\nep1,Person,FALSE\nep1,cups,2")
    assert Flora().import_labels("a.csv").imported == {"answers": 2}
    assert label("data", "--only", "captions,answers", postprocess=True)["answers"] == 2
    listed = "SELECT person, cups FROM {} ORDER BY episode_id"
    for view in ("clips", "outcomes"):
        assert query(listed.format(view)) == [(True, 3), (False, 2)]
    with serving("flora-lake") as page:
        page.edit("data/ep1", "answer", name="cups", value="5")
    for view in ("clips", "outcomes"):
        assert query(listed.format(view)) == [(True, 3), (False, 5)]
    Flora().import_labels("a.csv", remove=True)
    assert label("data", "--only", "answers", status=3)["answers"] > 1


@pytest.mark.slow
def test_a_replaced_rubric_is_retired_and_comes_back_at_no_call(label, query):
    write_episode("data", 0, 3)
    for name in ("old", "new"):
        Path(f"{name}.toml").write_text(RUBRIC.replace("cup-on-tray", name).replace("Carry", name))
    totals = "SELECT json_keys(rubric_totals) FROM candidates"
    for name, calls in (("old", {"rubric": 1}), ("new", {"rubric": 1}), ("old", {})):
        Path("flora.toml").write_text(f'rubrics = "{name}.toml"')
        assert label("data", "--only", "rubric", postprocess=True) == calls
        assert query(totals) == [([name],)]
        steps = load_datasets(Lake("flora-lake"))["data"].steps
        assert [step for step in steps if "rubric" in step] == [f"rubric:{name}"]

    # A flag adds to the file's rubrics, and a run without the file retires none.
    label("data", "--only", "rubric", "--rubric", "new.toml")
    Path("flora.toml").unlink()
    label("data", "--only", "grips")
    assert query("SELECT rubric FROM rubric_rewards ORDER BY 1") == [("new",), ("old",)]
