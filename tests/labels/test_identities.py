"""Keys and versions change when an answer's meaning does, and never otherwise."""

from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import create_model

from flora_assets.config.schema import Model
from flora_assets.evaluation import judge
from flora_assets.inference.answer_format import AnswerFormat, unchanged_since_format_1
from flora_assets.labels import outcome
from flora_assets.labels.catalog import example_requests, label_specs, make_label
from flora_assets.labels.settings import load_settings
from flora_assets.labels.spec import LabelSpec
from tests.support.builders import OPENAI_WITH_SHEETS, recording, spec


def key(label):
    (question,) = label.plan(recording(3))
    return question.request.key(label.spec.model)


def test_the_regex_and_the_schema_are_in_the_key():
    (request,), model = example_requests(spec("outcome")), spec("outcome").model
    formats = [AnswerFormat("a"), AnswerFormat("b"), AnswerFormat("a", {"type": "string"})]
    keys = {replace(request, answer_format=each).key(model) for each in formats}
    assert len(keys | {request.key(model)}) == 4


@pytest.mark.parametrize("settings", ["", OPENAI_WITH_SHEETS], ids=["video", "sheets"])
def test_the_shipped_formats_keep_the_keys_of_format_1(settings, rubric):
    Path("flora.toml").write_text(settings)
    specs = label_specs(load_settings(flags={"preset": "qwen", "rubrics": [str(rubric)]}))
    requests = [request for each in specs.values() for request in example_requests(each)]
    requests += [ask("a", "b", 8).request for ask in (judge.quality, judge.verdict)]
    assert len(requests) > 7
    assert not any(request.answer_format.is_hashed for request in requests)


def test_editing_a_shipped_format_gives_a_new_key_and_version(monkeypatch):
    label = make_label(spec("outcome"))
    before = key(label), label.version
    edited = unchanged_since_format_1("as it was", [(False, 12)])(
        lambda *_: AnswerFormat("Score: [1-7]")
    )
    monkeypatch.setattr(outcome, "_answer_format", edited)
    assert {key(label), label.version}.isdisjoint(before)


def test_a_changed_default_is_a_new_version_and_old_specs_keep_their_value(monkeypatch):
    stored = spec("outcome")
    changed = create_model("Changed", __base__=outcome.OutcomeOptions, frames=(int, 32))
    monkeypatch.setattr(outcome.Outcome, "options_type", changed)
    assert make_label(spec("outcome")).version != make_label(stored).version
    assert make_label(spec("outcome", frames=64)).version == make_label(stored).version
    assert (make_label(stored).options.frames, make_label(spec("outcome")).options.frames) == (
        64,
        32,
    )


def test_a_changed_default_of_the_model_changes_its_identity():
    changed = create_model("Changed", __base__=Model, max_frames=(int, 16))
    assert changed(name="m").identity() == {"name": "m", "max_frames": 16}
    stored = spec("outcome").model_copy(update={"model": changed(name="m")})
    assert LabelSpec.model_validate_json(stored.model_dump_json()).model.max_frames == 16
