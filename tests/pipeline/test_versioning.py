"""Exactly the work that is new, counted in the server's calls."""

import os
import shutil
from pathlib import Path

import av
import pytest

from flora_assets.labels import outcome
from tests.support.builders import RUBRIC, answer, recording, spec
from tests.support.painted import write_episode, write_lerobot_v3
from tests.support.server import ScriptedServer

ONE_EPISODE = {"segments": 1, "captions": 1, "outcome": 1, "dense": 1}
PROMPT = "TARGET, {{ target.video }} Say what is done."


@pytest.fixture
def labeled(label):
    write_episode("data", 0, 3)
    write_episode("data", 1, 3)
    assert label("data").total() == 8


def edit_caption_prompt():
    Path("captions.jinja").write_text(PROMPT)
    Path("flora.toml").write_text('[captions]\nprompt = "captions.jinja"')


@pytest.mark.quick
def test_a_rerun_opens_no_video_and_makes_no_call(labeled, label, monkeypatch):
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("a video was opened"))
    assert label("data") == {}


def test_touching_or_copying_files_makes_no_call(labeled, label, query, monkeypatch):
    os.utime("data/ep0.mp4", (1, 1))
    assert label("data") == {}
    shutil.copytree("data", "elsewhere/data", copy_function=shutil.copy)
    shutil.rmtree("data")
    assert label("elsewhere/data") == {}
    assert query("SELECT DISTINCT batch_id, source_uri LIKE '%elsewhere%' FROM episodes") == [
        ("data-00001", True)
    ]
    assert label("elsewhere/data", "--name", "copy") == {}
    assert query("SELECT count(*) FROM captions") == [(4,)]
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("a video was hashed again"))
    assert label("elsewhere/data") == {}


def test_an_episode_appended_to_a_packed_file_is_labeled_alone(server, flora, label):
    label(write_lerobot_v3("data", [20, 30]))
    flora(
        "label", "--no-postprocess", write_lerobot_v3("data", [20, 30, 25]), "--server", server.url
    )
    assert [call.episode for call in server.calls] == [2] * 4


def test_a_re_recorded_episode_replaces_its_labels(labeled, label, query):
    write_episode("data", 1, 5)
    assert label("data") == ONE_EPISODE
    assert query("SELECT end_s FROM dense_rewards ORDER BY episode_id") == [(3,), (5,)]
    assert query("SELECT count(*) FROM stored_dense_rewards") == [(3,)]


def test_a_removed_episode_leaves_the_views_and_keeps_its_history(labeled, label, query):
    Path("data/ep1.mp4").rename("ep1.mp4")
    assert label("data") == {}
    assert query("SELECT DISTINCT episode_id FROM label_rows") == [("data/ep0",)]
    assert query("SELECT count(*) FROM stored_captions") == [(2,)]
    Path("ep1.mp4").rename("data/ep1.mp4")
    assert label("data") == {}
    assert query("SELECT count(*) FROM captions") == [(2,)]


def test_an_unreachable_source_removes_nothing(labeled, label, query):
    Path("data").rename("away")
    assert label("data", status=1) == {}
    Path("data").mkdir()  # as an unmounted disk looks
    assert label("data", status=1) == {}
    assert query("SELECT count(*) FROM captions") == [(2,)]


def test_editing_the_caption_prompt_reruns_captions_only_and_going_back_is_free(
    labeled, label, query
):
    before = query("FROM captions ORDER BY episode_id")
    edit_caption_prompt()
    assert label("data") == {"captions": 2}
    assert query("FROM captions ORDER BY episode_id") != before
    Path("flora.toml").unlink()
    assert label("data") == {}
    assert query("FROM captions ORDER BY episode_id") == before


def test_a_new_rubric_runs_alone_and_leaves_the_others_rows(labeled, label, query, rubric):
    assert label("data", "--rubric", rubric) == {"rubric": 2}
    Path("second.toml").write_text(RUBRIC.replace("cup", "mug"))
    assert label("data", "--rubric", "second.toml") == {"rubric": 2}
    assert query("SELECT rubric, count(*) FROM rubric_rewards GROUP BY 1 ORDER BY 1") == [
        ("cup-on-tray", 2),
        ("mug-on-tray", 2),
    ]


def test_going_back_to_an_earlier_model_makes_no_call(labeled, label, query):
    assert label("data", "--model", "other").total() == 8
    assert query("SELECT DISTINCT model FROM label_status") == [("other",)]
    assert label("data") == {}
    assert query("SELECT DISTINCT model FROM segments") == [("Qwen/Qwen3.5-9B",)]


def test_a_changed_server_url_reruns_nothing(labeled, flora, request):
    other = ScriptedServer()
    request.addfinalizer(other.stop)
    flora("label", "--no-postprocess", "data", "--server", other.url)
    assert other.calls == []


def test_a_change_to_parsing_rebuilds_labels_from_stored_answers(
    labeled, label, query, monkeypatch
):
    monkeypatch.setattr(outcome.Outcome, "code_version", 2)
    monkeypatch.setattr(outcome, "parse", lambda raw: outcome.Verdict(1, None, raw.samples[0].text))
    assert label("data") == {}
    assert query("SELECT DISTINCT score, rationale FROM outcome_rewards") == [(1, "Score: 5")]


def test_stale_labels_are_listed_with_the_reason_and_can_be_kept(labeled, flora, label):
    assert flora("status", "--format", "json").json()["stale"] == []
    edit_caption_prompt()
    with Path("flora.toml").open("a") as file:
        file.write("\n[dense]\nview_pixels = 50000")
    assert [line for line in flora("status").out.split("\n") if line.startswith("Stale")] == [
        "Stale: data, captions: the prompt changed",
        "Stale: data, dense: dense.view_pixels changed from the default to 50000",
    ]
    write_episode("data", 2, 3)
    assert label("data", "--keep-stale") == ONE_EPISODE


def test_keys_and_versions_are_those_that_lakes_hold():
    """If this fails, every lake's paid answers would be asked for again."""
    labeler = outcome.Outcome(spec("outcome").model_copy(update={"prompt": "{{ video }}"}))
    (question,) = labeler.plan(recording(3))
    assert question.read(answer("Score: 2")).score == 2
    assert (labeler.version, question.request.key(labeler.spec.model)) == (
        "b9aed2d76bf62024",
        "3e7761cca80091b4e4b2afb93e824206",
    )
